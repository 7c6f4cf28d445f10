"""Splits that keep each label's share, and keep near-duplicates on one side."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from feedlabel.model.text import Document
from feedlabel.training.duplicates import duplicate_groups


def hold_out(documents: Sequence[Document], labels: Sequence[str], share: float, seed: int) -> set[int]:
    """Indices of at most `share` of each label's examples, rounded up. Every label keeps some to train on."""
    if not share:
        return set()
    members = defaultdict(list)
    for index, group in enumerate(duplicate_groups([f"{each.title} {each.body}" for each in documents])):
        members[group].append(index)
    groups = list(members.values())
    room = Counter(
        {label: min(int(np.ceil(count * share)), count - 1) for label, count in Counter(labels).items()}
    )
    held: set[int] = set()
    for number in np.random.default_rng(seed).permutation(len(groups)):
        wanted = Counter(labels[index] for index in groups[number])
        if wanted <= room:
            room -= wanted
            held.update(groups[number])
    return held
