"""CSV and its kin: any common separator, with notes above the header and empty rows passed over."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from feedlabel.errors import InputError
from feedlabel.producer.columns import find_columns, names_text
from feedlabel.producer.rows import BadRow, ReadOptions
from feedlabel.producer.streams import MAX_LINE_CHARACTERS, Line

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_HEADER_WITHIN_LINES = 30

Record = tuple[str, dict[str, str]]


def read_delimited(
    name: str, lines: Iterator[Line], options: ReadOptions, labelled: bool
) -> Iterator[Record | BadRow]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    header, separator, lines = _find_header(lines, options)
    find_columns(tuple(header), options, labelled)
    for first, cells in _split(lines, separator):
        place = f"{name} line {first.number}"
        if isinstance(cells, str):
            yield BadRow(place, cells)
        elif any(cell.strip() for cell in cells[len(header) :]):
            yield BadRow(place, f"{len(cells)} values under {len(header)} columns. Is a quote missing?")
        elif any(cell.strip() for cell in cells) and cells != header:
            yield place, dict(zip(header, chain(cells, [""] * len(header)), strict=False))


def _find_header(lines: Iterator[Line], options: ReadOptions) -> tuple[list[str], str, Iterator[Line]]:
    """The first row that names a text column, under the separator that splits it most."""
    widest: list[str] = []
    for line in islice(lines, _HEADER_WITHIN_LINES):
        splits = {each: next(csv.reader([line.text], delimiter=each), []) for each in _SEPARATORS}
        widest = max(widest, *splits.values(), key=len)
        if fitting := [each for each, cells in splits.items() if names_text(cells, options)]:
            separator = max(fitting, key=lambda each: len(splits[each]))
            return splits[separator], separator if len(splits[separator]) > 1 else _NO_SEPARATOR, lines
    found = ", ".join(cell[:40] for cell in widest[:30]) or "none"
    raise InputError(
        f"no '{options.text_column or 'text'}' column; found {found}. Name it with --text-column."
    )


def _split(lines: Iterator[Line], separator: str) -> Iterator[tuple[Line, list[str] | str]]:
    """Each row's first line, with its cells or its fault. A stray quote spoils no row but its own."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def texts() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line.text

    while True:
        try:
            for cells in csv.reader(texts(), delimiter=separator, strict=True, skipinitialspace=True):
                yield taken[0], next((line.fault for line in taken if line.fault), cells)
                taken.clear()
            return
        except csv.Error:
            first = taken[0]
            # Tab-separated and one-column files are often written with no quoting at all.
            if separator in ("\t", _NO_SEPARATOR):
                yield first, first.fault or first.text.rstrip("\n").split(separator)
            else:
                yield first, "a quote is not closed, or text follows the closing quote"
            again.extendleft(reversed(taken[1:]))
            taken.clear()
