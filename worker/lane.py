"""One topic's loop: take a batch and process it, while the batch before it is committed."""

import logging
import math
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Protocol

from feedlabel.settings import Settings
from feedlabel.worker.intake import Batch, Intake
from feedlabel.worker.metrics import LaneMetrics
from feedlabel.worker.outcomes import Outcome
from feedlabel.worker.recovery import keep_trying
from feedlabel.worker.transaction import Committer

log = logging.getLogger(__name__)

# Longer batches delay results and rebalances; shorter ones spend their time committing.
_BATCH_SECONDS = 1.0


class Processor(Protocol):
    batch_tokens: int  # a first batch's budget
    record_tokens: int  # the most that one record can cost

    def warm_up(self) -> None: ...

    def process(self, records: Sequence[Any]) -> list[Outcome]:
        """Raises only if the worker must stop. A bad record's outcome is a dead letter."""

    def committed(self, but: Sequence[Outcome]) -> None:
        """Every other outcome so far has been committed."""


class Lane:
    def __init__(
        self, name: str, topic: str, processor: Processor, settings: Settings, metrics: LaneMetrics
    ) -> None:
        self.name, self.topic, self.processor, self.settings = name, topic, processor, settings
        self.metrics = metrics
        self.group = settings.names.worker_group(name)
        # Unique, so that workers with the same settings never fence each other. The group fences stale ones.
        self.transactional_id = f"{self.group}.{uuid.uuid4().hex}"
        self.budget = processor.batch_tokens
        self.ready = threading.Event()
        self._progressed_at = math.inf  # there is no work while the worker waits for its topics

    @property
    def is_stalled(self) -> bool:
        """It has neither committed, nor found that there was nothing to do, for too long."""
        return time.monotonic() - self._progressed_at > self.settings.stall_seconds

    def run(self, stopping: threading.Event) -> None:
        self._progressed_at = time.monotonic()
        self.processor.warm_up()
        keep_trying(lambda: self._serve(stopping), self.settings, stopping, self._failed)

    def _serve(self, stopping: threading.Event) -> None:
        """Any Kafka error ends this, and it starts again with new clients, from the committed offsets."""
        with (
            closing(Committer(self.settings, self.transactional_id)) as committer,
            closing(Intake(self.settings, self.group, self.topic, self.processor.record_tokens)) as intake,
            ThreadPoolExecutor(1, f"{self.name}-commit") as background,
        ):
            committing: Future[None] | None = None

            def finish_commit(later: Sequence[Outcome] = ()) -> None:
                nonlocal committing
                if committing:
                    committing.result()
                    self.processor.committed(later)
                committing = None

            while not stopping.is_set():
                if not intake.is_settled:  # rejoining first would have the commit refused
                    finish_commit()
                batch = intake.take(self.budget)
                self.metrics.waiting(intake.lag, batch)
                if intake.joined and not self.ready.is_set():
                    log.info("Reading %s.", self.topic)
                    self.ready.set()
                if not batch:
                    finish_commit()
                    if intake.joined and not intake.lag:
                        self._progressed_at = time.monotonic()
                    continue
                started = time.monotonic()
                outcomes = self.processor.process(batch.records)
                processed = time.monotonic()
                finish_commit(outcomes)
                committing = background.submit(self._commit, committer, batch, outcomes, started, processed)
                self._fit_budget(batch.tokens, processed - started)
            finish_commit()

    def _commit(
        self, committer: Committer, batch: Batch, outcomes: list[Outcome], started: float, processed: float
    ) -> None:
        committer.commit(outcomes, batch)
        self._progressed_at = time.monotonic()
        self.metrics.committed(batch, outcomes, self.budget, started, processed)

    def _failed(self) -> None:
        self.ready.clear()
        self.metrics.failures.inc()
        self.budget = max(self.budget // 2, 1)  # in case the batch was too slow or too large to commit

    def _fit_budget(self, tokens: int, seconds: float) -> None:
        """Aim the next batch at `_BATCH_SECONDS`, whatever the model and the device."""
        fitting = int(tokens * _BATCH_SECONDS / max(seconds, 1e-6))
        if seconds > _BATCH_SECONDS:
            self.budget = max(fitting, 1)
        elif tokens >= self.budget:
            self.budget = min(fitting, 2 * self.budget, 32 * self.processor.batch_tokens)
