"""The one file reader, behind `produce`, `run`, `classify` and `train`. It knows a format by its content."""

import codecs
import io
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar, cast

from feedlabel.errors import InputError
from feedlabel.producer import binary_tables, delimited, folders, json_files, streams, syndication
from feedlabel.producer.payloads import unpack
from feedlabel.producer.rows import BadRow, Entry, PassedOver, ReadOptions
from feedlabel.schemas import parse_json
from feedlabel.terminal import note

Each = TypeVar("Each")
Found = Iterator[Entry | PassedOver]

_ZIP, _PARQUET, _SQLITE = b"PK\x03\x04", b"PAR1\x15", b"SQLite format 3\0"
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "it is an old or encrypted Office file. Save it as .xlsx or CSV.",
    b"{\\rtf": "it is rich text. Save it as plain text.",
    b"%PDF-": "it is a PDF, which is not supported",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd. Unpack it, or pipe it in.",
    b"\xfd7zXZ": "it is compressed with xz. Unpack it, or pipe it in.",
    b"BZh91AY": "it is compressed with bzip2. Unpack it, or pipe it in.",
}
_XML = re.compile(r"<(\?xml|rss|feed|rdf:RDF|!--|!DOCTYPE|html)", re.IGNORECASE)
_JSON_WHOLE = re.compile(
    r"window\.YTD\.|\[\s*(\{|\]\s*$|$)|\{[ \t]*[\r\n]|\{\s*\"[^\r\n]*[\[{,][ \t]*[\r\n]+[ \t]+\S"
)
_JSON_LINE = re.compile(r'\{\s*["}]')
_EVENTS = re.compile(r"(:\)|:thump|event: ?[a-z_.]+)[\r\n]")


def read(
    sources: Iterable[str | Path], options: ReadOptions | None = None, *, labelled: bool = False
) -> Iterator[Entry]:
    """Stream the entries of files, folders, or standard input for `-`. Reading goes on past a bad row.

    Raises InputError: at once if a file is missing, and while streaming if one cannot be read at all.
    """
    sources, options = list(sources), options or ReadOptions()
    for source in sources:
        if source != "-" and not Path(source).exists():
            hint = " Only `produce` takes a URL." if "://" in str(source) else ""
            raise InputError(f"No such file: {source}{hint}")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise InputError(f"No encoding is named {options.encoding}.") from None
    return chain.from_iterable(_read_source(source, options, labelled) for source in sources)


def in_chunks(entries: Iterable[Each], largest: int) -> Iterator[list[Each]]:
    """Small chunks first, so that results start soon. What was read before an error is not lost to it."""
    chunk: list[Each] = []
    size = min(32, largest)
    try:
        for entry in entries:
            chunk.append(entry)
            if len(chunk) == size:
                yield chunk
                chunk, size = [], min(size * 2, largest)
    except InputError:
        yield chunk
        raise
    if chunk:
        yield chunk


def read_record(place: str, value: bytes) -> list[Entry | PassedOver]:
    """A raw Kafka value: any platform's JSON, or a feed."""
    try:
        if value.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
            return list(syndication.read_feed(place, syndication.parse_feed(value)))
        return list(unpack(place, parse_json(value), ReadOptions()))
    except InputError as error:
        return [BadRow(place, str(error))]


def _read_source(source: str | Path, options: ReadOptions, labelled: bool) -> Iterator[Entry]:
    name, passed = "standard input" if source == "-" else str(source), Counter[str]()
    try:
        for found in _read_path(name, source, options, labelled):
            if isinstance(found, PassedOver):
                passed[found.what] += 1
            else:
                yield found
    except (
        InputError,
        OSError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        NotImplementedError,
        UnicodeError,
    ) as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    for what, count in passed.items():
        note(f"{name}: passed over {count:,} {what}.")


def _read_path(name: str, source: str | Path, options: ReadOptions, labelled: bool) -> Found:
    if source != "-" and (root := Path(source)).is_dir():
        members = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
        yield from _read_members(name, members, lambda member: (root / member).open("rb"), options, labelled)
        return
    with streams.open_bytes(source) as stream:
        if stream.peek(16).startswith(_SQLITE) and source != "-":
            yield from binary_tables.read_sqlite(Path(source), options, labelled)
        else:
            yield from _read_stream(name, stream, options, labelled)


