"""From a recipe and the training part to a network. `fit` and `cv` differ only in what they hold out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from feedlabel.errors import InputError
from feedlabel.model.adapter import attach_adapters
from feedlabel.model.base import load_base
from feedlabel.model.device import Device
from feedlabel.model.network import Network
from feedlabel.model.preprocessor import Encoded, Preprocessor
from feedlabel.model.recipe import Recipe, Training
from feedlabel.model.summarisers import load_summariser, pinned
from feedlabel.model.text import Document
from feedlabel.terminal import note, progress, step
from feedlabel.training.dataset import Dataset
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.loop import History, Pair, fine_tune
from feedlabel.training.splits import hold_out


@dataclass(frozen=True)
class Trained:
    preprocessor: Preprocessor  # its recipe has the training settings that were chosen
    network: Network
    history: History
    counts: dict[str, int]  # examples trained on, by label


def train(data: Dataset, recipe: Recipe, device: Device, pretrained: Path | None = None) -> Trained:
    """Any choice of checkpoint or settings is made by the loss on a validation part of `data` itself."""
    start = recipe.replace(base=str(pretrained) if pretrained else None)
    with step(f"Loading {recipe.base}"):
        base, route = load_base(start)
        recipe = route.recipe.replace(base=recipe.base, summary=pinned(recipe.summary).model_dump())
        route.summariser = load_summariser(recipe.summary, device.where)
    pairs = list(map(Pair, encode(route, data.documents), data.targets))
    candidates = recipe.candidates()
    aside: set[int] = set()
    if len(candidates) > 1 or candidates[0].checkpoint == "best":
        aside = hold_out(data, recipe.training.validation, recipe.training.seed)
        if not aside:
            raise InputError("There are too few distinct examples to set a validation part aside.")
    inner = [pair for index, pair in enumerate(pairs) if index not in aside]
    validation = [pairs[index] for index in sorted(aside)]

    best: tuple[float, Training, Network, History] | None = None
    for number, training in enumerate(candidates):
        if len(candidates) > 1:
            tried = training.model_dump(include=set(recipe.search))
            note(f"Settings {number + 1} of {len(candidates)}: {tried}")
        base = load_base(start)[0] if number else base
        torch.manual_seed(training.seed)
        if training.adapter_rank:
            attach_adapters(base, training.adapter_rank)
        network = Network(base, recipe.replace(**training.model_dump()), len(data.labels))
        history = fine_tune(network, inner, validation, training, device)
        loss = history.validation_losses[history.kept_epoch - 1] if validation else 0
        if best is None or loss < best[0]:
            best = loss, training, network, history
    assert best
    route.recipe = recipe.replace(**best[1].model_dump())
    counts = {label: sum(pair.target == n for pair in inner) for n, label in enumerate(data.labels)}
    return Trained(route, best[2], best[3], counts)


def encode(route: Preprocessor, documents: Sequence[Document]) -> list[Encoded]:
    """A few at a time when summarising, so that an interrupted run keeps the summaries that it made."""
    title, size = ("Summarising", 16) if route.summariser else ("Tokenising", 1024)
    encoded: list[Encoded] = []
    with progress(title, len(documents)) as advance:
        for start in range(0, len(documents), size):
            encoded += route.encode(documents[start : start + size], DiskCache())
            advance(len(encoded) - start)
    return encoded
