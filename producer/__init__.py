"""Files to items, and items to Kafka."""

from feedlabel.producer.reader import read
from feedlabel.producer.rows import BadRow, ReadOptions, Row
from feedlabel.producer.sender import Delivery, Producer

__all__ = ["BadRow", "Delivery", "Producer", "ReadOptions", "Row", "read"]
