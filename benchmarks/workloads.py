"""The benchmark's models and texts. Everything is made once, by the product's own commands, and kept.

python benchmarks/workloads.py DATA_FOLDER WORK_FOLDER [NAME...]
"""

import json
import random
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from peers import Peer, Setting

from feedlabel.model.bundle import Bundle, Manifest, find_bundle
from feedlabel.model.layouts import layout_of
from feedlabel.model.ngrams import Ngrams
from feedlabel.model.preprocessor import MOST_CHARACTERS_PER_TOKEN
from feedlabel.model.text import document_of
from feedlabel.producer import Row, read
from feedlabel.schemas import Item, Kind

NAMES = ("tweets", "articles", "news")
_DISTILBERT = "distilbert/distilbert-base-uncased"


@dataclass
class Workload:
    name: str
    kind: Kind
    folder: Path
    model: str
    accelerating: list[str] | None  # the flags for `train accelerate`, if it has a fast twin
    practice: list[Row]  # for training, calibration, choosing settings and warming up
    timed: list[Row]

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.model_validate_json((find_bundle(self.model) / "bundle.json").read_bytes())

    @property
    def fast(self) -> str:
        return str(self.folder / "fast")

    def texts(self, items: list[Item]) -> list[str]:
        recipe = self.manifest.recipe
        joined = (layout_of(recipe).segments(document_of(item, recipe))[0] for item in items)
        return [text[: MOST_CHARACTERS_PER_TOKEN * recipe.max_tokens] for text in joined]

    def distinct(self) -> list[Row]:
        """The timed rows, with no text twice, in an order that makes any first part a fair sample."""
        rows = list({document_of(row.item, self.manifest.recipe): row for row in self.timed}.values())
        return random.Random(0).sample(rows, len(rows))

    def float32_labels(self) -> tuple[list[str], list[str]]:
        """Of transformers' own model: alone, as the peers run it, and with the n-gram model added."""
        recipe, logits = self.manifest.recipe, np.load(self.folder / "float32.npy")
        documents = [document_of(row.item, recipe) for row in self.distinct()]
        added = recipe.ngram_weight * Ngrams.of(Bundle.load(self.model).parts["ngrams"]).logits(documents)
        return tuple([self.manifest.labels[n] for n in each.argmax(1)] for each in (logits, logits + added))

    def peer(self, name: str) -> Peer:
        return Peer(name, self.model, self.folder / "peers", self.manifest.recipe.max_tokens)

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = (row.item.model_dump(mode="json") | {"label": row.label} for row in self.practice)
        (data := self.folder / "practice.jsonl").write_text(
            "".join(json.dumps(each) + "\n" for each in lines)
        )
        if self.name != "news" and not Path(self.model).exists():
            epochs = ["--epochs", "1"] if self.kind == "article" else []
            _train("fit", data, "--base", _DISTILBERT, *epochs, "--out", self.model)
        if self.accelerating is not None and not Path(self.fast).exists():
            _train("accelerate", self.model, data, *self.accelerating, "--out", self.fast)
        peer = self.peer("torch float32")
        peer.convert(self.texts([row.item for row in self.practice[: 128 if self.kind == "tweet" else 24]]))
        if self.name != "news" and not (reference := self.folder / "float32.npy").exists():
            np.save(
                reference, peer.logits(self.texts([row.item for row in self.distinct()]), Setting(1, 1024))
            )


def workload(name: str, data: Path, work: Path) -> Workload:
    def rows(file: str, labelled: bool = True) -> list[Row]:
        return [row for row in read([data / file], labelled=labelled) if isinstance(row, Row)]

    def shuffled(found: list[Row]) -> list[Row]:
        found = list({row.item.text[:300]: row for row in found}.values())
        return random.Random(0).sample(found, len(found))

    folder = work / name
    model = str(folder / "distilbert")
    if name == "tweets":
        parts = rows("tweets/constraint.train.jsonl"), rows("tweets/constraint.val.jsonl")
        return Workload(name, "tweet", folder, model, [], *parts)
    if name == "articles":
        found = shuffled(rows("articles/satire-outlets.jsonl"))
        return Workload(name, "article", folder, model, None, found[:500], found[500:750])
    horne = rows("articles/horne.jsonl")
    others = shuffled(rows("articles/allsides.jsonl.gz", labelled=False))
    # The starter was trained on some articles of these outlets, so none of theirs is timed.
    known = "abcnews cbsnews csmonitor foxnews npr nytimes politico thehill usatoday washingtonpost"
    unseen = [row for row in others if (row.item.source or "").split(".")[0] not in known.split()]
    timed = unseen[: 1000 - len(horne)]
    taken = {row.item.id for row in timed}
    rest = [row for row in others if row.item.id not in taken]
    varied = [*rows("articles/golbeck.jsonl"), *rows("articles/satire-outlets.jsonl")[::3]]
    return Workload(
        name, "article", folder, "news", ["--budget", "1.5"], shuffled(rest + varied), horne + timed
    )


def _train(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "feedlabel", "train", *map(str, arguments)], check=True)


def main(data: Path, work: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for name in names or NAMES:
        workload(name, data, work).prepare()


if __name__ == "__main__":
    typer.run(main)
