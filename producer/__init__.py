"""Files and feeds to items, and items to Kafka."""

from feedlabel.producer.reader import in_chunks, read, read_record
from feedlabel.producer.rows import BadRow, Deletion, Entry, PassedOver, ReadOptions, Row
from feedlabel.producer.sender import Delivery, Producer

__all__ = [
    "BadRow",
    "Deletion",
    "Delivery",
    "Entry",
    "PassedOver",
    "Producer",
    "ReadOptions",
    "Row",
    "in_chunks",
    "read",
    "read_record",
]
