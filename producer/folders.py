"""A folder or zip of text files, with a subfolder for each label."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO

from feedlabel.errors import InputError
from feedlabel.producer.columns import to_item
from feedlabel.producer.rows import BadRow, PassedOver, ReadOptions, Row
from feedlabel.producer.streams import encoding_of, read_whole, wrong_encoding
from feedlabel.schemas import MAX_RECORD_BYTES

Opener = Callable[[PurePosixPath], IO[bytes]]

_LINK = re.compile(r"(https?://|www\.)\S+")


def choose(members: Iterable[str], options: ReadOptions) -> list[PurePosixPath]:
    """In order, without hidden files or what a Mac adds to a zip."""
    return sorted(
        path
        for path in map(PurePosixPath, members)
        if not any(part.startswith((".", "~$")) or part == "__MACOSX" for part in path.parts)
        and (not options.include or _matches(path, options.include))
        and not _matches(path, options.exclude)
    )


def read_documents(
    name: str, paths: list[PurePosixPath], open_member: Opener, options: ReadOptions
) -> Iterator[Row | BadRow | PassedOver]:
    """The label is the first folder in which the files' paths differ."""
    sibling = options.titles if options.titles not in (None, "first-line") else None
    if sibling and "*" not in sibling:
        raise InputError("--titles takes first-line, or a pattern for a sibling folder, such as '*_titles'")
    texts = [path for path in paths if path.suffix.lower() == ".txt"]
    yield from [PassedOver("files that are not .txt; to read those, --exclude '*.txt'")] * (
        len(paths) - len(texts)
    )
    texts = [path for path in texts if not (sibling and fnmatchcase(path.parent.name, sibling))]
    shared = len(os.path.commonprefix([path.parent.parts for path in texts]))  # noqa: RUF071
    for path in texts:
        place, own = f"{name}: {path}", PurePosixPath(*path.parts[shared:])
        try:
            fields = {"id": str(own.with_suffix("")), "text": _text(open_member, path, options)}
            if options.titles == "first-line":
                fields |= _with_title(fields["text"])
            elif sibling:
                title = path.parent.parent / sibling.replace("*", path.parent.name) / path.name
                try:
                    fields["title"] = _text(open_member, title, options)
                except (FileNotFoundError, KeyError):
                    raise InputError(f"its title, {title}, is missing") from None
            yield Row(place, to_item(place, fields, options), own.parts[0] if len(own.parts) > 1 else None)
        except (InputError, OSError) as error:
            yield BadRow(place, str(error))


def _matches(path: PurePosixPath, patterns: Iterable[str]) -> bool:
    """A pattern may match any run of whole names in the path."""
    return any(fnmatchcase(f"/{path}/".lower(), f"*/{pattern.strip('/').lower()}/*") for pattern in patterns)


def _text(open_member: Opener, path: PurePosixPath, options: ReadOptions) -> str:
    with open_member(path) as file:
        content = read_whole(file, 4 * MAX_RECORD_BYTES)
    encoding = encoding_of(content, options.encoding)
    try:
        return content.decode(encoding).removeprefix("\ufeff").strip()
    except UnicodeDecodeError:
        raise InputError(f"in {path}, {wrong_encoding(encoding)}") from None


def _with_title(text: str) -> dict[str, str]:
    """A line that is only a link, just before or after the title, is the item's URL."""
    first, second, rest = [*re.split(r"[\r\n]\s*", text, maxsplit=2), "", ""][:3]
    if _LINK.fullmatch(first.strip()):
        first, second = second, first
    if _LINK.fullmatch(second.strip()):
        return {"title": first.strip(), "url": second.strip(), "text": rest}
    return {"title": first.strip(), "text": text[len(first) :].strip()}
