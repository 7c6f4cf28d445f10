"""`feedlabel train cv`: every example scored by a model that never saw it. Resumable by fold."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from feedlabel.errors import InputError
from feedlabel.files import write_atomically
from feedlabel.model.adapter import merge_adapters
from feedlabel.model.bundle import Bundle
from feedlabel.model.calibration import Calibration
from feedlabel.model.classifier import Classifier, Scored
from feedlabel.model.device import Device
from feedlabel.model.recipe import Recipe, Section
from feedlabel.producer.examples import Example
from feedlabel.terminal import note
from feedlabel.training.baseline import baseline_predictions
from feedlabel.training.calibrating import Trust
from feedlabel.training.dataset import Dataset, contents_of, fingerprint
from feedlabel.training.evaluation import logits_of
from feedlabel.training.metrics import METRICS, Scores
from feedlabel.training.pretraining import check_external, pretrain_for
from feedlabel.training.related import tune_on_related
from feedlabel.training.report import Fold, Prediction, Report, render
from feedlabel.training.shortcuts import find_shortcuts
from feedlabel.training.splits import groups_of, make_folds
from feedlabel.training.trainer import train

_TIMED_ITEMS = 8


class Plan(Section):
    """`paper` splits near-duplicates freely and pre-trains on all the text, as Low et al. did."""

    folds: int = Field(5, ge=2)
    first: int | None = Field(None, ge=1)  # run only so many of the folds: 1 of 5 is an 80/20 split
    protocol: Literal["default", "paper"] = "default"


class _SavedFold(BaseModel):
    fingerprint: str
    fold: Fold
    predictions: list[Prediction]


Saved = TypeVar("Saved", Report, _SavedFold)


def cross_validate(
    examples: Sequence[Example],
    out: Path,
    recipe: Recipe,
    plan: Plan,
    *,
    device: Device | None = None,
    external: Sequence[str | Path] = (),
    related: Sequence[Example] = (),
    pretrained_folder: Path | None = None,
) -> Report:
    """Write report.json, predictions.jsonl and report.html. The same call again resumes."""
    device, data = device or Device.choose(), Dataset.prepare(examples, recipe)
    check_external([recipe], external)
    if plan.protocol == "paper" and any(example.group for example in data.examples):
        raise InputError("The paper's protocol has no groups. Leave out --group-column, or --protocol paper.")
    extra = [[each.item.title, each.item.text, each.label, each.group] for each in related]
    settings = [recipe.model_dump(exclude_defaults=True), plan.model_dump()]
    contents = contents_of([recipe.base, recipe.summary.model, *external])
    identity = fingerprint([data.fingerprint, *settings, *extra, *contents])
    if (finished := _read(Report, out / "report.json", identity)) is not None:
        note(f"The run in {out} is already done.")
        return finished

    groups = groups_of(data) if plan.protocol == "default" else None
    held_out = make_folds(data, plan.folds, groups, recipe.training.seed)[: plan.first]
    warnings = [
        f"The label '{label}' has {count} examples for {plan.folds} folds, so some folds have none."
        for label, count in Counter(example.label for example in data.examples).items()
        if count < plan.folds
    ]
    warnings += find_shortcuts(data)
    for warning in warnings:
        note(warning, style="yellow")
    (out / "folds").mkdir(parents=True, exist_ok=True)
    saved: list[_SavedFold] = []
    for number, held in enumerate(held_out, start=1):
        path = out / "folds" / f"{number}.json"
        fold = _read(_SavedFold, path, identity)
        state = " is already done" if fold else _time_left(saved, len(held_out))
        note(f"Fold {number} of {len(held_out)}{state}.")
        if fold is None:
            training = data.without(held)
            seen, unseen = (training, data) if plan.protocol == "default" else (data, data.part([]))
            base = pretrain_for(
                recipe, seen, unseen, external, pretrained_folder or out / "pretrained", device
            )
            base = tune_on_related(related, data, recipe, base, device)
            fold = _run_fold(identity, number, training, data.part(held), recipe, device, base)
            write_atomically(path, fold.model_dump_json())
        saved.append(fold)

    order = [index for held in held_out for index in held]
    predictions = [prediction for fold in saved for prediction in fold.predictions]
    true, kin = [each.label for each in predictions], None if groups is None else groups[order].tolist()
    folds = [each.fold for each in saved]
    report = Report(
        fingerprint=identity,
        plan=plan.model_dump(),
        recipe=recipe,
        warnings=warnings,
        scores=Scores.of(true, [each.predicted for each in predictions], data.labels, kin),
        baseline=Scores.of(true, [each.baseline for each in predictions], data.labels, kin),
        trust=_trust(predictions, data.labels, recipe),
        fold_means={
            name: round(float(np.mean([getattr(f.scores, name) for f in folds])), 4) for name in METRICS
        },
        folds=folds,
    )
    write_atomically(
        out / "predictions.jsonl", "".join(each.model_dump_json() + "\n" for each in predictions)
    )
    write_atomically(out / "report.html", render(report, predictions, [data.examples[i] for i in order]))
    write_atomically(out / "report.json", report.model_dump_json(indent=1) + "\n")
    shutil.rmtree(out / "folds")
    return report


def _run_fold(
    identity: str,
    number: int,
    training: Dataset,
    held: Dataset,
    recipe: Recipe,
    device: Device,
    base: Path | None,
) -> _SavedFold:
    started = time.monotonic()
    trained = train(training, recipe, device, base)
    merge_adapters(trained.network.base)
    bundle = Bundle("fold", identity, held.labels, trained.preprocessor, trained.network, trained.parts)
    classifier = Classifier(bundle, device)
    timed = held.documents[:_TIMED_ITEMS]
    classifier.score(timed[:1])
    timed_at = time.monotonic()
    classifier.score(timed)  # with no cache, so that summarising counts
    ms_per_item = round((time.monotonic() - timed_at) * 1000 / len(timed), 1)
    if trained.probe:
        classifier.engine = trained.probe
    scores = Calibration().scores(logits_of(classifier, held.documents))
    scored = [Scored(scores=dict(zip(held.labels, row, strict=True)), coverage=1) for row in scores.tolist()]
    baseline = baseline_predictions(training, held)
    true = [example.label for example in held.examples]
    fold = Fold(
        number=number,
        ms_per_item=ms_per_item,
        seconds=round(time.monotonic() - started, 1),
        device=str(device),
        chosen=trained.preprocessor.recipe.training.model_dump(include=set(recipe.search)),
        history=trained.history,
        scores=Scores.of(true, [each.label for each in scored], held.labels),
        baseline=Scores.of(true, baseline, held.labels),
    )
    predictions = [
        Prediction(id=e.item.id, fold=number, label=e.label, predicted=s.label, scores=s.scores, baseline=b)
        for e, s, b in zip(held.examples, scored, baseline, strict=True)
    ]
    return _SavedFold(fingerprint=identity, fold=fold, predictions=predictions)


def _trust(predictions: list[Prediction], labels: list[str], recipe: Recipe) -> Trust:
    logits = np.log(np.array([[each.scores[label] for label in labels] for each in predictions]) + 1e-7)
    targets = np.array([labels.index(each.label) for each in predictions])
    folds = np.array([each.fold for each in predictions])
    parts = folds if len(set(folds)) > 1 else np.arange(len(folds)) % 5
    return Trust.across(parts, logits, targets, labels, recipe.abstention)


def _time_left(done: list[_SavedFold], folds: int) -> str:
    if not done:
        return ""
    return f", about {np.mean([each.fold.seconds for each in done]) * (folds - len(done)) / 60:.0f} min left"


def _read(kind: type[Saved], path: Path, identity: str) -> Saved | None:
    if not path.exists():
        return None
    try:
        found = kind.model_validate_json(path.read_bytes())
    except ValueError:
        found = None
    if found is None or found.fingerprint != identity:
        raise InputError(
            f"{path} is from a run with other data or settings. Choose another --out, or delete it."
        )
    return found
