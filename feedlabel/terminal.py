"""Progress and notes on stderr, and users' text made safe to show."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

# Control codes, the marks that reorder a line, and the lone surrogates that cannot be printed.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LOG_EVERY_SECONDS = 15


def printable(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would act on."""
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", " ".join(text.split()))


def note(message: str, style: str | None = None) -> None:
    stderr.print(printable(message), style=style)


@contextmanager
def progress(title: str, total: int | None = None, hidden: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar. Away from a terminal it writes a line now and then instead."""
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(
        *columns,
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=hidden or not stderr.is_terminal,
    )
    task = bar.add_task(title, total=total)
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        bar.advance(task, count)
        if not (hidden or stderr.is_terminal) and (now := time.monotonic()) - logged > _LOG_EVERY_SECONDS:
            logged = now
            left = f" of {total}, about {(now - started) * (total / done - 1):.0f} s left" if total else ""
            note(f"{title}: {done}{left}")

    with bar:
        yield advance


def spinner(title: str) -> AbstractContextManager[object]:
    """For work of unknown length, on a terminal only. Write nothing to stdout within it."""
    return stderr.status(title) if stderr.is_terminal else nullcontext()


def step(title: str) -> AbstractContextManager[object]:
    """A spinner, or away from a terminal a line."""
    if not stderr.is_terminal:
        note(f"{title}...")
    return spinner(title)
