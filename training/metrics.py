"""Scores of predictions against true labels, with bootstrap confidence intervals."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Metric = Literal["accuracy", "weighted_f1", "macro_f1", "micro_f1"]
METRICS: tuple[Metric, ...] = ("accuracy", "weighted_f1", "macro_f1", "micro_f1")

_RESAMPLES = 1000


class LabelScores(BaseModel):
    precision: float
    recall: float
    f1: float
    f1_interval: tuple[float, float]
    support: int


class Scores(BaseModel):
    items: int
    accuracy: float
    weighted_f1: float
    macro_f1: float
    micro_f1: float
    intervals: dict[Metric, tuple[float, float]]  # 95%
    labels: dict[str, LabelScores]
    confusion: list[list[int]]  # a row for each true label, a column for each predicted one

    @classmethod
    def of(
        cls,
        true: Sequence[str],
        predicted: Sequence[str],
        labels: Sequence[str],
        groups: Sequence[int] | None = None,
    ) -> Self:
        """The intervals resample whole `groups`, since related examples are right or wrong together.

        A prediction that is none of the `labels` is wrong, and is not a class of its own.
        """
        number = {label: index for index, label in enumerate(labels)}
        actual = np.array([number[label] for label in true])
        guessed = np.array([number.get(label, len(labels)) for label in predicted])
        member = np.unique(np.arange(len(true)) if groups is None else groups, return_inverse=True)[1]
        count, chance = member.max() + 1, np.random.default_rng(0)
        whole = _figures(actual, guessed, np.ones(len(true)), len(labels))
        draws = [
            _figures(
                actual,
                guessed,
                np.bincount(chance.integers(count, size=count), minlength=count)[member],
                len(labels),
            )
            for _ in range(_RESAMPLES)
        ]

        def interval(name: str) -> Any:
            return np.quantile([draw[name] for draw in draws], [0.025, 0.975], axis=0).round(4).T.tolist()

        confusion = np.zeros((len(labels), len(labels) + 1), dtype=int)
        np.add.at(confusion, (actual, guessed), 1)
        return cls(
            items=len(true),
            **{name: round(float(whole[name]), 4) for name in METRICS},
            intervals={name: interval(name) for name in METRICS},
            labels={
                label: LabelScores(
                    **{name: round(whole[name][index], 4) for name in ("precision", "recall", "f1")},
                    f1_interval=f1_interval,
                    support=confusion[index].sum(),
                )
                for index, (label, f1_interval) in enumerate(zip(labels, interval("f1"), strict=True))
            },
            confusion=confusion[:, :-1].tolist(),
        )


def _figures(
    actual: NDArray[Any], guessed: NDArray[Any], weights: NDArray[Any], labels: int
) -> dict[str, Any]:
    """scikit-learn's definitions, in a form quick enough to repeat a thousand times."""
    support, said = np.bincount(actual, weights, labels), np.bincount(guessed, weights, labels)[:labels]
    right = np.bincount(actual, weights * (actual == guessed), labels)
    f1, accuracy = 2 * right / np.maximum(support + said, 1), right.sum() / support.sum()
    return {
        "accuracy": accuracy,
        "micro_f1": accuracy,  # the same thing, when each item has one label
        "weighted_f1": np.average(f1, weights=support),
        "macro_f1": f1[support + said > 0].mean(),
        "precision": right / np.maximum(said, 1),
        "recall": right / np.maximum(support, 1),
        "f1": f1,
    }
