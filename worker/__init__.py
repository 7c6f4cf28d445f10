"""Poll, batch, label, commit; and keep Redis in step."""

from feedlabel.worker.service import Worker

__all__ = ["Worker"]
