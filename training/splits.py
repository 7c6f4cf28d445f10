"""Splits that keep each label's share, and keep near-duplicates and named groups on one side."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from feedlabel.errors import InputError
from feedlabel.training.dataset import Dataset
from feedlabel.training.duplicates import duplicate_groups


def groups_of(data: Dataset, named: Sequence[str | None] | None = None) -> NDArray[np.int64]:
    """Near-duplicates share a number, as do examples of one group, or else of one name in `named`."""
    texts = [document.body or document.title for document in data.documents]
    return duplicate_groups(texts, [example.group for example in data.examples] if named is None else named)


def hold_out(data: Dataset, share: float, seed: int) -> set[int]:
    """Indices of at most `share` of each label's examples, rounded up. Every label keeps some to train on."""
    if not share:
        return set()
    members = defaultdict(list)
    for index, group in enumerate(groups_of(data)):
        members[group].append(index)
    groups, targets = list(members.values()), data.targets
    room = Counter({target: min(math.ceil(n * share), n - 1) for target, n in Counter(targets).items()})
    held: set[int] = set()
    for number in np.random.default_rng(seed).permutation(len(groups)):
        wanted = Counter(targets[index] for index in groups[number])
        if wanted <= room:
            room -= wanted
            held.update(groups[number])
    return held


def make_folds(data: Dataset, count: int, groups: NDArray[np.int64] | None, seed: int) -> list[list[int]]:
    """The held-out indices of each stratified fold."""
    if (most := max(Counter(data.targets).values())) < count:
        raise InputError(f"Cannot make {count} folds: the largest label has {most} examples.")
    if groups is not None and (distinct := len(set(groups))) < count:
        raise InputError(f"Cannot make {count} folds from {distinct} groups of related examples.")
    splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(
        count, shuffle=True, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # the report says so, with its name
        folds = [held.tolist() for _, held in splitter.split(data.targets, data.targets, groups)]
    if not all(folds):
        raise InputError(f"Cannot make {count} folds: the groups of related examples are too uneven.")
    return folds
