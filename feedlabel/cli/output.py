"""Results on stdout: a table on a terminal, and JSON Lines otherwise."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.text import Text

from feedlabel.errors import FeedlabelError
from feedlabel.terminal import note, printable

if TYPE_CHECKING:
    from feedlabel.producer import BadRow, Entry, Row
    from feedlabel.schemas import Item, Result

SOME_ROWS_FAILED = 3

_COLOURS = {"real": "green", "fake": "red", "satire": "yellow"}
_WIDTHS = (24, 12, 5)
# JSON escapes only the control codes below the space.
_UPPER_CONTROLS = re.compile("[\x7f-\x9f]")


def write_json_line(line: str) -> None:
    escaped = _UPPER_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
    sys.stdout.buffer.write(escaped.encode() + b"\n")
    sys.stdout.buffer.flush()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Around a whole process: warnings go to stderr, and an error ends it with one line."""
    logging.getLogger("feedlabel").addHandler(_Notes())
    # kafka-python logs every retry, and what matters of it reaches the user as an error of ours.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
    try:
        yield
    except (FeedlabelError, OSError) as error:
        path = getattr(error, "filename", None)
        note(f"Error: {f'Cannot use {path}: {error.args[-1]}' if path else error}", style="red")
        sys.exit(1)


class BadRows:
    """Reports rows that could not be used as they come, and fails the command once the good ones are done."""

    def __init__(self) -> None:
        self.count = 0

    def report(self, row: "BadRow") -> None:
        self.count += 1
        note(str(row), style="red")

    def good(self, rows: "Iterable[Entry]") -> "Iterator[Row]":
        from feedlabel.producer import BadRow, Row

        for row in rows:
            if isinstance(row, Row):
                yield row
            elif isinstance(row, BadRow):
                self.report(row)

    def exit_if_any(self) -> None:
        if self.count:
            note(f"Bad rows or sources left out: {self.count:,}.", style="red")
            raise typer.Exit(SOME_ROWS_FAILED)


class ResultWriter:
    """Writes each result as it comes, so the table's columns have fixed widths."""

    def __init__(self, as_json: bool) -> None:
        self.table = None if wants_json(as_json) else Console()
        self.counts: Counter[str] = Counter()
        self.cached = 0
        self._has_heading = False

    def write(self, result: "Result", item: "Item | None" = None) -> None:
        outcome = result.label or result.status
        if self.table:
            score = f"{max(result.scores.values()):.2f}" if result.scores else ""
            detail = (item.title or item.text)[:500] if item else result.reason or result.model or ""
            self._row(result.id, outcome, score, detail, "text" if item or self.counts else "model")
        else:
            write_json_line(result.model_dump_json())

    def count(self, result: "Result") -> None:
        self.counts[result.label or result.status] += 1
        self.cached += result.cached

    def write_missing(self, item_id: str) -> None:
        if self.table:
            self._row(item_id, "missing", "", "", "model")
        else:
            write_json_line(json.dumps({"id": item_id, "status": "missing"}))

    def summarise(self) -> None:
        mix = ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.most_common())
        note(
            f"{self.counts.total():,} results ({mix}); {self.cached:,} cached." if mix else "No items found."
        )

    def _row(self, item_id: str, outcome: str, score: str, detail: str, detail_heading: str) -> None:
        if not self._has_heading:
            self._has_heading = True
            self._line(("id", "label", "score", detail_heading), ("bold",) * 4)
        self._line((item_id, outcome, score, detail), ("dim", _COLOURS.get(outcome, ""), "", ""))

    def _line(self, cells: tuple[str, ...], styles: tuple[str, ...]) -> None:
        assert self.table
        texts = [Text(printable(cell), style) for cell, style in zip(cells, styles, strict=True)]
        for text, width in zip(texts, _WIDTHS, strict=False):
            text.truncate(width, overflow="ellipsis", pad=True)
        self.table.print(Text("  ").join(texts), no_wrap=True, overflow="ellipsis")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the heading."""
    from rich.table import Table

    heading, *body = ([Text(printable(cell)) for cell in row] for row in rows)
    table = Table(box=None)
    for cell in heading:
        table.add_column(cell, overflow="fold")
    for row in body:
        table.add_row(*row)
    Console().print(table)


def wants_json(as_json: bool) -> bool:
    return as_json or not sys.stdout.isatty()


def check_output(out: Path | None, sources: Sequence[str], flag: str) -> None:
    """Before the work is done, and not after."""
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise typer.BadParameter(f"{out} is a folder, or is in one that does not exist", param_hint=flag)
    if out and out.exists() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise typer.BadParameter("that is one of the input files", param_hint=flag)
