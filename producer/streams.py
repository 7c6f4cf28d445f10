"""A file or standard input as lines of text, in bounded memory."""

import gzip
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import chardet

MAX_LINE_CHARACTERS = 8_000_000

_SAMPLE_BYTES = 200_000
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Line(NamedTuple):
    number: int
    text: str
    fault: str | None  # why the text cannot be trusted


@contextmanager
def open_bytes(source: str | Path) -> Iterator[io.BufferedReader]:
    """`-` is standard input. Gzip is known by its first bytes."""
    with ExitStack() as stack:
        opened = sys.stdin.fileno() if source == "-" else source
        stream = stack.enter_context(open(opened, "rb", buffering=_SAMPLE_BYTES, closefd=source != "-"))
        stream = cast(io.BufferedReader, stream)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            unzipped = cast(io.RawIOBase, stack.enter_context(gzip.open(stream)))
            stream = cast(io.BufferedReader, io.BufferedReader(unzipped, _SAMPLE_BYTES))
        yield stream


def read_lines(stream: io.BufferedReader, encoding: str | None) -> Iterator[Line]:
    detected = chardet.detect(stream.peek(_SAMPLE_BYTES), include_encodings=_ENCODINGS)["encoding"]
    encoding = encoding or detected or "utf-8"
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
        if len(line) == MAX_LINE_CHARACTERS:
            while line and not line.endswith("\n"):
                line = text.readline(MAX_LINE_CHARACTERS)
            yield Line(number, "", f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        elif not line.isascii() and _UNDECODED.search(line):
            yield Line(number, line, f"it is not {encoding} text. Name the encoding with --encoding.")
        else:
            yield Line(number, line.removeprefix("\ufeff"), None)
