"""Stopping in good order."""

import atexit
import os
import select
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def on_stop_signal(stop: Callable[[], None]) -> None:
    """The first signal asks for an orderly stop, and the next is handled as before."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, before[number])
        # On a thread, because the interrupted code may hold the lock of the event that `stop` sets.
        threading.Thread(target=stop).start()

    before = {int(number): signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}


def stop_when_stdout_closes() -> None:
    """So that `tail | head` ends though no further result comes to break the pipe."""

    def watch() -> None:
        watcher = select.poll()
        watcher.register(sys.stdout, select.POLLERR)
        watcher.poll()
        os._exit(0)

    if stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def leaving_quickly() -> Iterator[None]:
    """Around a whole process. Python would take seconds to free torch's objects one by one."""
    status = None

    def leave() -> None:
        if isinstance(status, int) and "torch" in sys.modules:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    atexit.register(leave)  # before any library does, so that it runs after theirs
    try:
        yield
    except SystemExit as ending:
        status = ending.code
        raise
