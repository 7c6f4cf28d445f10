"""Timing a command as its user sees it. Run as a script, it is `feedlabel run` with its parts timed."""

import json
import os
import pty
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

FEEDLABEL = [sys.executable, "-m", "feedlabel"]


class Timed(NamedTuple):
    seconds: float
    longest_silence: float | None  # with no result and no sign of progress


def timed(command: list[str], until: bytes | None = None, **variables: str) -> Timed:
    """With stderr on a terminal and stdout on a pipe. A server is timed `until` it prints that."""
    screen, terminal = pty.openpty()
    moments, printed = [time.perf_counter()], b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"} | variables
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        streams, stopped_at = [screen, process.stdout.fileno()], None
        while streams:
            for stream in select.select(streams, [], [])[0]:
                chunk = b""
                with suppress(OSError):  # how a terminal ends
                    chunk = os.read(stream, 1 << 20)
                if not chunk:
                    streams.remove(stream)
                moments.append(time.perf_counter())
                printed = printed[-2000:] + chunk
                if until and not stopped_at and until in printed:
                    stopped_at = len(moments)
                    process.terminate()
    os.close(screen)
    assert stopped_at or process.returncode == 0, printed.decode(errors="replace")
    moments = [*moments, time.perf_counter()][:stopped_at]
    return Timed(moments[-1] - moments[0], max(b - a for a, b in pairwise(moments)))


def where_run_spends_its_time() -> dict[str, float]:
    """Seconds, on servers of its own. Parts that overlap are counted once, for the one that began first."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FEEDLABEL_")}
    started = time.perf_counter()
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, check=True)
    total, parts, counted_to = time.perf_counter() - started, {}, 0.0
    for start, end, name in sorted(json.loads(done.stdout.splitlines()[-1])):
        parts[name] = parts.get(name, 0) + max(end - max(start, counted_to), 0)
        counted_to = max(counted_to, end)
    return parts | {"all else": total - sum(parts.values())}


def _run_with_its_parts_timed() -> None:
    from feedlabel.cli import feed, main
    from feedlabel.local import Stack

    spans = []

    @contextmanager
    def span(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        spans.append((start, time.perf_counter(), name))

    @contextmanager
    def loading(_: str) -> Iterator[None]:
        with span("loading the models"):
            from feedlabel.model import Classifier

            Classifier.check = span("loading the models")(Classifier.check)
            Classifier.classify = span("labelling")(Classifier.classify)
            yield

    feed.step, Stack.__enter__ = loading, span("starting Kafka")(Stack.__enter__)
    sys.argv[1:] = ["run"]
    try:
        main()
    finally:
        print(json.dumps(spans), flush=True)


if __name__ == "__main__":
    _run_with_its_parts_timed()
