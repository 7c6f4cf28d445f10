"""What a record turns into."""

from typing import Any, NamedTuple

from feedlabel.schemas import DeadLetter, Kind, Origin, Result

# Base64 makes it a third larger, and the dead letter must itself fit in a Kafka message.
_MOST_COPIED_BYTES = 740_000


class Forward(NamedTuple):
    """A post or deletion from a raw record, bound for an input topic."""

    kind: Kind
    id: str
    value: bytes | None


class Outcome(NamedTuple):
    origin: Origin
    message: Result | DeadLetter | Forward


def dead_letter(record: Any, reason: str) -> DeadLetter:
    whole = len(record.key or b"") + len(record.value or b"") <= _MOST_COPIED_BYTES
    return DeadLetter(
        reason=reason[:1000],
        topic=record.topic,
        partition=record.partition,
        offset=record.offset,
        key=record.key if whole else None,
        value=record.value if whole else None,
        whole=whole,
    )
