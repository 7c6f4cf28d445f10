"""CSV and its kin, with any common separator; and plain text, with an item on each line."""

import csv
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain

from feedlabel.errors import InputError
from feedlabel.producer.columns import is_header, to_row
from feedlabel.producer.rows import BadRow, ReadOptions, Row
from feedlabel.producer.streams import MAX_LINE_CHARACTERS, Line
from feedlabel.producer.tables import HEADER_WITHIN_ROWS, no_header, read_table

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"


def read_delimited(
    name: str, lines: Iterator[Line], options: ReadOptions, labelled: bool, may_be_plain: bool
) -> Iterator[Row | BadRow]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    seen: list[Line] = []
    splits: list[dict[str, list[str]]] = []
    for line in lines:
        seen.append(line)
        if line.text.strip():
            splits.append({each: next(csv.reader([line.text], delimiter=each)) for each in _SEPARATORS})
            # In what may be prose, a line that happens to say "content" is no header unless it is the first.
            allowed = "\t" if may_be_plain and len(splits) > 1 else _SEPARATORS
            fitting = [each for each in allowed if is_header(splits[-1][each], options)]
            separator = max(fitting, key=lambda each: len(splits[-1][each]), default=None)
            if separator and (len(header := splits[-1][separator]) > 1 or allowed == _SEPARATORS):
                rows = _split(name, lines, separator if len(header) > 1 else _NO_SEPARATOR)
                return read_table([cell.strip() for cell in header], rows, options, labelled)
        if len(splits) == HEADER_WITHIN_ROWS or len(seen) > 1000:
            break
    if not splits or (may_be_plain and not options.text_column and not _looks_like_a_table(splits)):
        return read_plain(name, chain(seen, lines), options, labelled)
    commonest = max(_SEPARATORS, key=lambda each: sum(len(split[each]) > 1 for split in splits))
    by_width = Counter(len(split[commonest]) for split in splits)
    header = max(
        (split[commonest] for split in splits), key=lambda cells: by_width[len(cells)] * (len(cells) > 1)
    )
    raise InputError(f"{no_header(header, options)} For an item on each line with no header, use --plain.")


def read_plain(
    name: str, lines: Iterator[Line], options: ReadOptions, labelled: bool
) -> Iterator[Row | BadRow]:
    for line in lines:
        place = f"{name} line {line.number}"
        if line.fault:
            yield BadRow(place, line.fault)
        elif line.text.strip():
            if labelled:
                raise InputError("it has no header with a text and a label column")
            yield to_row(place, {"text": line.text.strip()}, ReadOptions(), labelled)


def _looks_like_a_table(splits: list[dict[str, list[str]]]) -> bool:
    """The first rows split evenly, and not at commas that a space follows, as those of prose do."""
    return any(
        len({len(split[each]) for split in splits[:3]}) == 1
        and len(splits) > 1
        and len(splits[0][each]) > 1
        and not any(cell.startswith(" ") for cell in splits[0][each])
        for each in _SEPARATORS
    )


def _split(name: str, lines: Iterator[Line], separator: str) -> Iterator[tuple[str, list[str]] | BadRow]:
    """Each row's place and cells. A stray quote spoils no row but its own."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def texts() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line.text

    while True:
        try:
            for cells in csv.reader(texts(), delimiter=separator, strict=True, skipinitialspace=True):
                if len(taken) > 1 and {line.text.count("\t") for line in taken} == {len(cells) - 1} != {0}:
                    raise csv.Error  # whole TSV rows, between quotes that only happen to pair up
                place = f"{name} line {taken[0].number}"
                fault = next((e.fault for e in taken if e.fault), None)
                yield BadRow(place, fault) if fault else (place, cells)
                taken.clear()
            return
        except csv.Error:
            first, place = taken[0], f"{name} line {taken[0].number}"
            # Tab-separated and one-column files are often written with no quoting at all.
            if separator in ("\t", _NO_SEPARATOR) and not first.fault:
                yield place, first.text.rstrip("\n").split(separator)
            else:
                yield BadRow(place, first.fault or "a quote is not closed, or text follows the closing quote")
            again.extendleft(reversed(taken[1:]))
            taken.clear()
