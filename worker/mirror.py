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

from feedlabel.connections import open_admin, open_consumer, open_redis, redis_address
from feedlabel.settings import Settings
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

    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        self.settings, self.names, self.stopping = settings, settings.names, stopping
        self._advance = open_redis(settings, timeout=2).register_script(_ADVANCE)
        self.healthy = True

    def run(self) -> None:
        keep_trying(self._serve, self.settings, self.stopping)

    def _serve(self) -> None:
        # Positions are filed under the topic's id, since a topic made anew starts its offsets again.
        topic_id = self._topic_id()
        with closing(open_consumer(self.settings, group_id=self.names.mirror_group)) as consumer:
            consumer.subscribe([self.names.labels_topic])
            positions: dict[TopicPartition, int] = {}
            membership = None
            last_round = False
            while not last_round:
                last_round = self.stopping.is_set()  # one more, for the results of the lanes' last batches
                polled = consumer.poll(100 if last_round else 500, max_records=_RECORDS_PER_POLL)
                if membership != (membership := consumer.group_metadata()):
                    positions.clear()
                try:
                    for partition in consumer.assignment():
                        expected = positions.get(partition, _UNKNOWN)
                        records = [each for each in polled.get(partition, []) if each.offset >= expected]
                        following = records[-1].offset + 1 if records else expected
                        key = self.names.position_key(topic_id, partition.partition)
                        positions[partition] = self._write(key, expected, following, records)
                        if positions[partition] != following:
                            consumer.seek(partition, positions[partition])
                    self.healthy = True
                except RedisError as error:
                    if self.healthy:
                        log.warning(
                            "Redis at %s will catch up later: %s", redis_address(self.settings), error
                        )
                    self.healthy = False
                    positions.clear()
                    self.stopping.wait(1)

    def _write(self, position_key: str, expected: int, following: int, records: list[Any]) -> int:
        """Store the records if Redis is at `expected`, and return where it is now."""
        keys: list[str] = [position_key]
        values: list[Any] = [expected, following]
        for record in records if expected != _UNKNOWN else []:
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
