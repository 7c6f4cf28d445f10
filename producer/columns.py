"""Which column holds which field, and a record's values as an item."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.rows import BadRow, ReadOptions, Row
from feedlabel.schemas import Item

# A field's own name wins. Two of its other names in one file are ambiguous.
_OTHER_NAMES = {
    "text": {"tweet", "body", "content", "fulltext", "tweettext"},
    "title": {"headline"},
    "id": {"publicid", "tweetid"},
    "label": {"ourrating", "rating", "class"},
    "group": set(),
    "source": set(),
    "url": set(),
    "lang": set(),
    "createdat": set(),
}


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], options: ReadOptions, labelled: bool) -> dict[str, str]:
    """The column for each field that has one. Raises InputError if there is no text, or a choice to make."""
    listed = ", ".join(name for name in names[:30] if name) or "none"
    columns = {}
    for field, others in _OTHER_NAMES.items():
        if field == "group" and not options.group_column:
            continue
        chosen = getattr(options, f"{field}_column", None)
        found = [name for name in names if name == chosen] or _matching(names, {fold(chosen or field)})
        if not found and not chosen:
            found = _matching(names, others)
        flag = f" Name it with --{field}-column." if hasattr(options, f"{field}_column") else ""
        if len(found) > 1 and (labelled or field != "label"):
            raise InputError(f"more than one column could be the {field}: {', '.join(found)}.{flag}")
        if len(found) == 1:
            columns[field] = found[0]
        elif chosen and field != "group":
            raise InputError(f"no column '{chosen}'; found {listed}")
    if "text" not in columns and "title" not in columns:
        raise InputError(f"no text column; found {listed}. Name it with --text-column.")
    if labelled and "label" not in columns:
        raise InputError(f"no label column; found {listed}. Name it with --label-column.")
    return columns


def names_text(cells: list[str], options: ReadOptions) -> bool:
    """Whether a table's row could be its header."""
    if options.text_column:
        return bool(_matching(tuple(cells), {fold(options.text_column)}))
    titles = {fold(options.title_column or "title"), *_OTHER_NAMES["title"]}
    return bool(_matching(tuple(cells), {"text", *_OTHER_NAMES["text"], *titles}))


def to_row(place: str, record: Mapping[str, Any], options: ReadOptions, labelled: bool) -> Row | BadRow:
    try:
        columns = find_columns(tuple(record), options, labelled)
        fields = {field: record[name] for field, name in columns.items() if record[name] != ""}
        label, group = fields.pop("label", None), fields.pop("group", None)
        fields["created_at"] = fields.pop("createdat", None)
        fields.setdefault("text", "")
        if isinstance(fields.get("id"), str):
            fields["id"] = fields["id"].strip() or None
        if fields.get("id") is None:
            fields["id"] = _stable_id(fields)
        if isinstance(label, list | dict) and labelled:
            raise InputError("label: give one name, not a list or an object")
        return Row(place, Item.from_fields(fields), _name(label), _name(group))
    except InputError as error:
        return BadRow(place, str(error))


def fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _matching(names: tuple[str, ...], wanted: set[str]) -> list[str]:
    return [name for name in names if fold(name) in wanted]


def _name(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else " ".join(str(value).split()) or None


def _stable_id(fields: Mapping[str, Any]) -> str:
    """From the content alone, so that sending a file again, in any order or format, gives the same ids."""
    parts = (" ".join(str(fields.get(name) or "").split()) for name in ("title", "text", "source", "url"))
    return hashlib.blake2b("\n".join(parts).encode(errors="replace"), digest_size=12).hexdigest()
