"""`feedlabel train fit`: fine-tune, write a bundle, and score that bundle on a held-out part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from feedlabel.errors import InputError
from feedlabel.model.adapter import attach_adapters
from feedlabel.model.base import load_base
from feedlabel.model.bundle import Bundle, Staging, write_bundle, write_card
from feedlabel.model.classifier import Classifier
from feedlabel.model.device import Device
from feedlabel.model.network import Network
from feedlabel.model.recipe import Recipe
from feedlabel.terminal import note, step
from feedlabel.training.dataset import Example
from feedlabel.training.loop import fine_tune
from feedlabel.training.metrics import Scores
from feedlabel.training.splits import hold_out

MAX_LABELS = 1000


class Card(BaseModel):
    """What a bundle was trained on and how it scored. It holds none of the text."""

    model: str
    base: str
    trained_on: dict[str, int]
    skipped_without_text: int
    device: str
    losses: list[float]
    held_out: Scores | None
    notes: dict[str, Any]


def fit(
    examples: Sequence[Example],
    out: str | Path,
    recipe: Recipe | None = None,
    *,
    held_out: float = 0.1,
    labels: Sequence[str] | None = None,
    device: Device | None = None,
    notes: Mapping[str, Any] | None = None,
) -> Card:
    """Write a bundle to `out`, replacing one that is there. The held-out share is never trained on.

    `labels` gives their order, which is otherwise alphabetical. `notes` go into the card.
    """
    recipe, device = recipe or Recipe(), device or Device.choose()
    labels = list(labels or sorted({example.label for example in examples}))
    _check_labels(labels, examples)
    torch.manual_seed(recipe.training.seed)
    with Staging(Path(out)) as folder:
        with step(f"Loading {recipe.base}"):
            base, preprocessor = load_base(recipe)
        with step(f"Preparing {len(examples):,} examples"):
            pairs = [(preprocessor.document(example.item), example) for example in examples]
            usable = [example for document, example in pairs if not document.is_empty]
            documents = [document for document, _ in pairs if not document.is_empty]
            _check_labels(labels, usable)
            truth = [example.label for example in usable]
            held = hold_out(documents, truth, held_out, recipe.training.seed)
            kept = [index for index in range(len(usable)) if index not in held]
            encoded = preprocessor.encode([documents[index] for index in kept])
        if empty := [example.item.id for document, example in pairs if document.is_empty]:
            note(f"Skipping {len(empty)} examples with no text, such as id {empty[0]}.", style="yellow")
        note(f"Training on {len(kept):,} examples and holding out {len(held):,}, on {device}.")

        if recipe.training.adapter_rank:
            attach_adapters(base, recipe.training.adapter_rank)
        network = Network(base, recipe, len(labels))
        targets = [labels.index(truth[index]) for index in kept]
        losses = fine_tune(network, encoded, targets, recipe.training, device)
        write_bundle(folder, Path(out).resolve().name, labels, preprocessor, network)
        del base, network

        # Scored as the worker will score it: read back from disk, through the serving code.
        with step("Scoring the held-out examples"):
            classifier = Classifier(Bundle.load(folder), device)
            predicted = [scored.label for scored in classifier.score([documents[index] for index in held])]
        card = Card(
            model=classifier.model,
            base=recipe.base,
            trained_on={label: targets.count(number) for number, label in enumerate(labels)},
            skipped_without_text=len(empty),
            device=str(device),
            losses=losses,
            held_out=Scores.of([truth[index] for index in held], predicted, labels) if held else None,
            notes=dict(notes or {}),
        )
        write_card(folder, card.model_dump(mode="json"))
    return card


def _check_labels(labels: Sequence[str], examples: Sequence[Example]) -> None:
    found = Counter(example.label for example in examples)
    if len(found) < 2:
        raise InputError(f"Training needs text under two labels or more; found {', '.join(found) or 'none'}.")
    if len(found) > MAX_LABELS:
        raise InputError(
            f"Found {len(found):,} labels, and the limit is {MAX_LABELS:,}. Is it the right column?"
        )
    if sorted(labels) != sorted(found):
        raise InputError(f"The labels are {', '.join(labels)}, but those with text are {', '.join(found)}.")
