"""`feedlabel train accelerate`: a bundle with a cheap stage in front, within a budget of accuracy."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from feedlabel.errors import InputError
from feedlabel.model.bundle import (
    Bundle,
    Staging,
    amend_bundle,
    copy_bundle,
    find_bundle,
    model_name,
    write_card,
)
from feedlabel.model.calibration import Calibration
from feedlabel.model.classifier import Classifier
from feedlabel.model.device import Device
from feedlabel.model.ngrams import Ngrams
from feedlabel.model.stages import Stage
from feedlabel.model.text import Document
from feedlabel.producer.examples import Example, respell
from feedlabel.terminal import note, step
from feedlabel.training.calibrating import Integers, fit_temperature
from feedlabel.training.dataset import marks_of
from feedlabel.training.duplicates import duplicate_groups
from feedlabel.training.evaluation import logits_of
from feedlabel.training.linear import Floats, fit_ngrams

_OTHER_BUDGETS = (0.1, 0.3, 1.0, 3.0, 10.0)
_TUNING_SHARE, _LEAST_TUNING, _MOST_TUNING = 0.25, 1000, 10_000
_LEAST_GAIN = 1.1
_LEAST_PRICE = 0.25
_TIGHTEST_BOUND = 0.98


class Choice(BaseModel):
    """What one budget buys, on the texts that no stage was trained on."""

    budget: float
    threshold: float | None  # None if no threshold keeps within it
    settled: float = 0
    agreement: float = 1  # with the full model, over all texts
    points_lost: float = 0  # estimated: of accuracy or, without labels, of agreement
    speed_up: float = 1  # of the models alone, estimated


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
        with step("Fitting the n-gram stage"):
            learnt = [documents[index] for index in np.flatnonzero(~tuning)]
            tensors = fit_ngrams(learnt, scores[~tuning]).tensors()
        student, started = Ngrams.of(tensors), time.perf_counter()
        logits = student.logits([documents[index] for index in np.flatnonzero(tuning)])
        cost = (time.perf_counter() - started) / len(logits) / full_seconds

        temperature = fit_temperature(logits, scores[tuning])
        cheap = Calibration(temperature=temperature).scores(logits)
        trial = _Trial(
            cheap, scores[tuning].argmax(1), None if truth is None else truth[tuning], bundle, cost
        )
        chosen = trial.within(budget)
        if chosen.threshold is None or chosen.speed_up < _LEAST_GAIN:
            raise InputError(
                f"No cheap stage pays within {budget:g} points. Give more text, or raise --budget: "
                + "; ".join(f"{each:g} gives {trial.within(each).speed_up:g} times" for each in (1, 3, 10))
                + "."
            )
        stage = Stage(
            name="ngrams", temperature=temperature, threshold=chosen.threshold, bound=trial.bound(chosen)
        )
        card = copy_bundle(source, folder)
        amend_bundle(folder, {"stage-ngrams": tensors}, name=out.name, stages=[stage])
        report = Acceleration(
            model=model_name(folder),
            source=teacher.model,
            trained_on=len(learnt),
            tuned_on=len(logits),
            labelled=truth is not None,
            chosen=chosen,
            others=[trial.within(each) for each in _OTHER_BUDGETS if each != budget],
        )
        write_card(folder, card | {"model": report.model, "acceleration": report.model_dump(mode="json")})
    return report


class _Trial:
    """The tuning texts that the stage would label, surest first."""

    def __init__(
        self, cheap: Floats, full: Integers, truth: Integers | None, bundle: Bundle, cost: float
    ) -> None:
        self.count, self.cost = len(cheap), cost
        order = np.argsort(-cheap.max(1), kind="stable")
        order = order[bundle.calibration.sure(cheap.astype(float), bundle.labels)[order]]
        answers, self.scores = cheap.argmax(1)[order], cheap.max(1)[order]
        self.differing = (answers != full[order]).cumsum()
        truth = full if truth is None else truth
        # A few hundred labels cannot show 0.3 points directly: lucky disagreements hide real losses. So each
        # has one price, the net share of all of them that the stage loses, with two more taken as lost.
        net = (full == truth).sum() - (cheap.argmax(1) == truth).sum()
        self.price = max((net + 2) / ((cheap.argmax(1) != full).sum() + 2), _LEAST_PRICE)

    def within(self, budget: float) -> Choice:
        # One more is counted than was seen, as in conformal risk control: the next text may be one.
        allowed = self.price * (self.differing + 1) / (self.count + 1) <= budget / 100
        ends = np.flatnonzero(allowed & np.append(np.diff(self.scores) < 0, True)[: len(allowed)])
        if not len(ends):
            return Choice(budget=budget, threshold=None)
        last = ends[-1]
        return Choice(
            budget=budget,
            threshold=self.scores[last],
            settled=round((last + 1) / self.count, 4),
            agreement=round(1 - self.differing[last] / self.count, 4),
            points_lost=round(100 * self.price * self.differing[last] / self.count, 2),
            speed_up=round(1 / (self.cost + 1 - (last + 1) / self.count), 1),
        )

    def bound(self, chosen: Choice) -> float:
        """Twice the disagreement that was seen among the settled texts."""
        disagreement = (1 - chosen.agreement + 1 / self.count) / chosen.settled
        return round(min(max(1 - 2 * disagreement, 0.5), _TIGHTEST_BOUND), 4)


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
