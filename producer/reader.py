"""The one file reader, behind `produce`, `run`, `classify` and `train`."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.columns import to_row
from feedlabel.producer.delimited import read_delimited
from feedlabel.producer.rows import BadRow, ReadOptions, Row
from feedlabel.producer.streams import Line, open_bytes, read_lines
from feedlabel.schemas import parse_json


def read(
    sources: Iterable[str | Path], options: ReadOptions | None = None, *, labelled: bool = False
) -> Iterator[Row | BadRow]:
    """Stream the rows of files, or of standard input for `-`. A bad row is yielded, and reading goes on.

    Raises InputError: at once if a file is missing, and while streaming if one cannot be read at all.
    """
    sources = list(sources)
    for source in sources:
        if source != "-" and not Path(source).exists():
            raise InputError(f"No such file: {source}")
    return chain.from_iterable(_read_one(source, options or ReadOptions(), labelled) for source in sources)


def _read_one(source: str | Path, options: ReadOptions, labelled: bool) -> Iterator[Row | BadRow]:
    name = "standard input" if source == "-" else str(source)
    try:
        with open_bytes(source) as stream:
            lines = dropwhile(lambda line: line.text.isspace(), read_lines(stream, options.encoding))
            if (first := next(lines, None)) is None:
                return
            rest = chain([first], lines)
            is_json = first.text.lstrip().startswith("{") or ".jsonl" in Path(name).suffixes
            records = _json_lines(name, rest) if is_json else read_delimited(name, rest, options, labelled)
            for record in records:
                yield (
                    record if isinstance(record, BadRow) else to_row(record[0], record[1], options, labelled)
                )
    except (InputError, OSError, EOFError, zlib.error, UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _json_lines(name: str, lines: Iterator[Line]) -> Iterator[tuple[str, dict[str, Any]] | BadRow]:
    for line in lines:
        place = f"{name} line {line.number}"
        if line.fault:
            yield BadRow(place, line.fault)
        elif line.text.strip():
            try:
                record = parse_json(line.text)
            except InputError as error:
                yield BadRow(place, str(error))
            else:
                yield (place, record) if isinstance(record, dict) else BadRow(place, "not a JSON object")
