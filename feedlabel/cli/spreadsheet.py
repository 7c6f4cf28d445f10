"""Results as a CSV file that opens safely in a spreadsheet."""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from feedlabel.producer import Deletion, Row
    from feedlabel.schemas import Result

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_OURS = ("id", "kind", "status", "label", "reason", "coverage", "model", "decided_by")


def spreadsheet_safe(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, and shows one that starts with ' as text."""
    if isinstance(value, list | dict):
        value = json.dumps(value, default=str)
    cell = _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", "" if value is None else str(value))
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def input_columns(entry: "Row | Deletion") -> dict[str, Any]:
    """As they came or, for a platform's payload, the item that was found in it."""
    item = getattr(entry, "item", None)
    return dict(getattr(entry, "columns", None) or (item.model_dump(exclude_none=True) if item else {}))


def as_cells(result: "Result", kept: Mapping[str, Any]) -> dict[str, str]:
    """A kept column with one of our names gets the prefix `input_`."""
    cells = {name: getattr(result, name) for name in _OURS}
    cells |= {f"score_{label}": f"{score:.6f}" for label, score in (result.scores or {}).items()}
    for name, value in kept.items():
        if name != "id" or str(value) != result.id:
            while name in cells or name.startswith("score_"):
                name = f"input_{name}"
            cells[name] = value
    return {spreadsheet_safe(name): spreadsheet_safe(value) for name, value in cells.items()}


def write_csv(rows: Iterable[Mapping[str, str]], file: TextIO) -> None:
    """The rows wait on disk until the last, since any of them may bring a new column."""
    names: dict[str, None] = dict.fromkeys(_OURS)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        try:
            for row in rows:
                names |= dict.fromkeys(row)
                waiting.write(json.dumps(row) + "\n")
        finally:  # what was labelled before an error is not lost
            waiting.seek(0)
            file.write("\ufeff")  # without it, Excel reads the file as Windows-1252
            order = sorted(names, key=lambda name: name not in _OURS and not name.startswith("score_"))
            # Every cell is quoted, so that a spreadsheet that splits at semicolons starts no cell inside one.
            writer = csv.DictWriter(file, order, quoting=csv.QUOTE_ALL)
            writer.writeheader()
            writer.writerows(map(json.loads, waiting))
