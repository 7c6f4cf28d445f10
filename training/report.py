"""What a cross-validation run writes, and the page that shows it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from pydantic import BaseModel

from feedlabel.model.recipe import Recipe
from feedlabel.producer.examples import Example
from feedlabel.training.calibrating import Trust
from feedlabel.training.loop import History
from feedlabel.training.metrics import Metric, Scores

_MISTAKES_SHOWN = 20


class Prediction(BaseModel):
    id: str
    fold: int
    label: str
    predicted: str
    scores: dict[str, float]
    baseline: str


class Fold(BaseModel):
    number: int
    device: str
    seconds: float
    ms_per_item: float  # to label held-out items, summarising included
    chosen: dict[str, Any]  # of the recipe's `search`
    history: History
    scores: Scores
    baseline: Scores


class Report(BaseModel):
    version: int = 1
    fingerprint: str
    plan: dict[str, Any]
    recipe: Recipe
    warnings: list[str]
    scores: Scores  # of all the folds' predictions together
    baseline: Scores
    trust: Trust | None = None
    fold_means: dict[Metric, float]
    folds: list[Fold]


def render(report: Report, predictions: Sequence[Prediction], examples: Sequence[Example]) -> str:
    """One self-contained page. Unlike the JSON files, it quotes the text of the worst mistakes."""
    wrong = [pair for pair in zip(predictions, examples, strict=True) if pair[0].predicted != pair[0].label]
    wrong.sort(key=lambda pair: -pair[0].scores[pair[0].predicted])
    page = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(page, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(template.render(report=report, mistakes=wrong[:_MISTAKES_SHOWN], wrong=len(wrong)))
