"""Reading topics as raw committed records: following them, or as far as they go now."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from kafka import TopicPartition, errors

from feedlabel.connections import kafka_errors, open_consumer
from feedlabel.settings import Settings
from feedlabel.topics import require_topics

log = logging.getLogger(__name__)

_SILENCE_SECONDS = 25


def header(record: Any, name: str) -> str:
    return bytes(dict(record.headers).get(name) or b"").decode(errors="replace")


def follow(
    settings: Settings,
    topics: list[str],
    from_start: bool = False,
    group: str | None = None,
    idle_timeout: float | None = None,
) -> Generator[list[Any], None, None]:
    """Lists of records, an empty one at least twice a second. The start is fixed before this returns."""
    require_topics(settings, topics)
    records = _follow(settings, topics, from_start, group, idle_timeout)
    next(records)
    return records


def scan(
    settings: Settings, topics: list[str], start: Callable[[str, int], int | None] | None = None
) -> Iterator[Any]:
    """The records that the topics hold now. `start` gives a partition's first offset, or None to skip it."""
    require_topics(settings, topics)
    with kafka_errors(settings), closing(open_consumer(settings)) as consumer:
        starts = {each: start(*each) if start else 0 for each in _partitions(consumer, topics)}
        if not (partitions := [each for each, first in starts.items() if first is not None]):
            return
        consumer.assign(partitions)
        ends, oldest = consumer.end_offsets(partitions), consumer.beginning_offsets(partitions)
        for partition in partitions:
            consumer.seek(partition, max(starts[partition] or 0, oldest[partition]))
        heard_at = time.monotonic()
        while any((consumer.position(each, timeout_ms=1000) or 0) < ends[each] for each in partitions):
            for partition, records in consumer.poll(100, max_records=2000).items():
                yield from (record for record in records if record.offset < ends[partition])
                heard_at = time.monotonic()
            if time.monotonic() - heard_at > _SILENCE_SECONDS:
                raise errors.KafkaTimeoutError


def _follow(
    settings: Settings, topics: list[str], from_start: bool, group: str | None, idle_timeout: float | None
) -> Generator[list[Any], None, None]:
    with kafka_errors(settings), closing(open_consumer(settings, group_id=group)) as consumer:
        if group:
            consumer.subscribe(topics)
        else:
            consumer.assign(partitions := _partitions(consumer, topics))
            for partition, end in ({} if from_start else consumer.end_offsets(partitions)).items():
                consumer.seek(partition, end)
        yield []
        heard_at = time.monotonic()
        while idle_timeout is None or time.monotonic() - heard_at < idle_timeout:
            records = [record for polled in consumer.poll(500).values() for record in polled]
            yield records
            if records and group:
                try:
                    consumer.commit(timeout_ms=15_000)
                except (errors.CommitFailedError, errors.RebalanceInProgressError):
                    log.warning("The group changed before its position was saved; some results will repeat.")
            if records or not consumer.assignment():
                heard_at = time.monotonic()


def _partitions(consumer: Any, topics: list[str]) -> list[Any]:
    return [
        TopicPartition(topic, number) for topic in topics for number in consumer.partitions_for_topic(topic)
    ]
