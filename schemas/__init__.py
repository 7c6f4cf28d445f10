"""What goes over Kafka and into Redis: the messages, and the names they are stored under."""

from feedlabel.schemas.messages import (
    KINDS,
    MAX_RECORD_BYTES,
    DeadLetter,
    Item,
    Kind,
    Origin,
    Result,
    Status,
    parse_json,
)
from feedlabel.schemas.names import ORIGIN_HEADER, REPLAY_HEADER, Names

__all__ = [
    "KINDS",
    "MAX_RECORD_BYTES",
    "ORIGIN_HEADER",
    "REPLAY_HEADER",
    "DeadLetter",
    "Item",
    "Kind",
    "Names",
    "Origin",
    "Result",
    "Status",
    "parse_json",
]
