"""Every command and Python entry point, on the least input, a usual one and ten times that.

On a quiet Linux machine, with everything downloaded: python benchmarks/timings.py DATA_FOLDER [GROUP...]
"""

import gc
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from harness import distinct, items_of
from stopwatch import FEEDLABEL, Timed, timed, where_run_spends_its_time

from feedlabel.client import Client
from feedlabel.connections import open_producer
from feedlabel.dead_letters import list_letters
from feedlabel.local import Stack
from feedlabel.model import Classifier, explain
from feedlabel.producer import Producer, read
from feedlabel.schemas import Item
from feedlabel.settings import Settings
from feedlabel.topics import create_topics
from feedlabel.worker import Worker

TINY = ("--base", "google/bert_uncased_L-2_H-128_A-2", "--set", "training.learning_rate=1e-3", "--epochs", 1)
Figures = Iterator[tuple[str, int, Timed]]  # what, on how many items, and how long


def command(*arguments: object, until: bytes | None = None) -> Timed:
    return timed([*FEEDLABEL, *map(str, arguments)], until)


def call(work: Callable[..., object], *arguments: object) -> Timed:
    gc.collect()  # or one call would pay for walking all that the others left
    started = time.perf_counter()
    result = work(*arguments)
    if isinstance(result, Iterator):
        list(result)
    return Timed(time.perf_counter() - started, None)


def tweets(data: Path, count: int) -> list[Item]:
    items = items_of(data / "tweets/pheme.jsonl")
    random.Random(0).shuffle(items)
    return list(islice(distinct(items, "t"), count))


def saved(items: list[Item]) -> str:
    Path("items.jsonl").write_bytes(b"".join(item.to_bytes() + b"\n" for item in items))
    return "items.jsonl"


def send(settings: Settings, items: list[Item]) -> None:
    with Producer(settings) as producer:
        for item in items:
            producer.send(item)


def follow(client: Client, count: int) -> None:
    with closing(client.results(from_start=True)) as results:
        list(islice(results, count))


def starting(data: Path) -> Figures:
    imports = [sys.executable, "-c", "import typer, pydantic, rich.console"]
    pairs = [(timed(imports), command("--help")) for _ in range(11)]
    for name, times in zip(
        ("import typer, pydantic, rich.console", "--help"), zip(*pairs, strict=True), strict=True
    ):
        yield name, 0, Timed(median(each.seconds for each in times), None)
    yield "schema", 0, command("schema", "result")
    yield "stack", 0, command("stack", "--dir", "s", "--kafka-port", 0, "--redis-port", 0, until=b"REDIS=")
    yield "doctor", 0, command("doctor")
    yield "worker", 0, command("worker", "--listen", "127.0.0.1:0", until=b"Reading feedlabel.tweets")
    for part, seconds in where_run_spends_its_time().items():
        yield f"run, on the sample: {part}", 0, Timed(seconds, None)


def labelling(data: Path) -> Figures:
    Classifier.load("tweets")  # the imports that it makes are in the commands' times
    yield "Classifier.load", 0, call(Classifier.load, "tweets")
    classifier = Classifier.load("tweets")
    for size in (1, 200, 2000):
        file = saved(items := tweets(data, size))
        yield "Classifier.classify", size, call(classifier.classify, items)
        yield "classify", size, command("classify", file)
        yield "run", size, command("run", file, "--prefix", f"run{size}")
        yield "inspect", size, command("inspect", file)
    for size in (1, 10, 100):
        file = saved(items := tweets(data, size))
        yield "explain()", size, call(map, lambda item: explain(classifier, item), items)
        yield "explain", size, command("explain", file)


