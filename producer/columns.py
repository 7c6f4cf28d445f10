"""Which column holds which field, and a record's values as an item."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.dates import read_date
from feedlabel.producer.rows import BadRow, ReadOptions, Row
from feedlabel.schemas import MAX_RECORD_BYTES, Item

# A field's own name wins. Two of its other names in one file are ambiguous.
_OTHER_NAMES = {
    "text": {"tweet", "body", "content", "fulltext", "tweettext", "contenttext"},
    "title": {"headline"},
    "id": {"publicid", "tweetid", "idstr"},
    "label": {"ourrating", "rating", "class"},
    "group": set(),
    "source": set(),
    "url": {"link"},
    "lang": {"language"},
    "created_at": {"date", "timestamp", "published"},
}
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d\d|\dE\+\d\d", re.IGNORECASE)


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], options: ReadOptions, labelled: bool) -> dict[str, str]:
    """The column for each field that has one. Raises InputError if there is no text, or a choice to make."""
    listed = ", ".join(name[:40] for name in names[:30] if name) or "none"
    columns = {}
    for field, others in _OTHER_NAMES.items():
        chosen = getattr(options, f"{field}_column", None)
        found = [name for name in names if name == chosen] or _matching(names, {_fold(chosen or field)})
        found = found or ([] if chosen else _matching(names, others))
        if len(found) > 1 and (field in ("text", "title", "id") or (field == "label" and labelled)):
            raise InputError(f"more than one column could be the {field}: {', '.join(found)}. {_flag(field)}")
        if len(found) == 1 and (chosen or field != "group"):
            columns[field] = found[0]
        elif chosen and field in ("text", "id", "label"):
            raise InputError(f"no column '{chosen}'; found {listed}")
    if columns.get("text") == columns.get("title"):
        columns.pop("title", None)
    # Beside a title, an unknown column may well be the body, and must not be passed over in silence.
    unknown = {name for name in names if name.strip()} - set(columns.values())
    if "text" not in columns and ("title" not in columns or unknown):
        raise InputError(f"no text column; found {listed}. {_flag('text')}")
    if labelled and "label" not in columns:
        raise InputError(f"no label column; found {listed}. {_flag('label')}")
    return columns


def is_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether a table's row names a column of text."""
    if _matching(cells, {"text", *_OTHER_NAMES["text"], _fold(options.text_column or "text")}):
        return True
    try:
        return bool(find_columns(tuple(cells), options, False))  # titles alone
    except InputError:
        return False


def to_row(place: str, record: Mapping[str, Any], options: ReadOptions, labelled: bool) -> Row | BadRow:
    try:
        columns = find_columns(tuple(record), options, labelled)
        fields = {field: record[name] for field, name in columns.items()}
        if labelled and isinstance(fields["label"], list | dict):
            raise InputError("label: give one name, not a list or an object")
        item = to_item(place, fields, options)
        return Row(place, item, name_of(fields.get("label")), name_of(fields.get("group")), columns=record)
    except InputError as error:
        return BadRow(place, str(error))


def to_item(place: str, given: Mapping[str, Any], options: ReadOptions) -> Item:
    """Raises InputError. A source, URL, language or date that cannot be read is left out, and is no fault."""
    fields = {
        name: value
        for name in ("source", "url", "lang")
        if isinstance(value := given.get(name), str) and value
    }
    given = {name: value if value == value else None for name, value in given.items()}  # NaN, from pandas
    title, text = given.get("title") or None, given.get("text", "")
    fields["title"], fields["text"] = _words(title), _words("" if text is None and title else text)
    fields["id"] = _id(given.get("id")) or _stable_id(fields)
    item = Item.from_fields(
        {**fields, "created_at": read_date(given.get("created_at"), options.dates, place)}
    )
    characters = sum(len(value or "") for value in fields.values())
    if characters > MAX_RECORD_BYTES // 7:  # JSON may take 6 bytes for one
        item.to_bytes()  # refuses what Kafka would, so that every command takes the same items
    return item


def name_of(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else " ".join(unicodedata.normalize("NFKC", str(value)).split()) or None


def _words(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _id(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, float) or (isinstance(value, str) and _ROUNDED_NUMBER.fullmatch(value.strip())):
        raise InputError(f"the id {value} has been rounded, as a spreadsheet does. Save that column as text.")
    return value.strip() if isinstance(value, str) else str(value) if type(value) is int else value


def _stable_id(fields: Mapping[str, Any]) -> str:
    """From the content alone, so that sending a file again, in any order or format, gives the same ids."""
    parts = (" ".join(str(fields.get(name) or "").split()) for name in ("title", "text", "source", "url"))
    return hashlib.blake2b("\n".join(parts).encode(errors="replace"), digest_size=12).hexdigest()


def _flag(field: str) -> str:
    return f"Name it with --{field}-column."


def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name


def _matching(names: Sequence[str], wanted: set[str]) -> list[str]:
    return [name for name in names if len(name) < 200 and _fold(name) in wanted]
