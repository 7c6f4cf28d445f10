"""The figures that an operator sizes by. On a quiet machine: python benchmarks/operations.py --help"""

import json
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import psutil
import typer
from harness import distinct, items_of, peak_megabytes, start, warm_worker

from feedlabel.client import Client
from feedlabel.local import Stack
from feedlabel.producer import Producer
from feedlabel.schemas import Item, Kind
from feedlabel.settings import Settings
from feedlabel.topics import create_topics

app = typer.Typer()


def _send(settings: Settings, items: Iterable[Item], kind: Kind) -> None:
    with Producer(settings) as producer:
        for item in items:
            producer.send(item, kind)


def _rate(settings: Settings, items: list[Item], kind: Kind) -> float:
    with closing(Client(settings).results()) as results:
        started = time.perf_counter()
        _send(settings, items, kind)
        list(islice(results, len(items)))
        return round(len(items) / (time.perf_counter() - started), 1)


def _latencies(
    settings: Settings, tweets: Iterator[Item], per_second: float, seconds: int
) -> dict[str, float]:
    """From the moment that each tweet is due to be sent, until a consumer has its result."""
    items, begin = list(islice(tweets, int(per_second * seconds))), time.perf_counter() + 0.5
    due = {item.id: begin + number / per_second for number, item in enumerate(items)}

    def paced() -> Iterator[Item]:
        for item in items:
            time.sleep(max(due[item.id] - time.perf_counter(), 0))
            yield item

    waits, behind, articles = [], [], 0
    with Client(settings) as client, closing(client.results()) as results:
        threading.Thread(target=_send, args=(settings, paced(), "tweet")).start()
        for result in results:
            articles += result.kind == "article"
            if result.id in due:
                waits.append((arrived := time.perf_counter()) - due[result.id])
                if len(waits) % 200 == 0:
                    client.wait(result.id)
                    behind.append(time.perf_counter() - arrived)
                if len(waits) == len(items):
                    break
    cuts = statistics.quantiles(waits, n=100)
    return {
        "median_ms": round(cuts[49] * 1000),
        "p99_ms": round(cuts[98] * 1000),
        "redis_most_behind_ms": round(max(behind) * 1000),
        "articles_per_second": round(articles / seconds, 1),
    }


@app.command()
def latency(tweets: Path, articles: Path, seconds: int = 30) -> None:
    """The starters' rates, then tweets' latency at half load, alone and under a backlog of articles."""
    posts, stories = distinct(items_of(tweets), "t"), distinct(items_of(articles), "a")
    with Stack() as stack, warm_worker(settings := stack.settings):
        figures: dict[str, object] = {
            "articles_per_second": _rate(settings, list(islice(stories, 200)), "article")
        }
        figures["tweets_per_second"] = most = _rate(settings, first := list(islice(posts, 2000)), "tweet")
        figures["cached_tweets_per_second"] = _rate(settings, first * 10, "tweet")
        figures["half_load"] = _latencies(settings, posts, most / 2, seconds)
        _send(settings, islice(stories, 3000), "article")
        figures["half_load_with_articles"] = _latencies(settings, posts, most / 2, seconds)
    print(json.dumps(figures, indent=2))


@app.command()
def backlog(tweets: Path, model: str, labelled: int = 20_000) -> None:
    """`produce` on 100,000 rows and a million, and a worker's peak memory as it starts on each backlog."""
    figures = {}
    with Stack() as stack, tempfile.TemporaryDirectory() as scratch:
        for size in (100_000, 1_000_000):
            create_topics(settings := stack.settings.model_copy(update={"prefix": f"backlog{size}"}))
            with (file := Path(scratch, "feed.jsonl")).open("wb") as out:
                out.writelines(
                    item.to_bytes() + b"\n" for item in islice(distinct(items_of(tweets), "t"), size)
                )
            started, peak = time.perf_counter(), 0
            with start(settings, "produce", str(file), "--kind", "tweet") as producer:
                while producer.poll() is None:
                    with suppress(StopIteration):  # it has just ended
                        peak = peak_megabytes(producer.pid)
                    time.sleep(0.05)
            own = {"produce_seconds": round(time.perf_counter() - started, 1), "produce_peak_mb": peak}
            with start(settings, "worker", "--tweet-model", model, "--article-model", model) as worker:
                with closing(Client(settings).results(from_start=True)) as results:
                    list(islice(results, labelled))
                figures[size] = own | {"worker_peak_mb": peak_megabytes(worker.pid)}
                worker.terminate()
    print(json.dumps(figures, indent=2))


@app.command()
def failover(tweets: Path) -> None:
    """With default settings: from killing one of two workers until every partition has moved again."""
    posts = distinct(items_of(tweets), "t")
    with (
        Stack() as stack,
        warm_worker(settings := stack.settings) as victim,
        start(settings, "worker") as other,
    ):
        try:
            while (
                not psutil.Process(other.pid).net_connections()
                or psutil.Process(other.pid).num_threads() < 10
            ):
                time.sleep(1)
            _rate(settings, list(islice(posts, 1000)), "tweet")
            victim.kill()
            seconds = 60 / _rate(settings, list(islice(posts, 60)), "tweet")
        finally:
            other.terminate()
    print(json.dumps({"seconds": round(seconds, 1)}))


if __name__ == "__main__":
    app()
