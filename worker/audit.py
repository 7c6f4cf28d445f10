"""A cheap stage can be confidently wrong when the feed changes, so a sample of its work is done again."""

import logging
import random
import time
from collections import deque
from collections.abc import Sequence

from scipy.special import bdtrc

from feedlabel.model import Classifier
from feedlabel.model.cache import Cache
from feedlabel.model.classifier import Scored
from feedlabel.model.stages import Stage
from feedlabel.model.text import Document
from feedlabel.worker.metrics import LaneMetrics

log = logging.getLogger(__name__)

_SHARE = 0.01
_SHARE_IN_DOUBT, _DOUBT_LASTS = 0.1, 20  # for so many checks after a disagreement
_SPANS = (50, 1000)  # of the latest checks: a short one shows a collapse soon, and a long one a slide
_CHANCE = 1e-5  # that a stage at its bound would look this bad
_CHECK_EVERY_SECONDS = 5  # at least, however slow the feed
_ASK_EVERY_SECONDS = 1  # for other workers' verdicts


class Audit:
    """For one lane's thread. A stage stays off until the worker ends, and other workers hear of it."""

    def __init__(self, classifier: Classifier, cache: Cache, metrics: LaneMetrics) -> None:
        self.classifier, self.cache, self.metrics = classifier, cache, metrics
        self._stages: dict[str, Stage] = {stage.name: stage for stage in classifier.bundle.stages}
        self._misses = {name: deque[bool](maxlen=max(_SPANS)) for name in self._stages}
        self._keys = {f"distrusted:{classifier.bundle.digest[:32]}:{name}": name for name in self._stages}
        self._off: set[str] = set()
        self._chance = random.Random()
        self._asked_at = float("-inf")
        self._checked_at = dict.fromkeys(self._stages, self._asked_at)
        for name in self._stages:
            metrics.stage_in_use(name, True)

    @property
    def distrusted(self) -> frozenset[str]:
        if self._stages and time.monotonic() - self._asked_at > _ASK_EVERY_SECONDS:
            self._asked_at = time.monotonic()
            for name in {self._keys[key] for key in self.cache.get(list(self._keys))} - self._off:
                self._turn_off(name, "another worker's audit found it wrong")
        return frozenset(self._off)

    def review(self, documents: Sequence[Document], scored: Sequence[Scored]) -> None:
        for name, stage in self._stages.items():
            settled = [pair for pair in zip(documents, scored, strict=True) if pair[1].decided_by == name]
            in_doubt = any(list(self._misses[name])[-_DOUBT_LASTS:])
            count = int(len(settled) * (_SHARE_IN_DOUBT if in_doubt else _SHARE) + self._chance.random())
            if settled and (count or time.monotonic() - self._checked_at[name] > _CHECK_EVERY_SECONDS):
                self._check(stage, self._chance.sample(settled, max(count, 1)))

    def _check(self, stage: Stage, sample: list[tuple[Document, Scored]]) -> None:
        self._checked_at[stage.name] = time.monotonic()
        full = self.classifier.score([document for document, _ in sample], self.cache, without=self._stages)
        missed = [cheap.label != each.label for (_, cheap), each in zip(sample, full, strict=True)]
        misses = self._misses[stage.name]
        misses.extend(missed)
        self.metrics.audited(stage.name, missed, 1 - sum(misses) / len(misses))
        for recent in (list(misses)[-span:] for span in _SPANS):
            if any(recent) and bdtrc(sum(recent) - 1, len(recent), 1 - stage.bound) < _CHANCE:
                # The mark lasts as long as the scores that the stage put in the cache.
                self.cache.put({key: b"1" for key, name in self._keys.items() if name == stage.name})
                self._turn_off(stage.name, f"it differed on {sum(recent)} of {len(recent)} audited items")
                return

    def _turn_off(self, name: str, cause: str) -> None:
        self._off.add(name)
        self.metrics.stage_in_use(name, False)
        log.warning("No longer using the %s stage of %s: %s.", name, self.classifier.model, cause)
