"""Labelled examples, read through the one file reader, and made ready for a recipe."""

import hashlib
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from feedlabel.errors import InputError
from feedlabel.model.recipe import Recipe
from feedlabel.model.text import Document, document_of
from feedlabel.producer import BadRow, Deletion, ReadOptions, read
from feedlabel.schemas import Item
from feedlabel.terminal import note

MAX_LABELS = 1000
_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Example:
    item: Item
    label: str
    group: str | None = None  # examples of one group are never split between training and scoring


@dataclass(frozen=True)
class Dataset:
    """Examples that have text under a recipe, with that text normalised."""

    examples: list[Example]
    documents: list[Document]
    labels: list[str]

    @classmethod
    def prepare(
        cls, examples: Sequence[Example], recipe: Recipe, labels: Sequence[str] | None = None
    ) -> Self:
        pairs = [(example, document_of(example.item, recipe)) for example in examples]
        if empty := [example.item.id for example, document in pairs if document.is_empty]:
            note(
                f"Skipping {len(empty):,} examples with no text to read, such as id {empty[0]}.",
                style="yellow",
            )
        pairs = [(example, document) for example, document in pairs if not document.is_empty]
        found = sorted({example.label for example, _ in pairs})
        if len(found) < 2:
            raise InputError(
                f"Training needs text under two labels or more; found {', '.join(found) or 'none'}."
            )
        if len(found) > MAX_LABELS:
            raise InputError(
                f"Found {len(found):,} labels, over the limit of {MAX_LABELS:,}. Is it the right column?"
            )
        if labels and sorted(labels) != found:
            raise InputError(
                f"The labels are {', '.join(labels)}, but those with text are {', '.join(found)}."
            )
        return cls(
            [example for example, _ in pairs], [document for _, document in pairs], list(labels or found)
        )

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def targets(self) -> list[int]:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return [numbers[example.label] for example in self.examples]

    @property
    def fingerprint(self) -> str:
        rows = [
            (e.item.id, e.label, e.group, d.hash) for e, d in zip(self.examples, self.documents, strict=True)
        ]
        return fingerprint(rows)

    def part(self, indices: Iterable[int]) -> "Dataset":
        chosen = sorted(indices)
        return Dataset([self.examples[i] for i in chosen], [self.documents[i] for i in chosen], self.labels)

    def without(self, indices: Iterable[int]) -> "Dataset":
        return self.part(set(range(len(self))) - set(indices))


def marks_of(documents: Sequence[Document]) -> dict[str, Tensor]:
    """31 bits of each text's hash, by which `accelerate` tells what a bundle was trained on."""
    return {"hashes": torch.tensor([int(each.hash[:8], 16) >> 1 for each in documents], dtype=torch.int32)}


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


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
            examples.append(Example(row.item, row.label, row.group))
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
    return [
        Example(each.item, chosen.get(each.label.casefold(), each.label), each.group) for each in examples
    ]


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