def training(data: Path) -> Figures:
    rows = list(read([data / "tweets/clickbait.jsonl.gz"], labelled=True))
    random.Random(0).shuffle(rows)
    lines = [json.dumps({"text": row.item.title or row.item.text, "label": row.label}) + "\n" for row in rows]
    Path("grid.toml").write_text("plan = {folds = 2}\n[rows.Head]\nmean = {}\nlinear = {head = 'linear'}\n")
    for size in (100, 1000, 10_000):
        (file := Path("labelled.jsonl")).write_text("".join(lines[:size]))
        Path("new.jsonl").write_text("".join(lines[-size:]))
        for name, *flags in [
            ("check", file),
            ("fit", file, *TINY, "--out", "tiny"),
            ("evaluate", "tiny", "new.jsonl"),
            ("accelerate", "tiny", "new.jsonl", "--budget", 20, "--out", "fast"),
            ("cv", file, *TINY, "--folds", 2, "--out", f"cv{size}"),
            ("grid", file, *TINY, "--grid", "grid.toml", "--out", f"grid{size}"),
            ("pretrain", file, *TINY, "--samples", size // 10, "--out", f"base{size}"),
        ]:
            yield f"train {name}", size, command("train", name, *flags)


def summarising(data: Path) -> Figures:
    articles = items_of(data / "articles/fakenews-amt.jsonl")
    for method, usual in [("simsents", 40), ("extractive", 20), ("abstractive", 2)]:
        flags = ["--recipe", "default", "--set", f"summary.method={method}", "--out", "summaries.jsonl"]
        if method == "abstractive":
            flags += ["--set", "summary.model=facebook/bart-large-cnn"]
        for size in (1, usual, 10 * usual):
            fresh = list(islice(distinct(articles, "a"), size))
            with tempfile.TemporaryDirectory() as cache:  # of summaries, and not of models
                arguments = [*FEEDLABEL, "train", "summarize", saved(fresh), *flags]
                hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
                yield f"train summarize, {method}", size, timed(arguments, XDG_CACHE_HOME=cache, HF_HOME=hub)


def feeding(data: Path) -> Figures:
    command("train", "fit", data / "tweets/irony.val.jsonl", *TINY, "--out", "server")
    for size in (1, 2000, 20_000):
        file, own = saved(items := tweets(data, size)), ("--prefix", f"feed{size}")
        settings = Settings.load(prefix=own[1], tweet_model="server", article_model="server")
        ids, client = [item.id for item in items], Client(settings)
        yield "topics create", 0, command("topics", "create", *own)
        create_topics(shadow := settings.model_copy(update={"shadow": "next"}))
        yield "read()", size, call(read, [file])
        yield "produce", size, command("produce", file, *own)
        broken = open_producer(settings)
        for number in range(size):
            broken.send(settings.names.input_topic("tweet"), b"{", f"bad{number}".encode())
        broken.close()
        for each in (settings, shadow):
            with Worker(each):
                follow(Client(each), size)
                while sum(1 for _ in list_letters(each)) < size:
                    time.sleep(0.5)
        yield "Client.lookup_many", size, call(client.lookup_many, ids)
        yield "lookup", size, command("lookup", *ids, *own)
        yield "Client.results", size, call(follow, client, size)
        yield "tail", size, command("tail", "--from-start", "--count", size, *own)
        yield "compare", size, command("compare", "--shadow", "next", *own)
        yield "dead list", size, command("dead", "list", *own)
        yield "dead replay", size, command("dead", "replay", *own)
        yield "Producer.send", size, call(send, settings, items)
        yield "delete", size, command("delete", *ids, "--kind", "tweet", *own)


GROUPS = {group.__name__: group for group in (starting, labelling, feeding, training, summarising)}


def main(
    data: Path,
    groups: Annotated[list[str] | None, typer.Argument(help=", ".join(GROUPS))] = None,
    out: Path = Path(__file__).parent / "results/timings",
) -> None:
    data, out = data.resolve(), out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with Stack() as stack, tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["FEEDLABEL_KAFKA"] = stack.settings.kafka
        os.environ["FEEDLABEL_REDIS"] = stack.settings.redis.get_secret_value()
        for group in groups or GROUPS:
            figures: dict[str, dict[int, object]] = {}
            for name, size, (seconds, silence) in GROUPS[group](data):
                silent = {} if silence is None else {"longest_silence": round(silence, 1)}
                figures.setdefault(name, {})[size] = figure = {"seconds": round(seconds, 3), **silent}
                print(name, size, figure, flush=True)
            (out / f"{group}.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    typer.run(main)
