"""Live sources onto Kafka. A position is saved only once Kafka has acknowledged all that came before it."""

import hashlib
import json
import logging
import queue
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2
from websockets.exceptions import WebSocketException

from feedlabel.errors import InputError
from feedlabel.files import write_atomically
from feedlabel.producer.live.jetstream import Jetstream
from feedlabel.producer.live.mastodon import STREAMING, Mastodon
from feedlabel.producer.live.polling import PolledFeed
from feedlabel.producer.live.source import Source, TryLater, Update, shown
from feedlabel.producer.rows import BadRow, Entry, PassedOver
from feedlabel.producer.sender import Producer
from feedlabel.settings import Settings

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 300
_SAVE_EVERY_SECONDS = 1
_ONCE_ATTEMPTS = 3


def relay(
    urls: Sequence[str], producer: Producer, state: Path, stopping: threading.Event, every: float | None
) -> Iterator[Entry | PassedOver]:
    """Yield the sources' entries until stopped. Give each to `producer` before asking for the next.

    A source that fails for good is yielded as a bad row, and the others go on.
    """
    settings, sources = producer.settings, _sources(urls, producer.settings, every)
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    arrived: queue.Queue[tuple[Path, Update]] = queue.Queue(1000)  # a full queue slows the sources down
    threads = []
    for url, source in sources.items():
        digest = hashlib.sha256(f"{settings.kafka} {settings.prefix} {url}".encode()).hexdigest()
        path = state / f"{digest[:32]}.json"
        follow = (shown(url), source, path, _saved(path), arrived, stopping, every is None)
        threads.append(threading.Thread(target=_follow, args=follow, daemon=True))
        threads[-1].start()

    unsaved: dict[Path, Any] = {}
    saved_at, running = time.monotonic(), True
    while running:
        running = not stopping.is_set() and (
            any(thread.is_alive() for thread in threads) or not arrived.empty()
        )
        with suppress(queue.Empty):
            path, update = arrived.get(timeout=0.1)
            yield from update.entries
            unsaved[path] = update.position
        if not running or time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
            producer.flush()
            for path, position in unsaved.items():
                write_atomically(path, json.dumps({"version": 1, "position": position}))
            unsaved, saved_at = {}, time.monotonic()


def _sources(urls: Sequence[str], settings: Settings, every: float | None) -> dict[str, Source]:
    token, sources, mastodon_hosts = settings.secret("mastodon_token"), dict[str, Source](), set()
    for url in urls:
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise InputError(f"A source is not a valid URL: {error}") from None
        if not parsed.host:
            raise InputError(f"The URL {url} has no host.")
        if STREAMING in parsed.path:
            mastodon_hosts.add(parsed.netloc)
            sources[url] = Mastodon(url, token)
        else:
            sources[url] = Jetstream(url) if parsed.scheme.startswith("ws") else PolledFeed(url, every)
        if every is None and not isinstance(sources[url], PolledFeed):
            raise InputError(f"--once is for RSS and Atom, and {shown(url)} is a stream.")
    if token and len(mastodon_hosts) > 1:
        raise InputError("A Mastodon token belongs to one server. Run `produce` once for each.")
    return sources


def _saved(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())["position"] if path.exists() else None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"The saved position {path} is damaged. Delete it to start from now.") from None


def _follow(
    name: str,
    source: Source,
    path: Path,
    position: Any,
    arrived: "queue.Queue[tuple[Path, Update]]",
    stopping: threading.Event,
    once: bool,
) -> None:
    failures = 0
    while not stopping.is_set():
        connected_at = time.monotonic()
        try:
            for update in source.updates(position, stopping):
                arrived.put((path, update))
                position = update.position
                if stopping.is_set():
                    break
            return
        except (TryLater, OSError, httpx2.HTTPError, WebSocketException) as error:
            failures = 1 if time.monotonic() - connected_at > 60 else failures + 1
            pause = min(FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20), _LONGEST_PAUSE_SECONDS)
            pause = max(pause * random.uniform(0.5, 1), getattr(error, "seconds", 0))
            cause = str(error) or type(error).__name__
            if not once or failures < _ONCE_ATTEMPTS:
                log.warning("%s: %s. Trying again in %.0f s.", name, cause, pause)
                stopping.wait(pause)
                continue
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else repr(error)
        arrived.put((path, Update([BadRow(name, cause)], position)))
        return
