"""The fine-tuning loop."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import get_scheduler

from feedlabel.errors import ModelError
from feedlabel.model.batch import Batch
from feedlabel.model.device import Device
from feedlabel.model.network import Network
from feedlabel.model.preprocessor import Encoded
from feedlabel.model.recipe import Training
from feedlabel.terminal import note, progress


def fine_tune(
    network: Network, documents: Sequence[Encoded], targets: Sequence[int], training: Training, device: Device
) -> list[float]:
    """Train in place, and return each epoch's mean loss.

    Batches are packed, so they cost the same whatever lengths they mix and can be drawn wholly at random.
    """
    if training.freeze_embeddings:
        network.base.get_input_embeddings().requires_grad_(False)
    network.to(device.where).train()
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [each for each in parameters if each.ndim > 1]},
        {"params": [each for each in parameters if each.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups,
        lr=training.learning_rate,
        weight_decay=training.weight_decay,
        fused=True,
    )
    steps = training.epochs * math.ceil(len(documents) / training.batch_size)
    shape = "linear" if training.schedule == "linear" else "constant_with_warmup"
    schedule = get_scheduler(shape, optimizer, int(steps * training.warmup), steps)
    answers = torch.tensor(targets, device=device.where)
    counts = answers.bincount()
    weights = (len(answers) / len(counts) / counts if training.balance == "weights" else counts.sign())[
        answers
    ]
    shuffler = np.random.default_rng(training.seed)

    losses = []
    with progress("Fine-tuning", steps) as advance:
        for epoch in range(1, training.epochs + 1):
            total = torch.zeros((), device=device.where)
            order = shuffler.permutation(len(documents)).tolist()
            for start in range(0, len(order), training.batch_size):
                chosen = order[start : start + training.batch_size]
                with device.autocast():
                    logits = network(Batch.pack([documents[index] for index in chosen], device.where))
                loss = functional.cross_entropy(logits.float(), answers[chosen], reduction="none")
                loss = (loss * weights[chosen]).mean()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                total += loss.detach() * len(chosen)
                advance(1)
            losses.append(round(total.item() / len(order), 4))
            if not math.isfinite(losses[-1]):
                raise ModelError("Training diverged: the loss is not a number. Lower learning_rate.")
            note(f"Epoch {epoch} of {training.epochs}: loss {losses[-1]}")
    network.cpu().eval()
    return losses
