"""Items in, results out. `feedlabel classify` and the worker both label through this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel

from feedlabel.errors import ModelError
from feedlabel.model.batch import Batch, within_budget
from feedlabel.model.bundle import Bundle
from feedlabel.model.cache import Cache, through_cache
from feedlabel.model.device import Device
from feedlabel.model.language import foreign_language
from feedlabel.model.preprocessor import Encoded, summary_key
from feedlabel.model.text import Document
from feedlabel.schemas import KINDS, Item, Kind, Result
from feedlabel.settings import Precision, Settings


class Scored(BaseModel):
    """What a model makes of one document."""

    scores: dict[str, float]
    coverage: float

    @property
    def label(self) -> str:
        return max(self.scores, key=self.scores.__getitem__)


class Classifier:
    """A bundle on a device. Threads may share one."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        self.bundle, self.device = bundle, device
        self.model = f"{bundle.name}@{bundle.digest[:8]}"
        bundle.network.to(device.where)
        # Parameters only: rotary models keep frequencies in buffers, which must stay in float32.
        for parameter in bundle.network.base.parameters():
            parameter.data = parameter.data.to(device.dtype, copy=True)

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
        self, items: Sequence[Item], kind: Kind | None = None, cache: Cache | None = None
    ) -> list[Result]:
        """One result for each item, in order. Each distinct text is scored once."""
        documents = [self.bundle.preprocessor.document(item) for item in items]
        reasons = [self._unsupported_because(document) for document in documents]
        space = f"scores:{self.bundle.digest[:32]}"
        keys = [
            None if reason else f"{space}:{each.hash}"
            for each, reason in zip(documents, reasons, strict=True)
        ]
        distinct = {key: document for key, document in zip(keys, documents, strict=True) if key}
        scored, fresh = through_cache(cache, distinct, lambda new: self.score(new, cache=cache), Scored)
        if cache:
            uses = [(item.id, key) for item, key in zip(items, keys, strict=True) if key]
            if (summariser := self.bundle.preprocessor.summariser) and summariser.cache_name:
                uses += [(item_id, summary_key(summariser, distinct[key])) for item_id, key in uses]
            cache.credit(uses)
        results = []
        for item, key, reason in zip(items, keys, reasons, strict=True):
            if key:
                results.append(self._result(item, kind, scored[key], cached=key not in fresh))
                fresh.discard(key)
            else:
                results.append(
                    Result(
                        id=item.id,
                        kind=kind or item.kind,
                        status="unsupported",
                        reason=reason,
                        model=self.model,
                    )
                )
        return results

    def check(self) -> None:
        """Score a full-length text. Raises ModelError if the model or its device cannot."""
        sentences = min(self.bundle.preprocessor.recipe.most_tokens, self.device.batch_tokens) // 8 + 1
        try:
            self.score(
                [Document("A probe", " ".join(f"This is line {n} of a test." for n in range(sentences)))]
            )
        except Exception as error:
            raise ModelError(
                f"{self.model} fails on {self.device}. {type(error).__name__}: {error}"
            ) from error

    def score(self, documents: Sequence[Document], cache: Cache | None = None) -> list[Scored]:
        """The cache is for summaries."""
        encoded = self.bundle.preprocessor.encode(documents, cache)
        probabilities = torch.empty(len(encoded), len(self.bundle.labels), dtype=torch.float64)
        for group in within_budget(encoded, self.device.batch_tokens):
            probabilities[group] = self._forward([encoded[index] for index in group])
        if not probabilities.isfinite().all():
            raise ModelError(f"The model {self.model} gives scores that are not numbers, on {self.device}.")
        return [
            Scored(scores=dict(zip(self.bundle.labels, row, strict=True)), coverage=round(each.coverage, 6))
            for row, each in zip(probabilities.round(decimals=6).tolist(), encoded, strict=True)
        ]

    @torch.no_grad()
    def _forward(self, encoded: list[Encoded]) -> torch.Tensor:
        logits: torch.Tensor = self.bundle.network(Batch.pack(encoded, self.device.where))
        return logits.cpu().double().softmax(-1)

    def _result(self, item: Item, kind: Kind | None, scored: Scored, cached: bool) -> Result:
        return Result(
            id=item.id,
            kind=kind or item.kind,
            status="labelled",
            label=scored.label,
            scores=scored.scores,
            model=self.model,
            decided_by="transformer",
            cached=cached,
            coverage=scored.coverage,
        )

    def _unsupported_because(self, document: Document) -> str | None:
        known = self.bundle.preprocessor.recipe.languages
        if document.is_empty:
            return "no text"
        if known and (language := foreign_language(document, known)):
            return f"the language seems to be {language}, and the model knows {', '.join(known)}"
        return None


def load_classifiers(settings: Settings, kinds: Sequence[Kind] = KINDS) -> dict[Kind, Classifier]:
    """The classifier for each kind. One bundle named for both is loaded once."""
    names = dict.fromkeys(settings.model_for(kind) for kind in kinds)
    loaded = {name: Classifier.load(name, settings.device, settings.precision) for name in names}
    return {kind: loaded[settings.model_for(kind)] for kind in kinds}
