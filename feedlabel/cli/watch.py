"""What a running worker shows: a live table on a terminal, and JSON logs otherwise."""

import logging
import time
from collections import Counter, deque

from prometheus_client import CollectorRegistry
from pythonjsonlogger.json import JsonFormatter
from rich.table import Table
from rich.text import Text

from feedlabel.terminal import printable


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "process", "threadName", "message"],
            rename_fields={"levelname": "level", "threadName": "thread"},
            timestamp="time",
        )
    )
    logging.getLogger("feedlabel").handlers = [handler]


class LiveTable:
    """Drawn from the same metrics that Prometheus scrapes."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.history: deque[tuple[float, Counter[tuple[str, str]]]] = deque(maxlen=10)

    def __rich__(self) -> Table:
        totals: Counter[tuple[str, str]] = Counter()
        mixes: dict[str, Counter[str]] = {}
        for sample in (sample for family in self.registry.collect() for sample in family.samples):
            if lane := sample.labels.get("lane"):
                name = sample.name.removeprefix("feedlabel_")
                totals[lane, name] += int(sample.value)
                mix = mixes.setdefault(lane, Counter())
                if name == "results_total":
                    mix[sample.labels["label"] or sample.labels["status"]] += int(sample.value)
        self.history.append((time.monotonic(), totals))
        then, before = self.history[0]
        table = Table("", "per second", "done", "waiting", "lag", "cached", "dead", "labels", box=None)
        for lane, mix in mixes.items():
            done = totals[lane, "records_total"]
            table.add_row(
                lane,
                f"{(done - before[lane, 'records_total']) / max(time.monotonic() - then, 1):,.0f}",
                f"{done:,}",
                f"{totals[lane, 'lag_records']:,}",
                f"{totals[lane, 'lag_seconds']:,} s",
                f"{totals[lane, 'cache_hits_total'] / max(done, 1):.0%}",
                f"{totals[lane, 'dead_letters_total']:,}",
                Text(
                    printable(", ".join(f"{label} {n / mix.total():.0%}" for label, n in mix.most_common(5)))
                ),
            )
        return table
