"""Labelled examples, made ready for a recipe."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from feedlabel.errors import InputError
from feedlabel.model.base import sha256
from feedlabel.model.recipe import Recipe
from feedlabel.model.text import Document, document_of
from feedlabel.producer.examples import Example
from feedlabel.terminal import note

MAX_LABELS = 1000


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
        if empty := [each.place or f"id {each.item.id}" for each, document in pairs if document.is_empty]:
            note(
                f"Skipping {len(empty):,} examples with no text to read, such as {empty[0]}.",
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


def contents_of(names: Iterable[str | Path | None]) -> list[str]:
    """Digests of those that are files or folders here, which can change under the same name."""
    paths = [Path(name) for name in names if name]
    shown = (
        file
        for path in paths
        for file in (path, *sorted(path.rglob("*")))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    return [sha256(file) for file in shown if file.is_file()]


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
