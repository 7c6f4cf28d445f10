"""Labelled examples, read through the one file reader."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from feedlabel.errors import InputError
from feedlabel.producer import BadRow, ReadOptions, read
from feedlabel.schemas import Item

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Example:
    item: Item
    label: str


def read_examples(sources: Iterable[str | Path], options: ReadOptions | None = None) -> list[Example]:
    """Every row, or an InputError that lists those with a fault: training never drops rows silently.

    Labels that differ only in letter case are one label, under its commonest spelling.
    """
    labelled: list[tuple[Item, str]] = []
    bad: list[BadRow] = []
    for row in read(sources, options, labelled=True):
        if isinstance(row, BadRow):
            bad.append(row)
        elif row.label is None:
            bad.append(BadRow(row.place, "no label"))
        else:
            labelled.append((row.item, row.label))
    if bad:
        shown = "; ".join(str(row) for row in bad[:_PROBLEMS_SHOWN])
        raise InputError(f"Cannot train on {len(bad)} of {len(bad) + len(labelled)} rows. {shown}")
    spellings: dict[str, str] = {}
    for label, _ in Counter(label for _, label in labelled).most_common():
        spellings.setdefault(label.casefold(), label)
    return [Example(item, spellings[label.casefold()]) for item, label in labelled]
