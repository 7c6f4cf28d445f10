"""Train the two starter bundles from the public data sets that docs/starters.md credits.

python scripts/build_starters.py DATA_FOLDER [news] [tweets]
"""

import random
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from feedlabel.model import Recipe
from feedlabel.model.bundle import STARTERS
from feedlabel.producer import Row, read
from feedlabel.schemas import Item
from feedlabel.training import Example, fit, read_examples
from feedlabel.training.duplicates import duplicate_groups

MAINSTREAM = {"npr.org", "usatoday.com", "csmonitor.com", "thehill.com", "washingtonpost.com", "cbsnews.com"}
# A dateline names the outlet, and so gives the label away.
DATELINE = re.compile(r"^.{0,40}?(\(CNN\w*\)|\(Reuters\)|\(AP\))[ \u2014\u2013-]*")
OPENING_HANDLES = re.compile(r"^(@\w+\s+)+")


@dataclass(frozen=True)
class Part:
    file: str
    credit: str
    take: dict[str, tuple[str, int | None]]  # the file's label: ours, and at most how many
    sources: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Starter:
    labels: list[str]
    recipe: Recipe
    parts: list[Part]
    never: list[str]  # test files: neither they nor their near-duplicates are trained on


def _all(*labels: str) -> dict[str, tuple[str, int | None]]:
    return {label: (label, None) for label in labels}


ADAPTER = Recipe(languages=["en"]).replace(
    adapter_rank=16, learning_rate=5e-4, balance="weights", warmup=0.06
)
PLANS = {
    "news": Starter(
        ["real", "fake", "satire"],
        ADAPTER.replace(max_tokens=256, epochs=2, batch_size=16),
        [
            Part("articles/golbeck.jsonl", "Golbeck et al. 2018", _all("fake", "satire")),
            Part(
                "articles/horne-buzzfeed.jsonl", "Horne and Adali 2017; BuzzFeed News", _all("real", "fake")
            ),
            Part("articles/fakenewsnet-buzzfeed.jsonl", "Shu et al. 2017", _all("fake")),
            Part(
                "articles/satire-outlets.jsonl",
                "natalie-h/Capstone_Satirical-News-Classifier",
                {"satire": ("satire", None), "real": ("real", 550)},
            ),
            Part(
                "articles/celebrity.jsonl",
                "Pérez-Rosas et al. 2018",
                {"fake": ("fake", 100), "real": ("real", 100)},
            ),
            Part(
                "articles/veracity-buzzfeed.jsonl",
                "Torabi Asr and Taboada 2018; BuzzFeed News",
                {"false": ("fake", None), "partially false": ("fake", None)},
            ),
            Part(
                "articles/veracity-buzzfeed.jsonl",
                "Torabi Asr and Taboada 2018; BuzzFeed News",
                {"true": ("real", 200)},
                {"politi.co", "cnn.it", "abcn.ws"},
            ),
            Part(
                "articles/fakenewscorpus-sample.jsonl",
                "Szpakowski",
                {"fake": ("fake", 40), "conspiracy": ("fake", None), "junksci": ("fake", None)},
            ),
            Part(
                "articles/allsides.jsonl.gz",
                "Baly et al. 2020; unlabelled, and taken as real by outlet",
                {"": ("real", 300)},
                MAINSTREAM,
            ),
        ],
        ["articles/horne.jsonl"],
    ),
    "tweets": Starter(
        ["real", "fake", "satire", "other"],
        ADAPTER.replace(max_tokens=128, epochs=3, batch_size=32),
        [
            Part("tweets/constraint.train.jsonl", "Patwa et al. 2021", _all("real", "fake")),
            Part("tweets/satire-accounts.jsonl", "JehadOumer/RealorFakeorSatire", _all("real", "satire")),
            Part(
                "tweets/onion-or-not.jsonl.gz",
                "Luke Feilberg",
                {"satire": ("satire", 1200), "real": ("real", 1000)},
            ),
            Part(
                "tweets/irony.train.jsonl",
                "Van Hee et al. 2018; Barbieri et al. 2020",
                {"non-irony": ("other", None), "irony": ("other", 600)},
            ),
            Part(
                "tweets/offensive.train.jsonl.gz",
                "Zampieri et al. 2019; Barbieri et al. 2020",
                {"not-offensive": ("other", 1000), "offensive": ("other", 200)},
            ),
        ],
        ["tweets/constraint.val.jsonl", "tweets/sentiment.val.jsonl"],
    ),
}


def _examples(data: Path, part: Part, chance: random.Random) -> list[Example]:
    if "" in part.take:
        found = [Example(row.item, "") for row in read([data / part.file]) if isinstance(row, Row)]
    else:
        found = read_examples([data / part.file])
    chance.shuffle(found)
    found = [each for each in found if not part.sources or each.item.source in part.sources]
    return [
        Example(_without_shortcuts(example.item, chance), ours)
        for theirs, (ours, most) in part.take.items()
        for example in [each for each in found if each.label == theirs][:most]
    ]


def _without_shortcuts(item: Item, chance: random.Random) -> Item:
    """Blur what marks a data set rather than a label: datelines, having a title, title case, replies."""
    text, title = DATELINE.sub("", item.text), item.title
    if title and text.strip() and chance.random() < 0.15:
        title = None
    if item.kind == "tweet":
        if chance.random() < 0.7:
            text = OPENING_HANDLES.sub("", text) or text
        if chance.random() < 0.15:
            text = text.capitalize()
    return item.model_copy(update={"text": text, "title": title})


def _distinct(examples: list[Example], tests: list[Item]) -> list[Example]:
    """One example of each story, and none of a story that a test file has."""
    items = [*tests, *(example.item for example in examples)]
    groups = duplicate_groups([re.sub(r"https?://\S+", "", item.text) or item.title or "" for item in items])
    seen = set(groups[: len(tests)])
    kept = []
    for example, group in zip(examples, groups[len(tests) :], strict=True):
        if group not in seen:
            seen.add(group)
            kept.append(example)
    return kept


def main(
    data: Path, names: Annotated[list[str] | None, typer.Argument()] = None, out: Path = STARTERS
) -> None:
    for name in names or PLANS:
        plan, chance = PLANS[name], random.Random(42)
        examples = [example for part in plan.parts for example in _examples(data, part, chance)]
        tests = [example.item for example in read_examples(data / file for file in plan.never)]
        notes = {
            "use": "Judges writing style in English. It does not check facts.",
            "training_sets": {part.file: part.credit for part in plan.parts},
            "never_trained_on": plan.never,
        }
        card = fit(_distinct(examples, tests), out / name, plan.recipe, labels=plan.labels, notes=notes)
        print(card.model_dump_json(indent=2))


if __name__ == "__main__":
    typer.run(main)
