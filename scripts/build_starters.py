"""Train the two starter bundles from the public data sets that docs/starters.md credits.

python scripts/build_starters.py DATA_FOLDER [news] [tweets]
"""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from public_sets import CREDITS, Part, distinct, outlet, whole

from feedlabel.model import Recipe
from feedlabel.model.bundle import STARTERS
from feedlabel.training import Example, fit, read_examples

MAINSTREAM = {
    *("abcnews.go.com", "cbsnews.com", "csmonitor.com", "foxnews.com", "npr.org", "nytimes.com"),
    *("politico.com", "thehill.com", "usatoday.com", "washingtonpost.com"),
}
LEFT_OUT = {"apnews.com", "bloomberg.com", "nbcnews.com", "reuters.com", "theguardian.com", "wsj.com"}


@dataclass(frozen=True)
class Starter:
    labels: list[str]
    recipe: Recipe
    parts: list[Part]
    never: list[str]  # test files: neither they nor their near-duplicates are trained on


ADAPTER = Recipe(base="FacebookAI/roberta-base", languages=["en"]).replace(
    adapter_rank=16, learning_rate=5e-4, balance="weights", warmup=0.06, epochs=2, batch_size=16
)
PLANS = {
    "news": Starter(
        ["real", "fake", "satire"],
        ADAPTER.replace(
            max_tokens=256, pooling="tokens", head="linear", ngram_weight=0.25, epochs=1, balance="oversample"
        ),
        [
            Part("articles/golbeck.jsonl", whole("fake", "satire")),
            Part("articles/horne-buzzfeed.jsonl", whole("real", "fake")),
            Part("articles/fakenewsnet-buzzfeed.jsonl", whole("fake")),
            Part("articles/satire-outlets.jsonl", {"satire": ("satire", None), "real": ("real", 480)}),
            Part("articles/celebrity.jsonl", {"fake": ("fake", 50), "real": ("real", 50)}),
            Part(
                "articles/veracity-buzzfeed.jsonl",
                {"false": ("fake", None), "partially false": ("fake", None)},
            ),
            # Most fakes are about the 2016 US election, so the topic must be as common among real articles.
            Part(
                "articles/veracity-buzzfeed.jsonl",
                {"true": ("real", 450)},
                {"politi.co", "cnn.it", "abcn.ws"},
            ),
            Part(
                "articles/fakenewscorpus-sample.jsonl",
                {"fake": ("fake", 80), "conspiracy": ("fake", None), "junksci": ("fake", None)},
            ),
            Part("articles/allsides.jsonl.gz", {"": ("real", 650)}, MAINSTREAM),
        ],
        ["articles/horne.jsonl"],
    ),
    "tweets": Starter(
        ["real", "fake", "satire", "other"],
        ADAPTER.replace(max_tokens=128, ngram_weight=0.5).merge({"abstention": {"accusing_certainty": 0.9}}),
        [
            Part("tweets/constraint.train.jsonl", whole("real", "fake")),
            Part("tweets/satire-accounts.jsonl", whole("real", "satire")),
            Part("tweets/onion-or-not.jsonl.gz", {"satire": ("satire", 1000), "real": ("real", 1000)}),
            Part("tweets/irony.train.jsonl", {"non-irony": ("other", None), "irony": ("other", 600)}),
            Part(
                "tweets/offensive.train.jsonl.gz",
                {"not-offensive": ("other", 1400), "offensive": ("other", 200)},
            ),
        ],
        ["tweets/constraint.val.jsonl", "tweets/sentiment.val.jsonl"],
    ),
}


def main(
    data: Path, names: Annotated[list[str] | None, typer.Argument()] = None, out: Path = STARTERS
) -> None:
    for name in names or PLANS:
        plan, chance = PLANS[name], random.Random(42)
        # Whole outlets are held out, so the thresholds of `news` are set on sources that it never saw.
        drawn = [
            Example(each.item, each.label, outlet(each.item) or part.file if name == "news" else None)
            for part in plan.parts
            for each in part.examples(data, chance, but=set(LEFT_OUT))
        ]
        tests = [example.item for example in read_examples(data / file for file in plan.never)]
        notes = {
            "use": "Judges writing style in English. It does not check facts.",
            "training_sets": {part.file: CREDITS[part.file] for part in plan.parts},
            "never_trained_on": plan.never,
        }
        card = fit(distinct(drawn, tests), out / name, plan.recipe, labels=plan.labels, notes=notes)
        print(card.model_dump_json(indent=2))


if __name__ == "__main__":
    typer.run(main)
