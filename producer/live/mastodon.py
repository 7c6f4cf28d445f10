"""A Mastodon stream, as server-sent events. It has no cursor, so a gap is filled from the same timeline."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from feedlabel.errors import InputError
from feedlabel.producer.live.source import TryLater, Update, body_of, request, seconds_until, shown
from feedlabel.producer.payloads import unpack
from feedlabel.producer.rows import ReadOptions, Row
from feedlabel.producer.streams import MAX_LINE_CHARACTERS
from feedlabel.schemas import parse_json

STREAMING = "/api/v1/streaming"
# For each stream, its timeline, and that timeline's filter.
_TIMELINES: dict[str, tuple[str, dict[str, str]]] = {
    "public": ("public", {}),
    "public/local": ("public", {"local": "true"}),
    "public/remote": ("public", {"remote": "true"}),
    "hashtag": ("tag/{tag}", {}),
    "hashtag/local": ("tag/{tag}", {"local": "true"}),
    "list": ("list/{list}", {}),
    "user": ("home", {}),
}


class Mastodon:
    def __init__(self, url: str, token: str | None) -> None:
        self.name, self.url = shown(url), httpx2.URL(url)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            timeline, filters = _TIMELINES[self.url.path.partition(STREAMING)[2].strip("/")]
            timeline = timeline.format_map(
                {name: quote(value, safe="") for name, value in self.url.params.items()}
            )
            if self.url.scheme not in ("http", "https"):
                raise KeyError
        except KeyError:
            streams = "public, public/local, public/remote, user, hashtag?tag=NAME or list?list=ID"
            raise InputError(
                f"Write a Mastodon stream as https://HOST{STREAMING}/ and then {streams}."
            ) from None
        self.timeline = str(self.url.join(f"/api/v1/timelines/{timeline}"))
        self.filters = filters | {
            name: value for name, value in self.url.params.items() if name == "only_media"
        }

    def updates(self, position: Any, stopping: threading.Event) -> Iterator[Update]:
        try:
            # The stream is opened first, so that nothing falls between it and the timeline.
            with request(self._stream_url(), self.headers | {"Accept": "text/event-stream"}) as response:
                filled = set()
                while position and (statuses := self._page_after(position, stopping)):
                    filled |= {status["id"] for status in statuses}
                    position = statuses[-1]["id"]
                    yield Update(list(unpack(self.name, statuses, ReadOptions())), position)
                for event in httpx2.EventSource(response, max_event_size=MAX_LINE_CHARACTERS):
                    entries = list(
                        unpack(self.name, {"event": event.event, "payload": event.data}, ReadOptions())
                    )
                    if event.event == "update" and isinstance(new := entries[0], Row):
                        if new.item.id in filled:
                            continue
                        position = max(position or "", new.item.id, key=_id_order)
                    yield Update(entries, position)
        except InputError as error:
            hint = (
                ". Set FEEDLABEL_MASTODON_TOKEN to a token with read:statuses"
                if "HTTP 401" in str(error)
                else ""
            )
            raise InputError(f"{error}{hint}") from None
        raise TryLater("the connection closed")

    def _stream_url(self) -> str:
        """A large server streams from another host, which it names."""
        with (
            suppress(InputError, KeyError, TypeError),
            request(str(self.url.join("/api/v2/instance")), {}) as response,
        ):
            named = httpx2.URL(parse_json(body_of(response))["configuration"]["urls"]["streaming"])
            return str(self.url.copy_with(host=named.host, port=named.port))
        return str(self.url)

    def _page_after(self, status_id: str, stopping: threading.Event) -> list[Any]:
        """The oldest statuses that are newer than this one, oldest first."""
        with request(
            self.timeline, self.headers, self.filters | {"min_id": status_id, "limit": "40"}
        ) as response:
            page = parse_json(body_of(response))
        if response.headers.get("X-RateLimit-Remaining") == "0":
            stopping.wait(seconds_until(response.headers.get("X-RateLimit-Reset")))
        try:
            return sorted(
                (each for each in page if _id_order(each["id"]) > _id_order(status_id)),
                key=lambda each: _id_order(each["id"]),
            )
        except (KeyError, TypeError):
            raise TryLater("its timeline is not a list of statuses") from None


def _id_order(status_id: str) -> tuple[int, str]:
    """Mastodon's ids are strings, which sort by length and then by their characters."""
    return len(status_id), status_id
