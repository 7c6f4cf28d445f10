"""Items in, results out. `feedlabel classify` and the worker both label through this."""

import functools
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from feedlabel.errors import ModelError
from feedlabel.model import ngrams
from feedlabel.model.bundle import Bundle
from feedlabel.model.cache import Cache, through_cache
from feedlabel.model.calibration import Calibration
from feedlabel.model.device import Device
from feedlabel.model.language import foreign_language
from feedlabel.model.preprocessor import summary_key
from feedlabel.model.serving import engine_for
from feedlabel.model.stages import FULL_MODEL, Glance, Opening, Stage
from feedlabel.model.text import Document
from feedlabel.schemas import Item, Kind, Result
from feedlabel.settings import Precision, Settings

_PROBES = [
    Document("", "Heavy rain is expected across the north tonight."),
    Document("", "@user you won't BELIEVE what they found in the water!!! #truth"),
    Document("Council approves new bridge", "The vote was 7 to 2. Work starts in May, the mayor said."),
]


class Scored(BaseModel):
    """What a model makes of one document. With a `reason`, it made nothing of it."""

    scores: dict[str, float]
    coverage: float
    decided_by: str = FULL_MODEL
    reason: str | None = None

    @property
    def label(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)


class Overseer(Protocol):
    """Watches the cheap stages, and may rule some out."""

    @property
    def distrusted(self) -> Collection[str]: ...

    def review(self, documents: Sequence[Document], scored: Sequence[Scored]) -> None: ...


