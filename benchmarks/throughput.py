"""The worker, from Kafka in to label out, beside transformers' `pipeline` in memory.

On a quiet machine: python benchmarks/throughput.py TWEETS.jsonl [--model tweets]
"""

import json
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import transformers
import typer
from harness import items_of, peak_megabytes, warm_worker

from feedlabel.client import Client
from feedlabel.local import Stack
from feedlabel.model.bundle import Bundle
from feedlabel.producer import Producer
from feedlabel.schemas import Item


def time_worker(items: list[Item], model: str) -> dict[str, float]:
    """The clock runs from the first send until a consumer has the last result. The cache starts empty."""
    with Stack() as stack:
        settings = stack.settings
        with (
            warm_worker(settings, "--tweet-model", model) as worker,
            closing(Client(settings).results()) as results,
        ):
            started = time.perf_counter()
            with Producer(settings) as producer:
                for item in items:
                    producer.send(item, "tweet")
            cached = sum(result.cached for result in islice(results, len(items)))
            rate = round(len(items) / (time.perf_counter() - started), 1)
            return {"per_second": rate, "cached": cached, "peak_mb": peak_megabytes(worker.pid)}


def time_pipeline(texts: list[str], base: str, most_tokens: int) -> dict[str, float]:
    """Its defaults, but for the worker's limit on length: with none, it fails on the longest tweets."""
    transformers.logging.set_verbosity_error()
    pipeline = transformers.pipeline(
        "text-classification", model=base, truncation=True, max_length=most_tokens
    )
    pipeline(texts[:8])
    started = time.perf_counter()
    pipeline(texts)
    return {"per_second": round(len(texts) / (time.perf_counter() - started), 1)}


def main(file: Path, model: str = "tweets") -> None:
    items = items_of(file)
    worker = time_worker(items, model)
    route = Bundle.load(model).preprocessor
    base, most_tokens = route.recipe.base, route.recipe.max_tokens
    peers = {
        "pipeline": time_pipeline([item.text for item in items], base, most_tokens),
        # The worker drops links, so it has fewer tokens to read. This row takes that advantage away.
        "pipeline_on_normalised_text": time_pipeline(
            [route.document(i).body for i in items], base, most_tokens
        ),
    }
    for peer in peers.values():
        peer["worker_is_times_faster"] = round(worker["per_second"] / peer["per_second"], 2)
    print(
        json.dumps(
            {"file": file.name, "items": len(items), "base": base, "worker": worker, **peers}, indent=2
        )
    )


if __name__ == "__main__":
    typer.run(main)
