"""For programs that consume labels. It needs only the base install."""

import logging
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Self, cast

from pydantic import ValidationError
from redis import RedisError

from feedlabel.connections import open_redis, redis_address
from feedlabel.errors import ServerError
from feedlabel.records import follow
from feedlabel.schemas import Result
from feedlabel.settings import Settings

__all__ = ["Client", "Result", "Settings"]

log = logging.getLogger(__name__)

_IDS_PER_REQUEST = 2000


class Client:
    """Looks up results in Redis, and follows them on Kafka. Its methods raise ServerError."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.load()
        self._redis = open_redis(self.settings, timeout=5)

    def lookup(self, item_id: str) -> Result | None:
        """The latest result for an id, or None if Redis has none."""
        return self.lookup_many([item_id])[item_id]

    def lookup_many(self, item_ids: Iterable[str]) -> dict[str, Result | None]:
        if isinstance(item_ids, str):
            raise TypeError("lookup_many takes a list of ids; for one id, call lookup")
        ids, names = list(item_ids), self.settings.names
        found: dict[str, Result | None] = {}
        try:
            for start in range(0, len(ids), _IDS_PER_REQUEST):
                chunk = ids[start : start + _IDS_PER_REQUEST]
                values = cast(
                    list[bytes | None], self._redis.mget([names.result_key(each) for each in chunk])
                )
                found.update(zip(chunk, map(_parse, values), strict=True))
        except RedisError as error:
            where = f"Redis at {redis_address(self.settings)}"
            raise ServerError(f"Cannot read {where} ({error}). Check its URL, TLS and password.") from None
        return found

    def wait(self, item_id: str, timeout: float = 30) -> Result:
        """Block until the id has a result, which may be one from before an edit. Raises TimeoutError."""
        deadline, pause = time.monotonic() + timeout, 0.005
        while (result := self.lookup(item_id)) is None:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"No result for id {item_id!r} after {timeout:g} s. Is a worker running?")
            time.sleep(pause := min(pause * 1.5, 0.1))
        return result

    def results(
        self, *, from_start: bool = False, group: str | None = None, idle_timeout: float | None = None
    ) -> Generator[Result, None, None]:
        """Committed results, in order for each id, from the moment of this call unless `from_start`.

        With a `group`, Kafka keeps the position: a restart resumes there, and may see the last results again.
        A new group starts with the oldest result. The iterator ends after `idle_timeout` seconds with none.
        """
        records = follow(self.settings, [self.settings.names.labels_topic], from_start, group, idle_timeout)
        return _results(records)

    def close(self) -> None:
        self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _results(batches: Generator[list[Any], None, None]) -> Generator[Result, None, None]:
    with closing(batches):
        for records in batches:
            yield from filter(None, (_parse(record.value) for record in records))


def _parse(value: bytes | None) -> Result | None:
    try:
        return Result.model_validate_json(value) if value else None
    except ValidationError:
        log.warning("Passing over a value that is not a version 1 result.")
        return None
