"""Excel, Parquet and SQLite, each read a row at a time."""

import re
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, Any

from feedlabel.errors import InputError, needs_extra
from feedlabel.producer.columns import find_columns, is_header
from feedlabel.producer.payloads import unpack
from feedlabel.producer.rows import BadRow, Entry, PassedOver, ReadOptions, Row
from feedlabel.producer.streams import check_expansion
from feedlabel.producer.tables import HEADER_WITHIN_ROWS, no_header, read_table

_PADDED_FORMAT = re.compile("0{2,}")


def read_excel(name: str, file: IO[bytes], options: ReadOptions, labelled: bool) -> Iterator[Row | BadRow]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it does not keep
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets, widest = {}, list[Any]()
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # other programs often write them wrongly
            rows = (
                (f"{name} sheet {title} row {number}", [_cell(cell) for cell in cells])
                for title in [sheet.title]
                for number, cells in enumerate(sheet.iter_rows(), start=1)
            )
            for _, cells in islice(rows, HEADER_WITHIN_ROWS):
                header, widest = [str(cell).strip() for cell in cells], max(widest, cells, key=len)
                if is_header(header, options):
                    sheets[sheet.title] = header, rows
                    break
        if not sheets:
            raise no_header(widest, options)
        header, rows = sheets[_choose(list(sheets), options.table, "sheet")]
        yield from read_table(header, rows, options, labelled, ragged=True)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets whatever its XML parser raises through
        raise InputError(f"the workbook is damaged ({type(error).__name__})") from error


def read_parquet(
    name: str, file: IO[bytes], options: ReadOptions, labelled: bool
) -> Iterator[Entry | PassedOver]:
    with needs_extra("parquet"):
        import pyarrow
        from pyarrow import parquet

    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        size = sum(table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups))
        check_expansion(size, file.seek(0, 2))
        find_columns(tuple(table.schema_arrow.names), options, labelled)
        # Python's datetime cannot hold nanoseconds.
        fields = [
            each.with_type(pyarrow.string()) if pyarrow.types.is_timestamp(each.type) else each
            for each in table.schema_arrow
        ]
        records = (
            record
            for batch in table.iter_batches(256)
            for record in batch.cast(pyarrow.schema(fields)).to_pylist()
        )
        for number, record in enumerate(records, start=1):
            # A value that differs from itself is NaN.
            present = {key: "" if value is None or value != value else value for key, value in record.items()}
            yield from unpack(f"{name} row {number}", present, options, labelled)
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"the Parquet file is damaged ({error})") from None


def read_sqlite(path: Path, options: ReadOptions, labelled: bool) -> Iterator[Row | BadRow]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            tables = {}
            for (table,) in database.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table'"
            ).fetchall():
                cursor = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
                if is_header(header := [column[0] for column in cursor.description], options):
                    tables[table] = header, cursor
            if not tables:
                raise InputError("no table has a text column. Name it with --text-column.")
            header, cursor = tables[_choose(list(tables), options.table, "table")]
            rows = (
                (f"{path} row {number}", ["" if value is None else value for value in values])
                for number, values in enumerate(cursor, start=1)
            )
            yield from read_table(header, rows, options, labelled)
    except sqlite3.Error as error:
        raise InputError(str(error)) from None


def _choose(names: Sequence[str], wanted: str | None, noun: str) -> str:
    chosen = [name for name in names if wanted is None or name.casefold() == wanted.casefold()]
    if len(chosen) != 1:
        raise InputError(f"the {noun}s with a text column are {', '.join(names)}. Name one with --table.")
    return chosen[0]


def _cell(cell: Any) -> object:
    from openpyxl.utils.escape import unescape

    value = None if cell.data_type == "e" else cell.value  # such as #N/A
    if isinstance(value, str):
        return unescape(value)  # Excel writes a carriage return as _x000D_
    if type(value) is int and _PADDED_FORMAT.fullmatch(cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # shown with leading zeros
    if type(value) is int and abs(value) >= 10**15:
        return float(value)  # Excel keeps 15 digits, so this is no longer an exact id
    return "" if value is None else value
