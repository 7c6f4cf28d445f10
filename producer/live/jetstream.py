"""Bluesky's Jetstream, over WebSocket. Version 1 resumes from a time, version 2 from a sequence number."""

import hashlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

from httpx2 import URL
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.typing import Subprotocol

from feedlabel.errors import InputError
from feedlabel.producer.live.source import USER_AGENT, TryLater, Update, check_status, shown
from feedlabel.producer.payloads import unpack
from feedlabel.producer.rows import BadRow, PassedOver, ReadOptions
from feedlabel.producer.streams import MAX_LINE_CHARACTERS
from feedlabel.schemas import parse_json

log = logging.getLogger(__name__)

_REWIND_MICROSECONDS = 3_000_000  # version 1's times do not always rise from one event to the next


class Jetstream:
    def __init__(self, url: str) -> None:
        self.name, self.url = shown(url), URL(url)
        self.second_version = "/xrpc/" in self.url.path
        collections = "collections" if self.second_version else "wantedCollections"
        if collections not in self.url.params:
            self.url = self.url.copy_add_param(collections, "app.bsky.feed.post")

    def updates(self, position: Any, stopping: threading.Event) -> Iterator[Update]:
        """It resumes a little before its cursor, and passes over the posts that it has `recent`ly sent."""
        newest = position["cursor"] if position else 0
        overlap = 0 if self.second_version else _REWIND_MICROSECONDS
        recent: dict[str, int] = dict(position["recent"]) if position else {}
        try:
            with connect(
                str(self.url.copy_set_param("cursor", max(newest - overlap, 1)) if position else self.url),
                subprotocols=[Subprotocol("xrpc.v1.json")] if self.second_version else None,
                user_agent_header=USER_AGENT,
                max_size=MAX_LINE_CHARACTERS,
            ) as socket:
                for message in socket:
                    try:
                        event = parse_json(message)
                    except InputError as error:
                        yield Update([BadRow(self.name, str(error))], position)
                        continue
                    entries, cursor = list(unpack(self.name, event, ReadOptions())), _cursor(event)
                    if not isinstance(entries[0], PassedOver):
                        digest = hashlib.blake2b(repr(event).encode(), digest_size=8).hexdigest()
                        if digest in recent:
                            continue
                        recent = {key: at for key, at in recent.items() if at >= newest - overlap}
                        recent[digest] = cursor
                    newest = max(newest, cursor)
                    position = {"cursor": newest, "recent": recent} if newest else None
                    yield Update(entries, position)
        except InvalidStatus as refusal:
            if position and b"CursorTooOld" in (refusal.response.body or b""):
                log.warning("%s no longer has the saved position. Posts since then are lost.", self.name)
                yield Update([], None)
            else:
                check_status(refusal.response.status_code, refusal.response.headers)
                raise InputError("it is not a WebSocket") from None
        raise TryLater("the connection closed")


def _cursor(event: Any) -> int:
    if not isinstance(event, dict):
        return 0
    cursor = event["payload"].get("seq") if isinstance(event.get("payload"), dict) else event.get("time_us")
    return cursor if isinstance(cursor, int) else 0
