"""`feedlabel train fit`: fine-tune, write a bundle, and score that bundle on a held-out part."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from feedlabel.model.bundle import Bundle, Staging, amend_bundle, model_name, write_bundle, write_card
from feedlabel.model.classifier import Classifier
from feedlabel.model.device import Device
from feedlabel.model.language import languages_of
from feedlabel.model.recipe import Recipe
from feedlabel.producer.examples import Example
from feedlabel.terminal import note
from feedlabel.training.calibrating import Trust, calibrate
from feedlabel.training.dataset import Dataset, marks_of
from feedlabel.training.evaluation import logits_of
from feedlabel.training.loop import History
from feedlabel.training.metrics import Scores
from feedlabel.training.pretraining import pretrain_for
from feedlabel.training.quantising import add_ranges
from feedlabel.training.related import tune_on_related
from feedlabel.training.shortcuts import find_shortcuts
from feedlabel.training.splits import hold_out
from feedlabel.training.trainer import train

_FOLDS = 5


class Card(BaseModel):
    """What a bundle was trained on and how it scored. It holds none of the text."""

    model: str
    base: str
    trained_on: dict[str, int]
    skipped_without_text: int
    device: str
    history: History
    held_out: Scores | None
    trust: Trust | None
    shortcuts: list[str]
    notes: dict[str, Any]


def fit(
    examples: Sequence[Example],
    out: str | Path,
    recipe: Recipe | None = None,
    *,
    held_out: float = 0.1,
    labels: Sequence[str] | None = None,
    device: Device | None = None,
    external: Sequence[str | Path] = (),
    related: Sequence[Example] = (),
    notes: Mapping[str, Any] | None = None,
) -> Card:
    """Write a bundle to `out`, replacing one that is there. The held-out share only calibrates it.

    `labels` gives their order, which is otherwise alphabetical. `notes` go into the card.
    """
    recipe, device, out = recipe or Recipe.load("default"), device or Device.choose(), Path(out).resolve()
    workshop = out.with_name(f".{out.name}.pretraining")  # outlives a kill, so that pre-training resumes
    with Staging(out) as folder:
        data = Dataset.prepare(examples, recipe, labels)
        aside = hold_out(data, held_out, recipe.training.seed)
        kept, held = data.without(aside), data.part(aside)
        if recipe.languages is None:
            recipe = recipe.replace(languages=languages_of(kept.documents))
        note(f"Training on {len(kept):,} examples and holding out {len(held):,}, on {device}.")
        for shortcut in (shortcuts := find_shortcuts(data)):
            note(shortcut, style="yellow")
        base = pretrain_for(recipe, kept, held, external, workshop, device)
        trained = train(kept, recipe, device, tune_on_related(related, held, recipe, base, device))
        write_bundle(folder, out.name, data.labels, trained.preprocessor, trained.network)
        amend_bundle(folder, trained.parts | {"seen": marks_of(kept.documents)})
        history, counts = trained.history, trained.counts
        del trained
        add_ranges(folder, kept.documents, held.documents, device)

        # Scored as the worker will score it: read back from disk, through the serving code.
        logits = logits_of(Classifier(Bundle.load(folder, device.where), device), held.documents)
        targets, judging = np.array(held.targets, dtype=int), (data.labels, recipe.abstention)
        amend_bundle(folder, {}, calibration=calibrate(logits, targets, *judging))
        predicted = [data.labels[number] for number in logits.argmax(1)]
        card = Card(
            model=model_name(folder),
            base=recipe.base,
            trained_on=counts,
            skipped_without_text=len(examples) - len(data),
            device=str(device),
            history=history,
            held_out=Scores.of([each.label for each in held.examples], predicted, data.labels)
            if aside
            else None,
            trust=Trust.across(np.arange(len(held)) % _FOLDS, logits, targets, *judging) if aside else None,
            shortcuts=shortcuts,
            notes=dict(notes or {}),
        )
        write_card(folder, card.model_dump(mode="json"))
    shutil.rmtree(workshop, ignore_errors=True)
    return card
