"""Real Kafka and Redis on loopback, with no Docker and no root."""

from feedlabel.errors import needs_extra

with needs_extra("local"):
    from feedlabel.local.stack import Stack, default_folder

__all__ = ["Stack", "default_folder"]
