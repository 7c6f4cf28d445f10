"""One topic's loop: take a batch, label it, commit it."""

import logging
import threading
import time
import uuid
from contextlib import closing

from feedlabel.schemas import Kind
from feedlabel.settings import Settings
from feedlabel.worker.intake import Intake
from feedlabel.worker.labeller import Labeller
from feedlabel.worker.recovery import keep_trying
from feedlabel.worker.transaction import Committer

log = logging.getLogger(__name__)

# Longer batches delay results and rebalances; shorter ones spend their time committing.
_BATCH_SECONDS = 1.0


class Lane:
    def __init__(self, settings: Settings, kind: Kind, labeller: Labeller, stopping: threading.Event) -> None:
        self.settings, self.kind, self.labeller, self.stopping = settings, kind, labeller, stopping
        # Unique, so that workers with the same settings never fence each other. The group fences stale ones.
        self.transactional_id = f"{settings.names.worker_group(kind)}.{uuid.uuid4().hex}"
        self.budget = labeller.classifier.device.batch_tokens
        self.most_tokens = 32 * self.budget
        self.ready = threading.Event()

    def run(self) -> None:
        self.labeller.warm_up()
        keep_trying(self._serve, self.settings, self.stopping)

    def _serve(self) -> None:
        """Any Kafka error ends this, and it starts again with new clients, from the committed offsets."""
        recipe = self.labeller.classifier.bundle.preprocessor.recipe
        with (
            closing(Committer(self.settings, self.transactional_id)) as committer,
            closing(Intake(self.settings, self.kind, recipe.most_tokens)) as intake,
        ):
            while not self.stopping.is_set():
                batch = intake.take(self.budget)
                if intake.joined and not self.ready.is_set():
                    log.info("Labelling %ss with %s.", self.kind, self.labeller.classifier.model)
                    self.ready.set()
                if batch:
                    started = time.monotonic()
                    outcomes = self.labeller.label(batch.records)
                    self._fit_budget(batch.tokens, time.monotonic() - started)
                    committer.commit(outcomes, batch)
                    self.labeller.forget()

    def _fit_budget(self, tokens: int, seconds: float) -> None:
        """Aim the next batch at `_BATCH_SECONDS`, whatever the model and the device."""
        fitting = int(tokens * _BATCH_SECONDS / max(seconds, 1e-6))
        if seconds > _BATCH_SECONDS:
            self.budget = max(fitting, 1)
        elif tokens >= self.budget:
            self.budget = min(fitting, 2 * self.budget, self.most_tokens)
