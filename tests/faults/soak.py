"""A long run of the fault harness. From the tests folder: python -m faults.soak"""

import json
import tempfile
import time
from pathlib import Path

import typer
from support import TINY, examples

from faults.cluster import running_cluster
from faults.harness import Harness, schedule
from feedlabel.model import Recipe
from feedlabel.training import fit


def main(
    records: int = 200_000,
    faults: int = 100,
    seed: int = 0,
    without: str | None = None,
    log: Path | None = None,
):
    """`--without fencing` removes that guard, to show that the checker notices."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, running_cluster(Path(scratch)) as cluster:
        bundle = Path(scratch, "tiny")
        fit(examples(), bundle, Recipe().replace(base=TINY, learning_rate=1e-3))
        rate = min(max(records // (faults * 7), 100), 400)
        harness = Harness(cluster, bundle, log or Path(scratch, "log"), seed, records, rate, without=without)
        found, facts = harness.run(schedule(seed, faults))
    print(
        json.dumps(
            {"seed": seed, "seconds": round(time.monotonic() - started), **facts, "found": found}, indent=2
        )
    )
    raise typer.Exit(any(found.values()))


if __name__ == "__main__":
    typer.run(main)
