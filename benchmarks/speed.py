"""feedlabel beside its peers, on the same weights. docs/speed.md has the method.

On a quiet Linux machine: python benchmarks/speed.py DATA_FOLDER WORK_FOLDER
"""

import json
import platform
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import typer
from chart import draw
from contenders import CLASSIFY, ENGINE, PEERS, InMemory, ThroughKafka
from harness import distinct, items_of
from peers import CORES
from sklearn.metrics import f1_score
from workloads import NAMES, Workload, workload

from feedlabel.local import Stack
from feedlabel.settings import Settings
from feedlabel.terminal import note

KAFKA, FAST = "feedlabel through Kafka", "accelerated, through Kafka"
SLOW = PEERS[:3]  # these get one turn
_PARTS = 3  # of the items; a turn is one part
_SMALL = {"tweet": 16, "article": 4}
_HALF_LOAD_SECONDS = 3


def measure(load: Workload, servers: Settings, rounds: int) -> dict[str, dict]:
    rows, practice = load.distinct(), [row.item for row in load.practice]
    items, warm_up = [row.item for row in rows], practice[: 160 if load.kind == "tweet" else 16]
    in_memory = PEERS[2:] if load.name == "news" else (*PEERS, ENGINE, CLASSIFY)
    contenders = [InMemory(name, load, warm_up) for name in in_memory]
    for name, model in [(KAFKA, load.model), (FAST, load.fast)][: 1 + (load.accelerating is not None)]:
        contenders.append(ThroughKafka(name, servers, model, load.kind))
        contenders[-1].run(practice[: len(warm_up) * (20 if name == FAST else 3)])

    parts = [items[len(items) * n // _PARTS : len(items) * (n + 1) // _PARTS] for n in range(_PARTS)]
    timings = {each.name: [] for each in contenders}
    for turn in range(rounds * _PARTS):  # short turns, so that the machine's slow spells fall on all
        for each in contenders:
            if each.name == FAST and load.kind == "tweet":  # a part would take it under a second
                timings[each.name] += [each.run(items)] if turn % 2 else []
            elif each.name not in SLOW or turn == rounds // 2 * _PARTS:
                timings[each.name].append(each.run(parts[turn % _PARTS]))
    labels = {name: [label for t in ts for label in t.labels][: len(items)] for name, ts in timings.items()}

    if load.name == "news":
        figures, alone, whole = {}, labels[KAFKA], labels[KAFKA]
    else:
        alone, whole = load.float32_labels()
        figures = {
            "float32": _accuracy(rows, alone, alone),
            "float32, with n-grams": _accuracy(rows, whole, whole),
        }
    for each in contenders:
        turns, size = timings[each.name], _SMALL[load.kind]
        count = sum(len(turn.waits) for turn in turns)
        rate = count / sum(max(turn.waits) for turn in turns)
        small = median(max(each.run(items[n * size : (n + 1) * size]).waits) for n in range(3))
        waits = each.run(items[: int(rate / 2 * _HALF_LOAD_SECONDS)], rate / 2).waits
        figures[each.name] = {
            "setting": each.setting,
            "per_second": round(rate, 1),
            "turns": [round(len(turn.waits) / max(turn.waits), 1) for turn in turns],
            f"ms_for_{size}": round(small * 1000),
            "half_load_ms": {f"p{n}": round(np.percentile(waits, n) * 1000) for n in (50, 99)},
            "peak_mb": each.close(),
            "settled_early": round(sum(turn.settled for turn in turns) / count, 3),
            **_accuracy(rows, labels[each.name], alone if each.name in (*PEERS, ENGINE) else whole),
        }
    best = max(figures[name]["per_second"] for name in PEERS if name in figures)
    for each in contenders:
        figures[each.name]["times_best_peer"] = round(figures[each.name]["per_second"] / best, 2)
    return figures


def _accuracy(rows: list, labels: list[str | None], reference: list[str | None]) -> dict[str, float]:
    """An item that got no scores counts as wrong."""
    judged = [(row.label, label or "none") for row, label in zip(rows, labels, strict=False) if row.label]
    return {
        "items": len(labels),
        "f1": round(f1_score(*zip(*judged, strict=True), average="weighted"), 4),
        "agreement": round(np.mean([a == b for a, b in zip(labels, reference, strict=False)]), 4),
    }


def measure_cache(load: Workload, data: Path, servers: Settings, rounds: int) -> dict[str, float]:
    worker = ThroughKafka(KAFKA, servers, load.model, "tweet")
    copier = ThroughKafka("the copy loop", servers, None, "tweet")
    repeated = [row.item for row in load.distinct()[:1000]] * 20
    rates = [
        [len(repeated) / max(each.run(repeated, keep_cache=True).waits) for each in (worker, copier)]
        for _ in range(1 + rounds)
    ]
    cached, copied = np.median(rates[1:], 0)
    feed = items_of(data / "tweets/mediaeval.jsonl.gz")
    real = worker.run(feed)
    numbered = worker.run([a for a, _ in zip(distinct(feed, "m"), feed, strict=False)])
    worker.close(), copier.close()
    return {
        "all_cached_per_second": round(cached),
        "copy_loop_per_second": round(copied),
        "share_of_copy_loop": round(cached / copied, 2),
        "mediaeval_share_cached": round(real.cached / len(feed), 3),
        "mediaeval_per_second": round(len(feed) / max(real.waits)),
        "mediaeval_without_repeats_per_second": round(len(feed) / max(numbered.waits)),
    }


def main(
    data: Path,
    work: Path,
    names: Annotated[list[str] | None, typer.Argument(help="tweets, articles, news or cache.")] = None,
    out: Path = Path(__file__).parent / "results/speed",
    rounds: int = 3,
) -> None:
    names = names or [*NAMES, "cache"]
    loads = {name: workload("tweets" if name == "cache" else name, data, work) for name in names}
    for load in loads.values():
        load.prepare()
    report: dict[str, object] = {"machine": f"{CORES} cores, {platform.machine()}"}
    with Stack() as stack:
        for name, load in loads.items():
            note(f"Timing {name}...")
            if name == "cache":
                report[name] = measure_cache(load, data, stack.settings, rounds)
            else:
                report[name] = measure(load, stack.settings, 1 if name == "news" else rounds)
            print(json.dumps({name: report[name]}), flush=True)
    out.mkdir(parents=True, exist_ok=True)
    (out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    draw({name: report[name] for name in NAMES if name in report}, out / "chart.svg")


if __name__ == "__main__":
    typer.run(main)
