"""A JSON value as entries: a platform's payload, known by its shape, or else a plain record."""

from collections.abc import Iterator
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.columns import is_header, name_of, to_item, to_row
from feedlabel.producer.platforms import READERS, Post
from feedlabel.producer.rows import BadRow, Deletion, Entry, PassedOver, ReadOptions, Row
from feedlabel.schemas import Item


def unpack(
    place: str, value: Any, options: ReadOptions, labelled: bool = False
) -> Iterator[Entry | PassedOver]:
    for each in value if isinstance(value, list) and value else [value]:
        if isinstance(each, dict):
            yield from _unpack_object(place, each, options, labelled)
        else:
            yield BadRow(place, "not a JSON object")


def _unpack_object(
    place: str, record: dict[str, Any], options: ReadOptions, labelled: bool
) -> Iterator[Entry | PassedOver]:
    for platform, read in () if options.text_column else READERS.items():
        try:
            posts = read(record)
        except InputError as error:
            yield BadRow(place, str(error))
            return
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            if is_header(list(record), options):  # a record of the user's own that only resembles one
                break
            fault = f"it has no {error}" if isinstance(error, KeyError) else "a field has the wrong type"
            yield BadRow(place, f"not a whole {platform} payload: {fault}")
            return
        if posts is not None:
            yield from (_entry(place, post, options) for post in posts)
            if not posts:
                yield PassedOver()
            return
    lists = [
        value for value in record.values() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    lists = [each for each in lists if is_header(list(each[0]), options)]
    if len(lists) == 1 and not is_header(list(record), options):  # an export such as {"articles": [...]}
        for each in lists[0]:
            yield (
                to_row(place, each, options, labelled)
                if isinstance(each, dict)
                else BadRow(place, "not an object")
            )
    else:
        yield to_row(place, record, options, labelled)


def _entry(place: str, post: Post, options: ReadOptions) -> Entry:
    try:
        checked = Item.from_fields({"id": post.id, "text": ""}).id
        if post.fields is None:
            return Deletion(place, checked, post.kind)
        item, original = to_item(place, {**post.fields, "id": checked}, options), post.original or {}
        label, group = original.get(options.label_column or "label"), original.get(options.group_column or "")
        return Row(place, item, name_of(label), name_of(group), post.kind)
    except InputError as error:
        return BadRow(place, str(error))
