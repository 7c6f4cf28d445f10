"""Results, dead letters and offsets, committed together or not at all."""

from collections.abc import Sequence

from kafka import OffsetAndMetadata, TopicPartition

from feedlabel.connections import open_producer
from feedlabel.schemas import ORIGIN_HEADER, Result
from feedlabel.settings import Settings
from feedlabel.worker.intake import Batch
from feedlabel.worker.outcomes import Forward, Outcome


class Committer:
    """Of no use after a failure: kafka-python would leak the aborted offsets into its next transaction."""

    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self.names = settings.names
        # A killed worker's open transaction holds up every consumer for this long. The model runs outside it.
        self.seconds = settings.failover_seconds
        self.producer = open_producer(
            settings,
            transactional_id=transactional_id,
            transaction_timeout_ms=int(self.seconds * 1000),
            delivery_timeout_ms=int(self.seconds * 1000) + 120_000,  # no send expires while it could commit
            linger_ms=1000,  # `confirm` sends at once; until then, the sender's thread leaves us the GIL
        )
        try:
            # Also settles whatever the last producer with this id left open.
            self.producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def commit(self, outcomes: Sequence[Outcome], batch: Batch) -> None:
        """Raises KafkaError, after which only the group's committed offsets tell whether it took effect."""
        self.producer.begin_transaction()
        self.producer.confirm([self._send(outcome) for outcome in outcomes], self.seconds)
        offsets = {
            TopicPartition(record.topic, record.partition): OffsetAndMetadata(record.offset + 1)
            for record in batch.records
        }
        self.producer.add_offsets(offsets, batch.membership, self.seconds)
        self.producer.commit(self.seconds)

    def close(self) -> None:
        self.producer.abandon()

    def _send(self, outcome: Outcome) -> object:
        message, origin = outcome.message, str(outcome.origin).encode()
        if isinstance(message, Forward):
            topic, key, value = self.names.input_topic(message.kind), message.id.encode(), message.value
        elif isinstance(message, Result):
            topic = self.names.labels_topic
            key = message.id.encode()
            value = message.model_dump_json().encode()
        else:
            topic, key, value = self.names.dead_topic, origin, message.model_dump_json().encode()
        return self.producer.send(topic, value, key, [(ORIGIN_HEADER, origin)])