class Classifier:
    """A bundle on a device. It takes the bundle's network over. Threads may share one."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle, self.device = bundle, device
        self.model = f"{bundle.name}@{bundle.digest[:8]}"
        route, parts = bundle.preprocessor, bundle.parts
        probes = route.without_summariser().encode(_PROBES)
        self.engine, self.runs_on = engine_for(
            bundle.network, parts.get("ranges"), device, probes, route.recipe.max_tokens
        )
        self._beside = ngrams.Ngrams.of(parts["ngrams"]) if route.recipe.ngram_weight else None
        self._stages = [(stage, self._cheap_model(stage)) for stage in bundle.stages]

    @classmethod
    def load(cls, model: str | Path, device: str = "auto", precision: Precision = "auto") -> Self:
        """Open a starter (`tweets` or `news`) or a bundle's folder. Raises ModelError."""
        chosen = Device.choose(device, precision)
        return cls(Bundle.load(model, chosen.where), chosen)

    @property
    def models(self) -> list[torch.nn.Module]:
        """The network, and the summariser's if it has one."""
        summarising = getattr(self.bundle.preprocessor.summariser, "model", None)
        return [self.bundle.network, *([summarising] if summarising else [])]

    def classify(
        self,
        items: Sequence[Item],
        kind: Kind | None = None,
        cache: Cache | None = None,
        overseer: Overseer | None = None,
    ) -> list[Result]:
        """One result for each item, in order. Each distinct text is scored once."""
        route, space = self.bundle.preprocessor, f"scores:{self.bundle.digest[:32]}"
        documents = [route.document(item) for item in items]
        keys = [f"{space}:{document.hash}" for document in documents]
        distinct = dict(zip(keys, documents, strict=True))
        distrusted = overseer.distrusted if overseer else ()
        scored, fresh = through_cache(
            cache,
            distinct,
            lambda new: self._judge(new, cache, overseer),
            Scored,
            usable=(lambda found: found.decided_by not in distrusted) if distrusted else None,
        )
        if cache:
            uses = [(item.id, key) for item, key in zip(items, keys, strict=True)]
            if (summariser := route.summariser) and summariser.cache_name:
                uses += [(item_id, summary_key(summariser, distinct[key])) for item_id, key in uses]
            cache.credit(uses)
        results, now = [], datetime.now(UTC)
        for item, key in zip(items, keys, strict=True):
            results.append(self._result(item.id, kind or item.kind, scored[key], key not in fresh, now))
            fresh.discard(key)
        return results

    def check(self) -> None:
        """Score a full-length text. Raises ModelError if the model or its device cannot."""
        sentences = min(self.bundle.preprocessor.recipe.most_tokens, self.device.batch_tokens) // 8 + 1
        try:
            self.logits(
                [Document("A probe", " ".join(f"This is line {n} of a test." for n in range(sentences)))]
            )
        except Exception as error:
            raise ModelError(
                f"{self.model} fails on {self.runs_on}. {type(error).__name__}: {error}"
            ) from error

    def score(
        self, documents: Sequence[Document], cache: Cache | None = None, without: Collection[str] = ()
    ) -> list[Scored]:
        """Through each stage that is not in `without`, then the full model. The cache is for summaries."""
        labels, calibration = self.bundle.labels, self.bundle.calibration
        scored: dict[int, Scored] = {}
        waiting = list(range(len(documents)))

        def settle(index: int, row: list[float], coverage: float, stage: str) -> None:
            scores = dict(zip(labels, row, strict=True))
            scored[index] = Scored(scores=scores, coverage=round(coverage, 6), decided_by=stage)

        for stage, model in self._stages:
            if waiting and stage.name not in without:
                logits = model.logits([documents[index] for index in waiting])
                scores = Calibration(temperature=stage.temperature).scores(logits)
                sure = (scores.max(1) >= stage.threshold) & calibration.sure(scores, labels)
                for index, row in zip(np.array(waiting)[sure].tolist(), scores[sure].tolist(), strict=True):
                    settle(index, row, ngrams.coverage(documents[index]), stage.name)
                waiting = np.array(waiting)[~sure].tolist()
        if waiting:
            logits, coverages = self.logits([documents[index] for index in waiting], cache)
            for index, row, read in zip(waiting, calibration.scores(logits).tolist(), coverages, strict=True):
                settle(index, row, read, FULL_MODEL)
        return [scored[index] for index in range(len(documents))]

    def logits(
        self, documents: Sequence[Document], cache: Cache | None = None
    ) -> tuple[NDArray[Any], list[float]]:
        """The full model's, before calibration, and the share of each document that it read."""
        encoded = self.bundle.preprocessor.encode(documents, cache)
        logits = self.engine(encoded).numpy()
        if self._beside:
            logits = logits + self.bundle.preprocessor.recipe.ngram_weight * self._beside.logits(documents)
        if not np.isfinite(logits).all():
            raise ModelError(f"The model {self.model} gives scores that are not numbers, on {self.runs_on}.")
        return logits, [each.coverage for each in encoded]

    def glance(self, student: ngrams.Ngrams) -> Glance:
        return Glance(self.bundle.preprocessor, self.engine, [student, *filter(None, [self._beside])])

    def _cheap_model(self, stage: Stage) -> ngrams.Ngrams | Opening:
        student = ngrams.Ngrams.of(self.bundle.parts["stage-ngrams"])
        if stage.name == "ngrams":
            return student
        return Opening.of(self.glance(student), self.bundle.parts["stage-opening"])

    def _judge(
        self, documents: list[Document], cache: Cache | None, overseer: Overseer | None
    ) -> list[Scored]:
        reasons = [self.unsupported_because(document) for document in documents]
        readable = [document for document, reason in zip(documents, reasons, strict=True) if not reason]
        distrusted = set(overseer.distrusted if overseer else ())
        scored = self.score(readable, cache, distrusted)
        if overseer:
            overseer.review(readable, scored)
            if set(overseer.distrusted) - distrusted:  # this very batch showed a stage to be wrong
                scored = self.score(readable, cache, overseer.distrusted)
        answers = iter(scored)
        return [
            Scored(scores={}, coverage=0, reason=reason) if reason else next(answers) for reason in reasons
        ]

    def _result(self, item_id: str, kind: Kind, scored: Scored, cached: bool, now: datetime) -> Result:
        if scored.reason:
            return Result(id=item_id, kind=kind, status="unsupported", reason=scored.reason, model=self.model)
        label = scored.label
        sure = scored.scores[label] >= self.bundle.calibration.thresholds.get(label, 0)
        return Result(
            id=item_id,
            kind=kind,
            status="labelled" if sure else "uncertain",
            label=label if sure else None,
            scores=scored.scores,
            model=self.model,
            decided_by=scored.decided_by,
            cached=cached,
            coverage=scored.coverage,
            labelled_at=now,
        )

    def unsupported_because(self, document: Document) -> str | None:
        known = self.bundle.preprocessor.recipe.languages
        if document.is_empty:
            return "no text"
        if known and (language := foreign_language(document, known)):
            return f"the language seems to be {language}, and the model knows {', '.join(known)}"
        return None


def classifiers_for(settings: Settings) -> Callable[[Kind], Classifier]:
    """Loads a kind's classifier when it is first asked for. One bundle named for both is loaded once."""
    load = functools.cache(lambda name: Classifier.load(name, settings.device, settings.precision))
    return lambda kind: load(settings.model_for(kind))
