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
    ragged: bool = False,
) -> Iterator[Row | BadRow]:
    """Empty rows, and the header again where files were joined, are passed over.

    A row that ends before its text is cut off, unless the format is `ragged` and leaves out empty cells.
    """
    found = find_columns(tuple(header), options, labelled)
    if options.title_column and "title" not in found:
        raise InputError(f"no column '{options.title_column}'; found {', '.join(header)}")
    names = [name if name and header.index(name) == n else f"column {n + 1}" for n, name in enumerate(header)]
    fewest = 0 if ragged else 1 + header.index(found.get("text") or found["title"])
    for row in rows:
        if isinstance(row, BadRow):
            yield row
            continue
        place, cells = row
        if not any(map(_is_filled, cells)) or list(cells) == list(header):
            continue
        if len(cells) < fewest or any(map(_is_filled, cells[len(header) :])):
            yield BadRow(place, f"the header has {len(header)} columns, and this row {len(cells)}")
        else:
            yield to_row(place, dict(zip(names, chain(cells, repeat("")), strict=False)), options, labelled)


def no_header(widest: Sequence[object], options: ReadOptions) -> InputError:
    found = ", ".join(str(cell)[:40] for cell in widest[:30]) or "none"
    return InputError(
        f"no '{options.text_column or 'text'}' column; found {found}. Name it with --text-column."
    )


def _is_filled(cell: object) -> bool:
    return bool(str(cell).strip())
