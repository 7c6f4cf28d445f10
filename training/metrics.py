"""Scores of predictions against true labels."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support


class LabelScores(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int


class Scores(BaseModel):
    items: int
    accuracy: float
    weighted_f1: float
    macro_f1: float
    labels: dict[str, LabelScores]

    @classmethod
    def of(cls, true: Sequence[str], predicted: Sequence[str], labels: Sequence[str]) -> Self:
        rows = zip(
            *precision_recall_fscore_support(true, predicted, labels=labels, zero_division=0), strict=True
        )
        return cls(
            items=len(true),
            accuracy=round(accuracy_score(true, predicted), 4),
            weighted_f1=round(f1_score(true, predicted, average="weighted", zero_division=0), 4),
            macro_f1=round(f1_score(true, predicted, average="macro", zero_division=0), 4),
            labels={
                label: LabelScores(
                    precision=round(precision, 4), recall=round(recall, 4), f1=round(f1, 4), support=support
                )
                for label, (precision, recall, f1, support) in zip(labels, rows, strict=True)
            },
        )
