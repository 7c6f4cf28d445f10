"""From a recipe and the training part to a network. `fit` and `cv` differ only in what they hold out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from feedlabel.errors import InputError
from feedlabel.model.adapter import attach_adapters, merge_adapters
from feedlabel.model.base import load_base, version_of
from feedlabel.model.bundle import Parts
from feedlabel.model.device import Device
from feedlabel.model.encoded import Encoded
from feedlabel.model.network import Network
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.recipe import Recipe, Training
from feedlabel.model.summarisers import load_summariser, pinned
from feedlabel.model.text import Document
from feedlabel.terminal import note, progress, step
from feedlabel.training.dataset import Dataset
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.linear import MOST_NGRAM_LABELS, fit_ngrams
from feedlabel.training.loop import History, Pair, fine_tune
from feedlabel.training.probe import Probe
from feedlabel.training.splits import hold_out


@dataclass(frozen=True)
class Trained:
    preprocessor: Preprocessor  # its recipe has the training settings that were chosen
    network: Network
    history: History
    counts: dict[str, int]  # examples trained on, by label
    parts: Parts
    probe: Probe | None  # set if the encoder was left as it was


def train(data: Dataset, recipe: Recipe, device: Device, pretrained: Path | None = None) -> Trained:
    """Any choice of checkpoint or settings is made by the loss on a validation part of `data` itself."""
    start = recipe.replace(base=str(pretrained) if pretrained else None)
    with step(f"Loading {recipe.base}"):
        base, route = load_base(start)
        recipe = route.recipe.replace(base=recipe.base, summary=pinned(recipe.summary).model_dump())
        if recipe.ngram_weight and len(data.labels) > MOST_NGRAM_LABELS:
            note(f"Leaving out the n-gram model, which takes at most {MOST_NGRAM_LABELS} labels.")
            recipe = recipe.replace(ngram_weight=0)
        route.summariser = load_summariser(recipe.summary, device.where)
    encoded, targets = encode(route, data.documents), np.eye(len(data.labels))[data.targets]
    counts = {label: int(count) for label, count in zip(data.labels, targets.sum(0), strict=True)}
    if recipe.training.balance != "none":
        targets *= len(data) / np.count_nonzero(targets.sum(0)) / targets.sum(0).clip(1)
    parts = {"ngrams": fit_ngrams(data.documents, targets).tensors()} if recipe.ngram_weight else {}
    if len(data) < recipe.training.probe_below:
        route.recipe = _stored_whole(recipe)
        version = f"{version_of(start.base)} {recipe.layers} {recipe.pooling}"
        probe = Probe(Network(base.requires_grad_(False), recipe, len(data.labels)), version, device)
        probe.fit(encoded, targets)
        return Trained(route, probe.network, History(), counts, parts, probe)

    pairs = list(map(Pair, encoded, data.targets))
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
    if pretrained:  # an adapter cannot be stored apart from a base that exists only here
        merge_adapters(best[2].base)
        route.recipe = _stored_whole(route.recipe)
    counts = {label: sum(pair.target == n for pair in inner) for n, label in enumerate(data.labels)}
    return Trained(route, best[2], best[3], counts, parts, None)


def _stored_whole(recipe: Recipe) -> Recipe:
    return recipe.merge({"training": {"adapter_rank": None}})


def encode(route: Preprocessor, documents: Sequence[Document]) -> list[Encoded]:
    """A few at a time when summarising, so that an interrupted run keeps the summaries that it made."""
    title, size = ("Summarising", 16) if route.summariser else ("Tokenising", 1024)
    encoded: list[Encoded] = []
    with progress(title, len(documents)) as advance:
        for start in range(0, len(documents), size):
            encoded += route.encode(documents[start : start + size], DiskCache())
            advance(len(encoded) - start)
    return encoded
