"""`feedlabel train accelerate`: a bundle with cheap stages in front, within a budget of accuracy."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from feedlabel.errors import InputError
from feedlabel.model.bundle import (
    Bundle,
    Parts,
    Staging,
    amend_bundle,
    copy_bundle,
    find_bundle,
    model_name,
    write_card,
)
from feedlabel.model.classifier import Classifier
from feedlabel.model.device import Device
from feedlabel.model.ngrams import Ngrams
from feedlabel.model.stages import OPENING_TOKENS, Opening, StageName
from feedlabel.model.text import Document
from feedlabel.producer.examples import Example, respell
from feedlabel.terminal import note, step
from feedlabel.training.calibrating import Integers
from feedlabel.training.dataset import marks_of
from feedlabel.training.duplicates import duplicate_groups
from feedlabel.training.evaluation import logits_of
from feedlabel.training.linear import Floats, fit_ngrams, fit_probe
from feedlabel.training.thresholds import LEAST_GAIN, Choice, Trial, choose

_OTHER_BUDGETS = (0.1, 0.3, 1.0, 3.0, 10.0)
_TUNING_SHARE, _LEAST_TUNING, _MOST_TUNING = 0.25, 1000, 10_000
_MIXING_SHARE, _MOST_MIXING = 0.2, 2000
_LEAST_MEAN_TOKENS = 3 * OPENING_TOKENS  # of shorter texts, the opening is no saving
_AT_ONCE = 256


class Acceleration(BaseModel):
    model: str
    source: str
    trained_on: int
    tuned_on: int
    labelled: bool
    chosen: Choice
    others: list[Choice]


def accelerate(
    model: str | Path,
    examples: Sequence[Example],
    out: str | Path,
    *,
    budget: float = 0.3,
    device: Device | None = None,
) -> Acceleration:
    """`budget` is in points. Unlabelled examples have the label "", and then each disagreement costs."""
    device, source, out = device or Device.choose(), find_bundle(model), Path(out).resolve()
    with Staging(out) as folder:
        with step(f"Loading {model}"):
            teacher = Classifier(bundle := Bundle.load(source, device.where), device)
        documents, truth = _distinct(teacher, examples)
        tuning = _tuning_part(bundle, documents, budget)
        started = time.perf_counter()
        scores = bundle.calibration.scores(logits_of(teacher, documents))
        full_seconds = (time.perf_counter() - started) / len(documents)
        learnt, tuned = _part(documents, ~tuning), _part(documents, tuning)
        models, parts = _fit_stages(teacher, learnt, scores[~tuning])
        trials, truth = [], None if truth is None else truth[tuning]
        for name, cheap in models.items():
            with step(f"Trying the {name} stage"):
                started, logits = time.perf_counter(), _in_chunks(cheap.logits, tuned)
            cost = (time.perf_counter() - started) / len(tuned) / full_seconds
            trials.append(Trial(name, logits, scores[tuning], truth, bundle, cost))

        chosen = choose(trials, budget)
        if chosen.speed_up < LEAST_GAIN:
            raise InputError(
                f"No cheap stage pays within {budget:g} points. Give more text, or raise --budget: "
                + "; ".join(f"{each:g} gives {choose(trials, each).speed_up:g} times" for each in (1, 3, 10))
                + "."
            )
        card = copy_bundle(source, folder)
        amend_bundle(folder, parts, name=out.name, stages=chosen.stages)
        report = Acceleration(
            model=model_name(folder),
            source=teacher.model,
            trained_on=len(learnt),
            tuned_on=len(tuned),
            labelled=truth is not None,
            chosen=chosen,
            others=[choose(trials, each) for each in _OTHER_BUDGETS if budget != each >= 100 / len(tuned)],
        )
        write_card(folder, card | {"model": report.model, "acceleration": report.model_dump(mode="json")})
    return report


def _fit_stages(
    teacher: Classifier, documents: list[Document], scores: Floats
) -> tuple[dict[StageName, Ngrams | Opening], Parts]:
    """Each stage as a bundle will give it back, and the tensors to store."""
    with step("Fitting the ngrams stage"):
        parts = {"stage-ngrams": fit_ngrams(documents, scores).tensors()}
    student = Ngrams.of(parts["stage-ngrams"])
    count = min(math.ceil(len(documents) * _MIXING_SHARE), _MOST_MIXING)
    mixing = np.random.default_rng(0).permutation(len(documents)) < count
    sample = _part(documents, mixing)
    encoded = teacher.bundle.preprocessor.without_summariser().encode(sample)
    if np.mean([each.tokens for each in encoded]) < _LEAST_MEAN_TOKENS:
        return {"ngrams": student}, parts
    with step("Fitting the opening stage"):
        # The student would look too good on its own texts, so one that has not seen these stands in.
        stand_in = fit_ngrams(_part(documents, ~mixing), scores[~mixing])
        weights, bias = fit_probe(_in_chunks(teacher.glance(stand_in), sample), scores[mixing])
    parts["stage-opening"] = {"weights": torch.tensor(weights), "bias": torch.tensor(bias)}
    return {"ngrams": student, "opening": Opening.of(teacher.glance(student), parts["stage-opening"])}, parts


def _part(documents: list[Document], chosen: NDArray[np.bool_]) -> list[Document]:
    return list(compress(documents, chosen))


def _in_chunks(compute: Callable[[list[Document]], Floats], documents: list[Document]) -> Floats:
    return np.concatenate([compute(documents[n : n + _AT_ONCE]) for n in range(0, len(documents), _AT_ONCE)])


def _distinct(teacher: Classifier, examples: Sequence[Example]) -> tuple[list[Document], Integers | None]:
    """The texts that the model would label, once each, and their labels if every one has one of its own."""
    labels, route = teacher.bundle.labels, teacher.bundle.preprocessor
    given = {route.document(each.item): each.label for each in respell(examples, labels)}
    kept = {document: label for document, label in given.items() if not teacher.unsupported_because(document)}
    if strange := [label for label in kept.values() if label not in labels]:
        if any(kept.values()):
            note(f"Ignoring the labels: {len(strange):,} texts have none of {', '.join(labels)}.", "yellow")
        return list(kept), None
    return list(kept), np.array([labels.index(label) for label in kept.values()])


def _tuning_part(bundle: Bundle, documents: list[Document], budget: float) -> NDArray[np.bool_]:
    """Whole groups of near-duplicates, of which the full model was trained on none."""
    groups = duplicate_groups([each.body or each.title for each in documents])
    seen = np.isin(marks_of(documents)["hashes"], bundle.parts.get("seen", {}).get("hashes", []))
    fresh = np.random.default_rng(0).permutation(np.setdiff1d(groups, groups[seen]))
    least = math.ceil(100 / budget)
    wanted = max(
        min(len(documents) * _TUNING_SHARE, _MOST_TUNING), min(_LEAST_TUNING, len(documents) / 2), least
    )
    sizes = np.bincount(groups)[fresh]
    tuning = np.isin(groups, fresh[sizes.cumsum() - sizes < wanted])
    if tuning.sum() < least or (~tuning).sum() < least:
        raise InputError(
            f"A budget of {budget:g} points needs {2 * least:,} distinct texts, {least:,} of them new to the "
            f"model. There are {len(documents):,}, and {sizes.sum():,} are new. Add text, which needs no "
            "labels, or raise --budget."
        )
    return tuning
