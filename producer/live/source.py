"""What every live source has in common."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Protocol
from urllib.parse import urlsplit

import httpx2
from dateutil import parser

from feedlabel.errors import InputError
from feedlabel.producer.rows import Entry, PassedOver
from feedlabel.producer.streams import MAX_DOCUMENT_BYTES

USER_AGENT = f"feedlabel/{version('feedlabel')}"
SILENCE_SECONDS = 60  # Mastodon's heartbeat comes every 15


@dataclass(frozen=True)
class Update:
    entries: Sequence[Entry | PassedOver]
    position: Any  # JSON; where to resume, once Kafka has these entries


class Source(Protocol):
    def updates(self, position: Any, stopping: threading.Event) -> Iterator[Update]:
        """One connection's worth. Raises TryLater, a network error, or InputError if retrying is no use."""


class TryLater(Exception):
    def __init__(self, cause: str, seconds: float = 0) -> None:
        super().__init__(cause)
        self.seconds = seconds


def shown(url: str) -> str:
    """Without the password or query, either of which may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def check_status(status: int, headers: Mapping[str, str]) -> None:
    if status in (408, 425, 429) or status >= 500:
        raise TryLater(
            f"HTTP {status}", seconds_until(headers.get("Retry-After") or headers.get("X-RateLimit-Reset"))
        )
    if status >= 400:
        raise InputError(f"the server answered HTTP {status}")


def seconds_until(value: str | None) -> float:
    """From a header that gives seconds or a date, up to a day."""
    seconds = 0.0
    with suppress(ValueError, OverflowError, TypeError):
        if value and value.isdecimal():
            seconds = int(value) - (time.time() if int(value) > 10**9 else 0)
        elif value:
            seconds = (parser.parse(value) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0), 86_400)


@contextmanager
def request(
    url: str, headers: Mapping[str, str], params: Mapping[str, str] | None = None
) -> Iterator[httpx2.Response]:
    """A GET whose body is not yet read. httpx drops Authorization on a redirect to another host."""
    with httpx2.stream(
        "GET",
        url,
        params=params or None,
        headers={"User-Agent": USER_AGENT, **headers},
        timeout=SILENCE_SECONDS,
        follow_redirects=True,
    ) as response:
        check_status(response.status_code, response.headers)
        yield response


def body_of(response: httpx2.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            raise InputError(f"the response is over the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    return bytes(body)
