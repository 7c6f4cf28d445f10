"""Fitting a calibration to held-out logits, and measuring how far its scores can be trusted."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, log_softmax, logit

from feedlabel.model.calibration import Calibration
from feedlabel.model.recipe import Abstention
from feedlabel.training.linear import Floats

Integers = NDArray[np.integer[Any]]

_BINS = 10
_RARE = 0.01
# Priors, as standard deviations. With few held-out items, or none wrong, they keep the fit near no change.
_LOG_TEMPERATURE_SPREAD, _SHIFT_SPREAD = 0.5, 0.5


def calibrate(logits: Floats, targets: Integers, labels: list[str], wanted: Abstention) -> Calibration:
    """A label's threshold is the score at which held-out items given it are right as often as `wanted`."""
    temperature = fit_temperature(logits, np.eye(len(labels))[targets])
    scores = Calibration(temperature=temperature).scores(logits)
    top, odds = scores.argmax(1), logit(scores.max(1).clip(1e-6, 1 - 1e-6))
    accusing, thresholds = {label.casefold() for label in wanted.accusing}, {}
    for number, label in enumerate(labels):
        certainty = wanted.accusing_certainty if label.casefold() in accusing else wanted.certainty
        shift = _shift(odds[top == number], targets[top == number] == number)
        thresholds[label] = round(float(expit(logit(certainty) - shift)), 4)
    return Calibration(temperature=temperature, thresholds=thresholds)


def fit_temperature(logits: Floats, targets: Floats) -> float:
    """`targets` has a probability for each label."""

    def loss(log: float) -> float:
        likelihood = (targets * log_softmax(logits / np.exp(log), 1)).sum() if len(logits) else 0
        return float((log / _LOG_TEMPERATURE_SPREAD) ** 2 / 2 - likelihood)

    return round(float(np.exp(minimize_scalar(loss, bounds=(-3, 3)).x)), 4)


def _shift(odds: Floats, right: NDArray[np.bool_]) -> float:
    """How much likelier one label is to be right than its scores say, in log odds."""

    def loss(shift: float) -> float:
        return float((shift / _SHIFT_SPREAD) ** 2 / 2 - log_expit((2 * right - 1) * (odds + shift)).sum())

    return float(minimize_scalar(loss, bounds=(-5, 5)).x)


class Trust(BaseModel):
    calibration_error: float  # the mean gap between the top score and how often it is right, over ten bins
    labelled: float  # the share that is not `uncertain`
    labelled_accuracy: float | None
    precision_if_rare: dict[str, float | None]  # by label, if it were 1% of the feed
    reliability: list[tuple[float, float, int]]  # by bin: mean top score, share right, items
    curve: list[tuple[float, float]]  # share labelled, surest first, and accuracy on it

    @classmethod
    def of(cls, scores: Floats, sure: NDArray[np.bool_], targets: Integers, labels: list[str]) -> Self:
        top, confidence = scores.argmax(1), scores.max(1)
        right, bins = top == targets, np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        reliability = [
            (_mean(confidence[bins == n]), _mean(right[bins == n]), int((bins == n).sum()))
            for n in np.unique(bins)
        ]
        running = right[np.argsort(-confidence, kind="stable")].cumsum()
        counts = np.unique(np.ceil(np.linspace(0.05, 1, 20) * len(right)).astype(int)).tolist()
        return cls(
            calibration_error=round(sum(abs(said - was) * n for said, was, n in reliability) / len(right), 4),
            labelled=_mean(sure),
            labelled_accuracy=_mean(right[sure]) if sure.any() else None,
            precision_if_rare={
                label: _precision_if_rare(sure & (top == number), targets == number)
                for number, label in enumerate(labels)
            },
            reliability=reliability,
            curve=[(round(n / len(right), 4), round(running[n - 1] / n, 4)) for n in counts],
        )

    @classmethod
    def across(
        cls, folds: Integers, logits: Floats, targets: Integers, labels: list[str], wanted: Abstention
    ) -> Self:
        """Each fold under a calibration that was fitted to the others, so that no item vouches for itself."""
        scores, sure = np.empty(logits.shape), np.empty(len(logits), bool)
        for own in (folds == fold for fold in np.unique(folds)):
            calibration = calibrate(logits[~own], targets[~own], labels, wanted)
            scores[own] = calibration.scores(logits[own])
            sure[own] = calibration.sure(scores[own], labels)
        return cls.of(scores, sure, targets, labels)


def _precision_if_rare(given: NDArray[np.bool_], true: NDArray[np.bool_]) -> float | None:
    if not given.any() or not true.any() or true.all():
        return None
    # Half a false alarm is added: having seen none among a few hundred items does not make the rate zero.
    hits, false_alarms = given[true].mean(), (given[~true].sum() + 0.5) / ((~true).sum() + 1)
    return round(float(_RARE * hits / (_RARE * hits + (1 - _RARE) * false_alarms)), 4)


def _mean(values: NDArray[Any]) -> float:
    return round(float(values.mean()), 4)
