"""Results, dead letters and offsets, committed together or not at all."""

from collections.abc import Sequence

from kafka import OffsetAndMetadata, TopicPartition

from feedlabel.connections import CheckedProducer
from feedlabel.schemas import ORIGIN_HEADER, Result
from feedlabel.settings import Settings
from feedlabel.worker.intake import Batch
from feedlabel.worker.labeller import Outcome

# A killed worker's open transaction holds up every consumer for this long. The model runs outside it.
_TRANSACTION_SECONDS = 10


class Committer:
    """Of no use after a failure: kafka-python would leak the aborted offsets into its next transaction."""

    def __init__(self, settings: Settings, transactional_id: str) -> None:
        self.names = settings.names
        self.producer = CheckedProducer(
            settings,
            transactional_id=transactional_id,
            transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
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
        self.producer.confirm([self._send(outcome) for outcome in outcomes], _TRANSACTION_SECONDS)
        offsets = {
            TopicPartition(record.topic, record.partition): OffsetAndMetadata(record.offset + 1)
            for record in batch.records
        }
        self.producer.commit_with(offsets, batch.membership, _TRANSACTION_SECONDS)

    def close(self) -> None:
        self.producer.abandon()

    def _send(self, outcome: Outcome) -> object:
        message, origin = outcome.message, str(outcome.origin).encode()
        if isinstance(message, Result):
            topic, key = self.names.labels_topic, message.id.encode()
        else:
            topic, key = self.names.dead_topic, origin
        return self.producer.send(topic, message.model_dump_json().encode(), key, [(ORIGIN_HEADER, origin)])
