"""Poll, batch, label, commit; and keep Redis in step."""

from feedlabel.errors import needs_extra

with needs_extra("model"):
    from feedlabel.worker.service import Worker

__all__ = ["Worker"]
