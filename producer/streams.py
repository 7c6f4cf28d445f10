"""A file or standard input as bytes and as lines of text, in bounded memory."""

import gzip
import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import chardet

from feedlabel.errors import InputError

MAX_LINE_CHARACTERS = 8_000_000
MAX_DOCUMENT_BYTES = 32_000_000  # of a feed, which is read whole
MAX_EXPANSION = 200  # of compressed data, past its first MAX_DOCUMENT_BYTES
SAMPLE_BYTES = 200_000

# Among all that it knows, chardet takes a short Western file for Greek or Baltic.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
UNDECODED = re.compile("[\udc80-\udcff]")


class Line(NamedTuple):
    number: int
    text: str
    fault: str | None  # why the text cannot be trusted


@contextmanager
def open_bytes(source: str | Path) -> Iterator[io.BufferedReader]:
    """`-` is standard input. Gzip is known by its first bytes."""
    with ExitStack() as stack:
        opened = sys.stdin.fileno() if source == "-" else source
        raw = stack.enter_context(open(opened, "rb", buffering=SAMPLE_BYTES, closefd=source != "-"))
        yield decompressed(cast(io.BufferedReader, raw))


def decompressed(stream: io.BufferedReader) -> io.BufferedReader:
    if not stream.peek(2).startswith(b"\x1f\x8b"):
        return stream
    packed = _Counted(stream)
    return cast(
        io.BufferedReader, io.BufferedReader(_Counted(gzip.GzipFile(fileobj=packed), packed), SAMPLE_BYTES)
    )


def check_expansion(size: int, packed: int) -> None:
    if size > MAX_DOCUMENT_BYTES and size > MAX_EXPANSION * packed:
        raise InputError(
            f"it expands to over {MAX_EXPANSION} times its size, which is the limit. Unpack it first."
        )


def read_whole(stream: IO[bytes], limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    if len(content := stream.read(limit + 1)) > limit:
        raise InputError(f"it is over the limit of {limit:,} bytes")
    return content


def encoding_of(sample: bytes, named: str | None) -> str:
    found = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    return named or (found if found and found != "ascii" else "utf-8")


def wrong_encoding(encoding: str) -> str:
    return f"it is not {encoding} text. Name the encoding with --encoding."


def read_lines(text: io.TextIOWrapper) -> Iterator[Line]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
        if len(line) == MAX_LINE_CHARACTERS:
            while line and not line.endswith("\n"):
                line = text.readline(MAX_LINE_CHARACTERS)
            yield Line(number, "", f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        elif not line.isascii() and UNDECODED.search(line):
            yield Line(number, line, wrong_encoding(text.encoding))
        else:
            yield Line(number, line.removeprefix("\ufeff"), None)


class _Counted(io.RawIOBase):
    """Counts the bytes read, and refuses to run too far ahead of the `packed` stream that they come from."""

    def __init__(self, stream: io.BufferedIOBase, packed: "_Counted | None" = None) -> None:
        self.stream, self.packed, self.count = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.stream.readinto(buffer) if self.packed else self.stream.readinto1(buffer)
        self.count += size
        if self.packed:
            check_expansion(self.count, self.packed.count)
        return size
