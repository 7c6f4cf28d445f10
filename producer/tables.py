"""Rows of cells under a header, whatever file they came from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

from feedlabel.errors import InputError
from feedlabel.producer.columns import find_columns, to_row
from feedlabel.producer.rows import BadRow, ReadOptions, Row

HEADER_WITHIN_ROWS = 30


def read_table(
    header: Sequence[str],
    rows: Iterable[tuple[str, Sequence[object]] | BadRow],
    options: ReadOptions,
    labelled: bool,
) -> Iterator[Row | BadRow]:
    """Empty rows, and the header again where files were joined, are passed over."""
    found = find_columns(tuple(header), options, labelled)
    if options.title_column and "title" not in found:
        raise InputError(f"no column '{options.title_column}'; found {', '.join(header)}")
    names = [name if name and header.index(name) == n else f"column {n + 1}" for n, name in enumerate(header)]
    for row in rows:
        if isinstance(row, BadRow):
            yield row
            continue
        place, cells = row
        if any(map(_is_filled, cells[len(header) :])):
            yield BadRow(place, f"{len(cells)} values under {len(header)} columns. Is a quote missing?")
        elif any(map(_is_filled, cells)) and list(cells) != list(header):
            yield to_row(place, dict(zip(names, chain(cells, repeat("")), strict=False)), options, labelled)


def no_header(widest: Sequence[object], options: ReadOptions) -> InputError:
    found = ", ".join(str(cell)[:40] for cell in widest[:30]) or "none"
    return InputError(
        f"no '{options.text_column or 'text'}' column; found {found}. Name it with --text-column."
    )


def _is_filled(cell: object) -> bool:
    return bool(str(cell).strip())
