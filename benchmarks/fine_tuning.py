"""Fine-tuning beside transformers' own model with bfloat16 and length grouping, on the same tokens.

On a quiet machine: python benchmarks/fine_tuning.py ARTICLES.jsonl
"""

import json
import time
from pathlib import Path

import torch
import transformers
import typer
from harness import items_of

from feedlabel.model import Recipe
from feedlabel.model.base import load_base
from feedlabel.model.device import Device
from feedlabel.model.network import Network
from feedlabel.training.loop import Pair, fine_tune

PAPER = Recipe.load("single-cls").replace(epochs=1)


def time_ours(recipe: Recipe, pairs: list[Pair], device: Device) -> float:
    network = Network(load_base(recipe)[0], recipe, 2)
    fine_tune(network, pairs[:8], [], recipe.training, device)
    started = time.perf_counter()
    fine_tune(network, pairs, [], recipe.training, device)
    return len(pairs) / (time.perf_counter() - started)


def time_theirs(pairs: list[Pair], device: Device) -> float:
    """Sorted wholly by length, which is the most that length grouping can give."""
    model = (
        transformers.AutoModelForSequenceClassification.from_pretrained(PAPER.base).to(device.where).train()
    )
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
    rows = sorted((torch.tensor(pair.encoded.windows[0].ids) for pair in pairs), key=len)
    batches = [
        torch.nn.utils.rnn.pad_sequence(rows[n : n + 8], batch_first=True) for n in range(0, len(rows), 8)
    ]
    started = 0.0
    for number, ids in enumerate([batches[-1], *batches]):
        started = time.perf_counter() if number == 1 else started
        ids = ids.to(device.where)
        with device.autocast():
            loss = model(ids, attention_mask=ids != 0, labels=ids.new_zeros(len(ids))).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    loss.item()
    return len(pairs) / (time.perf_counter() - started)


def main(file: Path, articles: int = 64) -> None:
    transformers.logging.set_verbosity_error()
    device, route, items = Device.choose(), load_base(PAPER)[1], items_of(file)
    documents = [route.document(item) for item in items[:: len(items) // articles][:articles]]
    pairs = [Pair(encoded, number % 2) for number, encoded in enumerate(route.encode(documents))]
    rates = {
        "transformers": time_theirs(pairs, device),
        "feedlabel": time_ours(PAPER.replace(freeze_embeddings=True, attention_dropout=0), pairs, device),
        "feedlabel_at_the_papers_settings": time_ours(PAPER, pairs, device),
    }
    figures = {
        name: {"per_second": round(rate, 2), "ratio": round(rate / rates["transformers"], 2)}
        for name, rate in rates.items()
    }
    print(json.dumps({"device": str(device), **figures}, indent=2))


if __name__ == "__main__":
    typer.run(main)
