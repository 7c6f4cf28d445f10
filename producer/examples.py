"""Labelled rows as examples to train on. It needs no torch, so a bad file is refused before that loads."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from feedlabel.errors import InputError
from feedlabel.producer.reader import read
from feedlabel.producer.rows import BadRow, Deletion, ReadOptions
from feedlabel.schemas import Item

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Example:
    item: Item
    label: str
    group: str | None = None  # examples of one group are never split between training and scoring
    place: str | None = field(default=None, compare=False)  # such as "posts.csv line 12"


def read_examples(sources: Iterable[str | Path], options: ReadOptions | None = None) -> list[Example]:
    """Every row, or an InputError that lists those with a fault: training never drops rows silently.

    Labels that differ only in letter case are one label, under its commonest spelling.
    """
    examples: list[Example] = []
    bad: list[BadRow] = []
    for row in read(sources, options, labelled=True):
        if isinstance(row, BadRow):
            bad.append(row)
        elif isinstance(row, Deletion) or row.label is None:
            bad.append(BadRow(row.place, "no label"))
        else:
            examples.append(Example(row.item, row.label, row.group, row.place))
    if bad:
        shown = "; ".join(str(row) for row in bad[:_PROBLEMS_SHOWN])
        raise InputError(f"Cannot train on {len(bad):,} of {len(bad) + len(examples):,} rows. {shown}")
    if options and options.group_column and not any(example.group for example in examples):
        raise InputError(f"No row has a value in the column '{options.group_column}'.")
    commonest = [label for label, _ in Counter(example.label for example in examples).most_common()]
    return respell(examples, commonest)


def respell(examples: Iterable[Example], spellings: Sequence[str]) -> list[Example]:
    """Give each label the first of `spellings` that differs from it only in case."""
    chosen = {label.casefold(): label for label in reversed(spellings)}
    return [replace(each, label=chosen.get(each.label.casefold(), each.label)) for each in examples]


def select(examples: Sequence[Example], labels: Sequence[str], most_per_label: int | None) -> list[Example]:
    """Those with one of `labels`, if any are given, and at most so many of each, drawn with a fixed seed."""
    by_label = defaultdict(list)
    for index, example in enumerate(examples):
        by_label[example.label.casefold()].append(index)
    if unknown := [label for label in labels if label.casefold() not in by_label]:
        found = ", ".join(examples[indices[0]].label for indices in by_label.values())
        raise InputError(f"No example has the label '{unknown[0]}'; found {found}.")
    kept = []
    for label in {label.casefold() for label in labels} or by_label:
        indices = by_label[label]
        kept += random.Random(0).sample(indices, min(most_per_label or len(indices), len(indices)))
    return [examples[index] for index in sorted(kept)]
