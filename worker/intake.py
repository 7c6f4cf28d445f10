"""Batches of raw records, each taken wholly under one generation of the consumer group."""

import time
from dataclasses import dataclass
from typing import Any

from kafka import TopicPartition, errors
from kafka.structs import MemberState

from feedlabel.connections import lag_of, must_rejoin, open_consumer
from feedlabel.settings import Settings

_BYTES_PER_TOKEN = 4
_MOST_BATCH_BYTES = 16_000_000
_IDLE_POLL_MS = 500
# kafka-python discards a join that completes between two polls, so those polls are few and long.
_JOIN_POLL_MS = 3000


@dataclass(frozen=True)
class Batch:
    records: list[Any]
    tokens: int  # estimated from their size
    membership: Any  # the broker refuses the batch's commit if this is no longer current
    begun: float  # when its first record came, by the monotonic clock


class Intake:
    def __init__(self, settings: Settings, group: str, topic: str, record_tokens: int) -> None:
        self.wait = settings.batch_wait_ms / 1000
        self.record_tokens = record_tokens
        self.consumer = open_consumer(
            settings,
            group_id=group,
            max_poll_interval_ms=int(settings.poll_interval_seconds * 1000),
        )
        self.consumer.subscribe([topic])
        self.membership: Any = None
        self._probed = [TopicPartition(topic, 0)]
        self._patience, self._heard_at = settings.failover_seconds, time.monotonic()

    @property
    def joined(self) -> bool:
        return self.membership is not None

    @property
    def is_settled(self) -> bool:
        """No rebalance is known to be under way."""
        return self.joined and not must_rejoin(self.consumer)

    @property
    def lag(self) -> int:
        return lag_of(self.consumer) if self.joined else 0

    def take(self, budget: int) -> Batch | None:
        """Wait for a record, then briefly for more, up to about `budget` tokens. None if none has come."""
        if time.monotonic() - self._heard_at > self._patience / 2:
            # To `poll`, a broker that has gone is like one with nothing to give. This raises instead.
            self.consumer.end_offsets(self._probed, timeout_ms=self._patience * 1000)
            self._heard_at = time.monotonic()
        if not self.joined:
            self._join()
            return None
        records: list[Any] = []
        tokens = size = 0
        deadline = None
        while tokens < budget and size < _MOST_BATCH_BYTES:
            wait_ms = max(deadline - time.monotonic(), 0) * 1000 if deadline else _IDLE_POLL_MS
            polled = self.consumer.poll(wait_ms, max_records=max((budget - tokens) // self.record_tokens, 1))
            if self.consumer.group_metadata() != self.membership:
                self.membership = None
                return None
            if not polled:
                break
            self._heard_at = time.monotonic()
            deadline = deadline or self._heard_at + self.wait
            for each in polled.values():
                sizes = [len(record.value or b"") for record in each]
                records += each
                size += sum(sizes)
                tokens += sum([min(n // _BYTES_PER_TOKEN + 1, self.record_tokens) for n in sizes])
        return Batch(records, tokens, self.membership, deadline - self.wait) if deadline else None

    def close(self) -> None:
        self.consumer.close(timeout_ms=2000)

    def _join(self) -> None:
        """Once the group is stable, go back to its committed offsets: what was polled since is not ours."""
        if self.consumer.group_metadata().state != MemberState.STABLE:
            self.consumer.poll(_JOIN_POLL_MS, max_records=1)
        membership = self.consumer.group_metadata()
        if membership.state != MemberState.STABLE:
            return
        try:
            # This waits while another member's transaction still has offsets pending.
            starts = {
                each: self.consumer.committed(each, timeout_ms=2000) for each in self.consumer.assignment()
            }
        except errors.KafkaTimeoutError:
            self.consumer.poll(0, max_records=1)  # keeps the membership alive
            return
        for partition, offset in starts.items():
            if offset is None:
                self.consumer.seek_to_beginning(partition)
            else:
                self.consumer.seek(partition, offset)
        self.membership = membership
