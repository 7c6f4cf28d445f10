"""The fine-tuning loop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch.nn import functional

from feedlabel.errors import ModelError
from feedlabel.model.batch import Batch, on_device
from feedlabel.model.device import Device
from feedlabel.model.encoded import Encoded, within_budget
from feedlabel.model.network import Network
from feedlabel.model.recipe import Training
from feedlabel.terminal import note, progress
from feedlabel.training.optimiser import Optimiser, quicken_dropout


class Pair(NamedTuple):
    encoded: Encoded
    target: int


class History(BaseModel):
    losses: list[float] = []
    validation_losses: list[float] = []
    kept_epoch: int = 0


def fine_tune(
    network: Network, pairs: Sequence[Pair], validation: Sequence[Pair], training: Training, device: Device
) -> History:
    """Train in place. Batches are packed, so they may mix any lengths, and are drawn wholly at random."""
    if training.freeze_embeddings:
        network.base.get_input_embeddings().requires_grad_(False)
    quicken_dropout(network)
    network.to(device.where)
    chance = np.random.default_rng(training.seed)
    if training.balance == "oversample":
        pairs = oversampled(pairs, chance)
    targets = torch.tensor([pair.target for pair in pairs])
    counts = targets.bincount()
    weights = (
        len(pairs) / counts.count_nonzero() / counts if training.balance == "weights" else counts.sign()
    )[targets].numpy()
    per_epoch = math.ceil(len(pairs) / training.batch_size)
    optimiser = Optimiser(network, training, training.epochs * per_epoch)

    history, best = History(kept_epoch=training.epochs), {}
    with progress("Fine-tuning", optimiser.steps) as advance:
        for epoch in range(training.epochs):
            network.train()
            total = torch.zeros((), device=device.where)
            order = chance.permutation(len(pairs)).tolist()
            for number in range(per_epoch):
                chosen = order[number * training.batch_size : (number + 1) * training.batch_size]
                losses = _losses(network, [pairs[index] for index in chosen], device)
                loss = (losses * on_device(weights[chosen], device.where)).mean()
                optimiser.step(epoch * per_epoch + number, loss)
                total += loss.detach() * len(chosen)
                advance(1)
            history.losses.append(round(total.item() / len(pairs), 4))
            if not math.isfinite(history.losses[-1]):
                raise ModelError("Training diverged: the loss is not a number. Lower learning_rate.")
            checked = ""
            if validation:
                history.validation_losses.append(_mean_loss(network.eval(), validation, device))
                checked = f", validation loss {history.validation_losses[-1]}"
                if training.checkpoint == "best" and np.argmin(history.validation_losses) == epoch:
                    history.kept_epoch = epoch + 1
                    best = {name: each.detach().clone() for name, each in optimiser.parameters.items()}
            note(f"Epoch {epoch + 1} of {training.epochs}: loss {history.losses[-1]}{checked}")
    network.load_state_dict(best, strict=False)
    network.cpu().eval()
    return history


def oversampled(pairs: Sequence[Pair], chance: np.random.Generator) -> list[Pair]:
    """Every pair, and random repeats that bring each label up to the largest."""
    targets = np.array([pair.target for pair in pairs])
    present, counts = np.unique(targets, return_counts=True)
    repeats = (
        chance.choice(np.flatnonzero(targets == target), counts.max() - count)
        for target, count in zip(present, counts, strict=True)
    )
    return [*pairs, *(pairs[index] for indices in repeats for index in indices)]


def _losses(network: Network, pairs: Sequence[Pair], device: Device) -> torch.Tensor:
    with device.autocast():
        logits = network(Batch.pack([pair.encoded for pair in pairs], device.where))
    targets = on_device(np.array([pair.target for pair in pairs]), device.where)
    return functional.cross_entropy(logits, targets, reduction="none")


@torch.no_grad()
def _mean_loss(network: Network, pairs: Sequence[Pair], device: Device) -> float:
    groups = within_budget([pair.encoded for pair in pairs], device.batch_tokens)
    total = sum(_losses(network, [pairs[index] for index in group], device).sum().item() for group in groups)
    return round(total / len(pairs), 4)
