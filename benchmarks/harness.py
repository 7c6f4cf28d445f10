"""What the benchmarks share: a real worker process, and real text with no repeats."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path

from feedlabel.client import Client
from feedlabel.producer import Producer, Row, read
from feedlabel.schemas import Item
from feedlabel.settings import Settings


def items_of(file: Path) -> list[Item]:
    return [row.item for row in read([file]) if isinstance(row, Row)]


def distinct(items: list[Item], tag: str) -> Iterator[Item]:
    """Endless, each with a number in front so that the cache never knows it."""
    for number, item in zip(count(), cycle(items)):
        yield Item(id=f"{tag}{number}", title=item.title, text=f"{number} {item.text}")


def start(settings: Settings, *arguments: str) -> "subprocess.Popen[bytes]":
    servers = {"FEEDLABEL_KAFKA": settings.kafka, "FEEDLABEL_REDIS": settings.redis.get_secret_value()}
    command = [sys.executable, "-m", "feedlabel", *arguments, "--prefix", settings.prefix]
    return subprocess.Popen(command, env=os.environ | servers, stderr=subprocess.DEVNULL)


@contextmanager
def warm_worker(settings: Settings, *flags: str) -> Iterator["subprocess.Popen[bytes]"]:
    """`feedlabel worker` in a process of its own, once it has labelled one item of each kind."""
    with start(settings, "worker", *flags) as process:
        try:
            with Producer(settings) as producer, Client(settings) as client:
                producer.send(Item(id="warm-tweet", text="Warming up."))
                producer.send(Item(id="warm-article", title="Warming up", text="This is not timed."))
                client.wait("warm-tweet", 600), client.wait("warm-article", 600)
            yield process
        finally:
            process.terminate()


def peak_megabytes(pid: int) -> int:
    """Linux only."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 // 10**6 for line in lines if line.startswith("VmHWM"))
