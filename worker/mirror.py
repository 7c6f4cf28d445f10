"""Fills Redis from the labels topic, so that it holds committed results only and can always catch up.

Each partition's position is kept in Redis and moves in the same atomic step as the results. A wipe
therefore rewinds it, and a stale worker cannot write an old result over a newer one.
"""

import logging
import threading
from contextlib import closing
from typing import Any

from kafka import TopicPartition
from redis import RedisError

from feedlabel.connections import lag_of, open_admin, open_consumer, open_redis, redis_address
from feedlabel.settings import Settings
from feedlabel.worker.metrics import Metrics
from feedlabel.worker.recovery import keep_trying

log = logging.getLogger(__name__)

_UNKNOWN = -1
_RECORDS_PER_POLL = 2000

# KEYS: the position, then for each result its key and its item's set of cache entries.
# ARGV: the position expected and the next one, then for each result its value and its expiry.
_ADVANCE = """
local position = redis.call('GET', KEYS[1]) or '0'
if position ~= ARGV[1] or #KEYS == 1 then return position end
for i = 2, #KEYS, 2 do
    redis.call('SET', KEYS[i], ARGV[i + 1], 'PXAT', ARGV[i + 2])
    if string.find(ARGV[i + 1], '"status":"retracted"', 1, true) then
        for _, entry in ipairs(redis.call('SMEMBERS', KEYS[i + 1])) do redis.call('DEL', entry) end
        redis.call('DEL', KEYS[i + 1])
    end
end
redis.call('SET', KEYS[1], ARGV[2])
return ARGV[2]
"""


class Mirror:
    """The workers' mirrors share the labels topic's partitions as a consumer group."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings, self.names, self.metrics = settings, settings.names, metrics
        self._advance = open_redis(settings, timeout=2).register_script(_ADVANCE)
        self._positions: dict[TopicPartition, int] = {}
        self._healthy = True

    def run(self, stopping: threading.Event) -> None:
        keep_trying(lambda: self._serve(stopping), self.settings, stopping)

    def _serve(self, stopping: threading.Event) -> None:
        # Positions are filed under the topic's id, since a topic made anew starts its offsets again.
        topic_id = self._topic_id()
        interval = int(self.settings.poll_interval_seconds * 1000)
        consumer = open_consumer(
            self.settings, group_id=self.names.mirror_group, max_poll_interval_ms=interval
        )
        with closing(consumer):
            consumer.subscribe([self.names.labels_topic])
            membership, last_round = None, False
            while not last_round:
                last_round = stopping.is_set()  # one more, for the results of the lanes' last batches
                polled = consumer.poll(100 if last_round else 500, max_records=_RECORDS_PER_POLL)
                if membership != (membership := consumer.group_metadata()):
                    self._positions.clear()
                self._copy_all(consumer, topic_id, polled, stopping)
                self.metrics.redis_up.set(self._healthy)
                self.metrics.redis_lag.set(lag_of(consumer))

    def _copy_all(
        self, consumer: Any, topic_id: str, polled: dict[Any, list[Any]], stopping: threading.Event
    ) -> None:
        where = f"Redis at {redis_address(self.settings)}"
        try:
            copied = sum(
                self._copy(consumer, each, topic_id, polled.get(each, [])) for each in consumer.assignment()
            )
        except RedisError as error:
            if self._healthy:
                log.warning("%s will catch up later: %s", where, error)
            self._healthy = False
            for partition in consumer.assignment():
                consumer.seek(partition, self._positions.get(partition, 0))
            stopping.wait(1)
            return
        # A full Redis still answers reads, so only a write shows that it is well again.
        if not self._healthy and (copied or not lag_of(consumer)):
            log.info("%s is back.", where)
            self._healthy = True

    def _copy(self, consumer: Any, partition: TopicPartition, topic_id: str, polled: list[Any]) -> int:
        """Returns how many it copied. With none it still asks for the position, and so notices a wipe."""
        expected = self._positions.get(partition, _UNKNOWN)
        records = [record for record in polled if record.offset >= expected and expected != _UNKNOWN]
        following = records[-1].offset + 1 if records else expected
        key = self.names.position_key(topic_id, partition.partition)
        self._positions[partition] = self._write(key, expected, following, records)
        if self._positions[partition] != following:
            consumer.seek(partition, self._positions[partition])
            return 0
        return len(records)

    def _write(self, position_key: str, expected: int, following: int, records: list[Any]) -> int:
        """Store the records if Redis is at `expected`, and return where it is now."""
        keys: list[str] = [position_key]
        values: list[Any] = [expected, following]
        for record in records:
            item_id = (record.key or b"").decode(errors="replace")
            keys += (self.names.result_key(item_id), self.names.entries_key(item_id))
            values += (
                record.value or b"",
                max(record.timestamp, 0) + self.settings.result_ttl_seconds * 1000,
            )
        return int(self._advance(keys, values))

    def _topic_id(self) -> str:
        with open_admin(self.settings) as admin:
            return str(admin.describe_topics([self.names.labels_topic])[0]["topic_id"])
