"""RSS and Atom."""

import calendar
import io
from collections.abc import Iterator
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.columns import to_item
from feedlabel.producer.markup import html_to_text
from feedlabel.producer.rows import BadRow, ReadOptions, Row


def parse_feed(content: bytes, content_type: str = "application/xml") -> Any:
    import feedparser

    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError("it declares XML entities, which can expand without limit")
    # A stream, because feedparser takes text or bytes for a URL or a file's name.
    options = {"sanitize_html": False, "resolve_relative_uris": False}
    try:
        feed = feedparser.parse(
            io.BytesIO(content), response_headers={"content-type": content_type}, **options
        )
    except (ValueError, LookupError, OverflowError, AssertionError, RecursionError) as error:
        raise InputError(f"the feed is damaged ({type(error).__name__})") from None
    if not feed.get("version"):
        raise InputError("it is not an RSS or Atom feed")
    return feed


def read_feed(name: str, feed: Any) -> Iterator[Row | BadRow]:
    for number, entry in enumerate(feed.entries, start=1):
        place = f"{name} entry {number}"
        try:
            bodies = [
                _text(part) for part in (*entry.get("content", ()), entry.get("summary_detail")) if part
            ]
            moment = dict(entry).get("published_parsed") or dict(entry).get("updated_parsed")
            fields = {
                "id": entry.get("id") or entry.get("link"),
                "title": _text(entry.get("title_detail") or {}),
                "text": max(bodies, key=len, default=""),
                "source": feed.feed.get("title"),
                "url": entry.get("link"),
                "lang": feed.feed.get("language"),
                "created_at": calendar.timegm(moment) if moment else None,
            }
            yield Row(place, to_item(place, fields, ReadOptions()), kind="article")
        except InputError as error:
            yield BadRow(place, str(error))
    # feedparser reads past lesser faults, such as a bare ampersand, and loses nothing by them.
    if any(sign in str(feed.get("bozo_exception")) for sign in ("no element found", "unclosed")):
        yield BadRow(name, "the feed is cut off, so its last entry may be too")


def _text(part: Any) -> str:
    value = str(part.get("value", ""))
    return html_to_text(value) if "html" in part.get("type", "") else value
