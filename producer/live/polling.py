"""An RSS or Atom feed, polled with conditional requests. Only new and changed entries are sent."""

import hashlib
import re
import threading
from collections.abc import Iterator
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.live.source import TryLater, Update, body_of, request, seconds_until, shown
from feedlabel.producer.rows import BadRow, Row
from feedlabel.producer.syndication import parse_feed, read_feed

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_REMEMBERED_ENTRIES = 5000


class PolledFeed:
    def __init__(self, url: str, every: float | None) -> None:
        """With no interval, it is polled once."""
        self.url, self.name, self.every = url, shown(url), every
        self.ttl = 0.0

    def updates(self, position: Any, stopping: threading.Event) -> Iterator[Update]:
        while True:
            with request(self.url, position["conditions"] if position else {}) as response:
                if response.status_code != 304:
                    update = self._changes(response, position)
                    position = update.position
                    yield update
            fresh_for = re.search(r"\bmax-age=(\d+)", response.headers.get("Cache-Control", ""))
            if self.every is None or stopping.wait(
                max(self.every, self.ttl, seconds_until(fresh_for and fresh_for[1]))
            ):
                return

    def _changes(self, response: Any, position: Any) -> Update:
        try:
            feed = parse_feed(body_of(response), response.headers.get("Content-Type", "application/xml"))
        except InputError as error:
            if position:  # it has been a feed, so this is likely a passing error page
                raise TryLater(str(error)) from None
            raise
        minutes = str(feed.feed.get("ttl", ""))
        self.ttl = 60 * min(int(minutes[:9]), 1440) if minutes.isdecimal() else 0
        seen: dict[str, str] = dict(position["seen"]) if position else {}
        entries: list[Row | BadRow] = []
        for entry in reversed(list(read_feed(self.name, feed))):  # feeds put the newest first
            if isinstance(entry, Row):
                digest = hashlib.blake2b(
                    f"{entry.item.title}\n{entry.item.text}".encode(), digest_size=8
                ).hexdigest()
                unchanged = seen.pop(entry.item.id, None) == digest
                seen[entry.item.id] = digest
                if unchanged:
                    continue
            entries.append(entry)
        conditions = {
            ask: response.headers[name] for name, ask in _VALIDATORS.items() if name in response.headers
        }
        recent = list(seen.items())[-max(_REMEMBERED_ENTRIES, len(feed.entries)) :]
        return Update(entries, {"conditions": conditions, "seen": dict(recent)})
