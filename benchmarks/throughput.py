"""The worker, from Kafka in to label out, beside transformers' `pipeline` in memory.

On a quiet machine: python benchmarks/throughput.py TWEETS.jsonl [--model tweets]
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import transformers
import typer

from feedlabel.client import Client
from feedlabel.local import Stack
from feedlabel.model.bundle import Bundle
from feedlabel.producer import Producer, Row, read
from feedlabel.schemas import Item
from feedlabel.settings import Settings


@contextmanager
def warm_worker(settings: Settings, *flags: str) -> Iterator["subprocess.Popen[bytes]"]:
    """`feedlabel worker` in a process of its own, once it has labelled one item of each kind."""
    servers = {"FEEDLABEL_KAFKA": settings.kafka, "FEEDLABEL_REDIS": settings.redis.get_secret_value()}
    command = [sys.executable, "-m", "feedlabel", "worker", "--prefix", settings.prefix, *flags]
    with subprocess.Popen(command, env=os.environ | servers) as process:
        try:
            with Producer(settings) as producer, Client(settings) as client:
                producer.send(Item(id="warm-tweet", text="Warming up."))
                producer.send(Item(id="warm-article", title="Warming up", text="This is not timed."))
                client.wait("warm-tweet", 600), client.wait("warm-article", 600)
            yield process
        finally:
            process.terminate()


def time_worker(items: list[Item], model: str) -> dict[str, float]:
    """The clock runs from the first send until a consumer has the last result. The cache starts empty."""
    with Stack() as stack:
        settings = stack.settings
        with warm_worker(settings, "--tweet-model", model), closing(Client(settings).results()) as results:
            started = time.perf_counter()
            with Producer(settings) as producer:
                for item in items:
                    producer.send(item, "tweet")
            cached = sum(result.cached for result in islice(results, len(items)))
            seconds = time.perf_counter() - started
        # The worker is by far the largest child that has ended so far. Linux counts in KiB.
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return {"per_second": round(len(items) / seconds, 1), "cached": cached, "peak_gb": round(peak / 1e9, 2)}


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
    items = [row.item for row in read([file]) if isinstance(row, Row)]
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
