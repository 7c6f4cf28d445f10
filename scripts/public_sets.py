"""Training examples drawn from the public data sets, with their labels mapped and their shortcuts blurred."""

import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from feedlabel.producer import Row, read
from feedlabel.schemas import Item
from feedlabel.training import Example
from feedlabel.training.duplicates import duplicate_groups

_TWEETEVAL = "Barbieri et al. 2020. Terms: the task's and Twitter's."
CREDITS = {
    "articles/allsides.jsonl.gz": "Baly et al. 2020; unlabelled, taken as real by outlet. Terms: Apache-2.0.",
    "articles/celebrity.jsonl": "Pérez-Rosas et al. 2018. Terms: none stated; cite.",
    "articles/fakenewscorpus-sample.jsonl": "Szpakowski. Terms: Apache-2.0.",
    "articles/fakenewsnet-buzzfeed.jsonl": "Shu et al. 2017. Terms: © Arizona Board of Regents; cite.",
    "articles/golbeck.jsonl": "Golbeck et al. 2018. Terms: cite.",
    "articles/horne-buzzfeed.jsonl": "Horne and Adali 2017; BuzzFeed News. Terms: redistribute with notice.",
    "articles/satire-outlets.jsonl": "natalie-h/Capstone_Satirical-News-Classifier. Terms: none stated.",
    "articles/veracity-buzzfeed.jsonl": "Torabi Asr and Taboada 2018; BuzzFeed News. Terms: none stated.",
    "tweets/constraint.train.jsonl": "Patwa et al. 2021. Terms: none stated; cite.",
    "tweets/irony.train.jsonl": f"Van Hee et al. 2018; {_TWEETEVAL}",
    "tweets/offensive.train.jsonl.gz": f"Zampieri et al. 2019; {_TWEETEVAL}",
    "tweets/onion-or-not.jsonl.gz": "Luke Feilberg. Terms: none stated.",
    "tweets/satire-accounts.jsonl": "JehadOumer/RealorFakeorSatire. Terms: none stated.",
}

# These name the outlet, and so give the label away.
FURNITURE = re.compile(
    r"^.{0,40}?\((CNN\w*|Reuters|AP|The Borowitz Report|TheSkunk\.org)\)[ \u2014\u2013-]*"
    r"|% of readers think this story is Fact\. Add your two cents\."
    r"|Headline: Bitcoin & Blockchain Searches Exceed Trump! Blockchain Stocks Are Next!"
    r"|\(Before It.s News\)|^Share \d+ SHARES|^DAVE WEASEL|^Story highlights|\bAdvertisement\b"
    r"|makeamericathebest\.com\s+Your Trusted Source for Faux News\.|WWN Live Show Tickets: Here"
)
OPENING_HANDLES = re.compile(r"^(@\w+\s+)+")
SHORTEST_ARTICLE = 350  # in these sets, a shorter body is a page's menu or teaser


@dataclass(frozen=True)
class Part:
    file: str
    take: dict[str, tuple[str, int | None]]  # the file's label: ours, and at most how many
    sources: set[str] = field(default_factory=set)  # only these, if any are given

    def examples(
        self, data: Path, chance: random.Random, but: set[str | None] | None = None
    ) -> list[Example]:
        """`but` names outlets to leave out."""
        rows = [row for row in read([data / self.file], labelled="" not in self.take) if isinstance(row, Row)]
        chance.shuffle(rows)
        found = [
            Example(_without_shortcuts(row.item, chance), row.label or "")
            for row in rows
            if (not self.sources or row.item.source in self.sources) and outlet(row.item) not in (but or ())
        ]
        if self.file.startswith("articles"):
            found = [each for each in found if len(each.item.text) >= SHORTEST_ARTICLE]
        return [
            Example(example.item, ours)
            for theirs, (ours, most) in self.take.items()
            for example in [each for each in found if each.label == theirs][:most]
        ]


def whole(*labels: str) -> dict[str, tuple[str, int | None]]:
    return {label: (label, None) for label in labels}


def outlet(item: Item) -> str | None:
    """The site without its subdomain. None if unknown, as behind a link shortener or an archive."""
    if "." not in (item.source or "") or item.source in {
        "goo.gl",
        "t.co",
        "bit.ly",
        "archive.is",
        "archive.li",
    }:
        return None
    parts = item.source.split(".")
    return ".".join(parts[-3:] if parts[-2] in {"co", "com"} else parts[-2:])


def distinct(examples: list[Example], tests: list[Item]) -> list[Example]:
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


def _without_shortcuts(item: Item, chance: random.Random) -> Item:
    """Blur what marks a data set rather than a label: furniture, having a title, title case, replies."""
    text, title = FURNITURE.sub("", item.text.removeprefix(item.title or "")).strip(), item.title
    if title and text and chance.random() < 0.15:
        title = None
    if item.kind == "tweet":
        if chance.random() < 0.7:
            text = OPENING_HANDLES.sub("", text) or text
        if chance.random() < 0.15:
            text = text.capitalize()
    return item.model_copy(update={"text": text, "title": title})
