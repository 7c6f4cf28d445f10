"""Items onto Kafka, each one acknowledged."""

import time
from dataclasses import dataclass
from typing import Any, Self

from kafka.errors import KafkaError

from feedlabel.connections import kafka_errors, open_producer
from feedlabel.errors import ServerError
from feedlabel.producer.rows import Deletion, Row
from feedlabel.schemas import KINDS, REPLAY_HEADER, Item, Kind, Origin
from feedlabel.settings import Settings
from feedlabel.topics import require_topics

_DELIVERY_SECONDS = 25
_FLUSH_EVERY_SECONDS = 1
# kafka-python puts no bound on what it queues.
_MOST_UNCONFIRMED_RECORDS = 10_000
_MOST_UNCONFIRMED_BYTES = 16_000_000


@dataclass(frozen=True, slots=True)
class Delivery:
    _send: Any

    @property
    def origin(self) -> Origin:
        """Where the record landed, which its result names in a header. Known once `flush` has returned."""
        landed = self._send.get(0)
        return Origin(landed.topic, landed.partition, landed.offset)


class Producer:
    """Use it in a `with` block, from one thread. The block ends only once Kafka has acknowledged all.

    Every method may raise ServerError, and after one has, the producer is of no further use.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings = settings or Settings.load()
        self._topics = {kind: settings.names.input_topic(kind) for kind in KINDS}
        require_topics(settings, settings.names.input_topics)
        with kafka_errors(settings):
            self._kafka = open_producer(
                settings, linger_ms=20, compression_type="lz4", delivery_timeout_ms=_DELIVERY_SECONDS * 1000
            )
        self._unconfirmed: list[Any] = []
        self._unconfirmed_bytes = 0
        self._flushed_at = time.monotonic()
        self._failed = False
        self.acknowledged = 0

    def send(self, item: Item, kind: Kind | None = None) -> Delivery:
        """Queue an item, blocking while the queue is full. Raises InputError if the item is too large."""
        return self._send(self._topics[kind or item.kind], item.id.encode(), item.to_bytes())

    def delete(self, item_id: str, kind: Kind | None = None) -> list[Delivery]:
        """Queue a deletion. Without a kind it goes to both topics."""
        checked = Item.from_fields({"id": item_id, "text": ""}).id
        return [
            self._send(self._topics[each], checked.encode(), None) for each in ([kind] if kind else KINDS)
        ]

    def send_entry(self, entry: Row | Deletion, kind: Kind | None = None) -> Delivery:
        """Queue what the reader gave."""
        if isinstance(entry, Row):
            return self.send(entry.item, kind or entry.kind)
        return self.delete(entry.id, kind or entry.kind)[0]

    def resend(self, origin: Origin, key: bytes | None, value: bytes | None) -> Delivery:
        """Queue a dead letter's record again, on the partition that it came from."""
        headers = [(REPLAY_HEADER, str(origin).encode())]
        return self._send(origin.topic, key, value, headers=headers, partition=origin.partition)

    def flush(self) -> None:
        """Block until everything queued is acknowledged."""
        try:
            self._kafka.confirm(self._unconfirmed, _DELIVERY_SECONDS)
        except KafkaError as error:
            raise self._failure(error) from error
        self.acknowledged += len(self._unconfirmed)
        self._unconfirmed, self._unconfirmed_bytes, self._flushed_at = [], 0, time.monotonic()

    def close(self) -> None:
        try:
            if not self._failed:
                self.flush()
        finally:
            self._kafka.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, topic: str, key: bytes | None, value: bytes | None, **options: Any) -> Delivery:
        # A slow stream never fills the queue, so its failures are looked for here.
        if self._unconfirmed and time.monotonic() - self._flushed_at > _FLUSH_EVERY_SECONDS:
            self.flush()
        try:
            send = self._kafka.send(topic, value, key, **options)
        except KafkaError as error:
            raise self._failure(error) from error
        self._unconfirmed.append(send)
        self._unconfirmed_bytes += len(value or b"")
        if (
            len(self._unconfirmed) >= _MOST_UNCONFIRMED_RECORDS
            or self._unconfirmed_bytes >= _MOST_UNCONFIRMED_BYTES
        ):
            self.flush()
        return Delivery(send)

    def _failure(self, error: KafkaError) -> ServerError:
        self._failed = True
        return ServerError(
            f"Kafka at {self.settings.kafka} did not acknowledge everything ({error}). "
            f"The first {self.acknowledged:,} records are safe; send the rest again."
        )