def _read_stream(
    name: str, stream: io.BufferedReader, options: ReadOptions, labelled: bool, nested: bool = False
) -> Found:
    head = stream.peek(streams.SAMPLE_BYTES)
    for signature, refusal in _REFUSED.items():
        if head.startswith(signature):
            raise InputError(refusal)
    if not head.startswith((_ZIP, _PARQUET)):
        yield from _read_text(name, stream, options, labelled)
        return
    with tempfile.TemporaryFile() as copy:  # both formats keep their index at the end
        if not stream.seekable():
            shutil.copyfileobj(stream, copy)
        file = stream if stream.seekable() else copy
        if head.startswith(_PARQUET):
            yield from binary_tables.read_parquet(name, file, options, labelled)
        else:
            yield from _read_zip(name, file, options, labelled, nested)


def _read_zip(name: str, file: IO[bytes], options: ReadOptions, labelled: bool, nested: bool) -> Found:
    with zipfile.ZipFile(file) as archive:
        members = {
            PurePosixPath(each.filename): each for each in archive.infolist() if each.filename[-1:] not in "/"
        }
        streams.check_expansion(sum(each.file_size for each in members.values()), file.seek(0, io.SEEK_END))
        if any(each.flag_bits & 1 or each.compress_type not in (0, 8) for each in members.values()):
            raise InputError("it is encrypted, or compressed in an unusual way. Unpack it first.")
        if PurePosixPath("xl/workbook.xml") in members:
            yield from binary_tables.read_excel(name, file, options, labelled)
        elif nested or {PurePosixPath("mimetype"), PurePosixPath("[Content_Types].xml")} & set(members):
            raise InputError("it is a zip within another, or an office file other than .xlsx")
        else:
            yield from _read_members(
                name, map(str, members), lambda m: archive.open(members[m]), options, labelled
            )


def _read_members(
    name: str, members: Iterable[str], open_member: folders.Opener, options: ReadOptions, labelled: bool
) -> Found:
    """Text files are items. Without any but a README, each file is read as it would be alone."""
    paths = folders.choose(members, options)
    paths = [path for path in paths if not path.stem.lower().startswith(("readme", "license", "licence"))]
    if not paths:
        raise InputError("it has no files, or none that --include and --exclude leave")
    if any(path.suffix.lower() == ".txt" for path in paths):
        yield from folders.read_documents(name, paths, open_member, options)
        return
    for path in paths:
        try:
            with io.BufferedReader(cast(io.RawIOBase, open_member(path)), streams.SAMPLE_BYTES) as member:
                stream = streams.decompressed(cast(io.BufferedReader, member))
                yield from _read_stream(f"{name}: {path}", stream, options, labelled, nested=True)
        except InputError as error:
            yield BadRow(f"{name}: {path}", str(error))


def _read_text(name: str, stream: io.BufferedReader, options: ReadOptions, labelled: bool) -> Found:
    sample = stream.peek(streams.SAMPLE_BYTES)
    encoding = streams.encoding_of(sample, options.encoding)
    head, suffixes = sample.decode(encoding, "ignore").lstrip("\ufeff \t\r\n"), Path(name.lower()).suffixes
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    lines, by_line = streams.read_lines(text), bool({".jsonl", ".ndjson"} & set(suffixes))
    if not (options.encoding or encoding.lower().startswith("utf") or _XML.match(head)):
        note(f"{name} is not all UTF-8, so it is read as {encoding}. If that is wrong, give --encoding.")
    if options.plain:
        yield from delimited.read_plain(name, lines, options, labelled)
        return
    if _XML.match(head):
        yield from syndication.read_feed(name, syndication.parse_feed(streams.read_whole(stream)))
        return
    if _JSON_WHOLE.match(head) and not (
        by_line and head.startswith("[") and _JSON_LINE.match(head.partition("\n")[2])
    ):
        values = json_files.json_values(name, text)
    elif by_line or _JSON_LINE.match(head) or ".json" in suffixes:
        values = json_files.json_lines(name, lines)
    elif _EVENTS.match(head):
        values = json_files.event_stream(name, lines)
    elif head[:1000].count("\0") > 3:
        raise InputError("it is not text, or in any format that feedlabel reads")
    else:
        yield from delimited.read_delimited(
            name, lines, options, labelled, not {".csv", ".tsv"} & set(suffixes)
        )
        return
    for value in values:
        yield from [value] if isinstance(value, BadRow) else unpack(value[0], value[1], options, labelled)
