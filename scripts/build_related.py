"""Write the related articles that benchmarks/best.sh trains on first.

python scripts/build_related.py DATA_FOLDER OUT.jsonl

None is from an outlet of Golbeck et al.'s or an unknown one, and none repeats a story of theirs or Horne's.
"""

import json
import random
from pathlib import Path

import typer
from public_sets import Part, distinct, outlet, whole

from feedlabel.training import read_examples
from feedlabel.training.related import apart_from

PARTS = [
    Part("articles/satire-outlets.jsonl", {"satire": ("satire", None), "real": ("real", 220)}),
    Part("articles/fakenewsnet-buzzfeed.jsonl", whole("fake")),
    Part("articles/veracity-buzzfeed.jsonl", {"false": ("fake", None), "partially false": ("fake", None)}),
    Part("articles/veracity-snopes.jsonl", {"false": ("fake", None)}),
    Part(
        "articles/fakenewscorpus-sample.jsonl",
        {"fake": ("fake", 100), "conspiracy": ("fake", None), "unreliable": ("fake", None)},
    ),
    Part("articles/allsides.jsonl.gz", {"": ("real", 80)}, {"npr.org", "usatoday.com"}),
]


def main(data: Path, out: Path) -> None:
    scored = read_examples([data / "articles/golbeck.jsonl", data / "articles/horne.jsonl"])
    chance, outlets = random.Random(42), {None, *(outlet(each.item) for each in scored)}
    drawn = [example for part in PARTS for example in part.examples(data, chance, but=outlets)]
    rows = (
        each.item.model_dump(exclude_none=True) | {"label": each.label}
        for each in apart_from(distinct(drawn, []), scored)
    )
    out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
