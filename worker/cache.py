"""The cache of scores in Redis. Labelling goes on without it."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redis import RedisError

from feedlabel.connections import open_redis, redis_address
from feedlabel.settings import Settings

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 0.5
_REST_SECONDS = 5

_PUT = """
for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'EX', ARGV[1]) end
"""
# KEYS come in threes: an item's result, its set of entries, and an entry. A worker that wakes after
# losing its partitions may write for an item that has since been deleted; that entry goes at once.
_CREDIT = """
for i = 1, #KEYS, 3 do
    if string.find(redis.call('GET', KEYS[i]) or '', '"status":"retracted"', 1, true) then
        redis.call('DEL', KEYS[i + 2])
    else
        redis.call('SADD', KEYS[i + 1], KEYS[i + 2])
        redis.call('EXPIRE', KEYS[i + 1], ARGV[1])
    end
end
"""


class RedisCache:
    """After a failure it leaves Redis alone for a while, so a frozen server does not slow every batch."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.names = settings, settings.names
        self.redis = open_redis(settings, _TIMEOUT_SECONDS)
        self._put, self._credit = self.redis.register_script(_PUT), self.redis.register_script(_CREDIT)
        self._resting_until = 0.0

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        values = self._try(self.redis.mget, [self.names.cache_key(key) for key in keys]) or []
        return {key: value for key, value in zip(keys, values, strict=False) if value}

    def put(self, entries: Mapping[str, bytes]) -> None:
        keys = [self.names.cache_key(key) for key in entries]
        self._try(self._put, keys, [self.settings.score_ttl_seconds, *entries.values()])

    def credit(self, uses: Sequence[tuple[str, str]]) -> None:
        names = self.names
        keys = [
            key
            for item_id, entry in uses
            for key in (names.result_key(item_id), names.entries_key(item_id), names.cache_key(entry))
        ]
        self._try(self._credit, keys, [self.settings.score_ttl_seconds])

    def _try(self, request: Callable[..., Any], keys: list[str], *arguments: object) -> Any:
        if not keys or time.monotonic() < self._resting_until:
            return None
        try:
            answer = request(keys, *arguments)
        except RedisError as error:
            if not self._resting_until:
                log.warning("Labelling without the cache at %s: %s", redis_address(self.settings), error)
            self._resting_until = time.monotonic() + _REST_SECONDS
            return None
        self._resting_until = 0.0
        return answer
