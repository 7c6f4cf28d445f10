"""Near-duplicate texts, which flatter a score when one is trained on and its twin is held out."""

import re
from collections.abc import Sequence

import numpy as np
from datasketch import MinHash, MinHashLSH
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

_NEAR = 0.5  # Jaccard similarity of word triples
_SAME = 0.9
_WORD = re.compile(r"\w+")


class NearDuplicates:
    """An index of texts. `groups` has a number for each, which near-duplicates share."""

    def __init__(self, texts: Sequence[str]) -> None:
        # The index is asked for looser matches than are kept, because it misses some at its own threshold.
        self._index = MinHashLSH(threshold=_NEAR - 0.1)
        self._blank = MinHash()
        self._sketches: dict[int, MinHash] = {}
        self.groups = DisjointSet(range(len(texts)))
        for number, text in enumerate(texts):
            sketch = self._sketch(text)
            near = self._near(sketch)
            for other in sorted(near):
                self.groups.merge(number, other)
            # Indexing every copy of a much-repeated post would make each later query slower.
            if max(near.values(), default=0) < _SAME:
                self._index.insert(number, sketch)
                self._sketches[number] = sketch

    def __contains__(self, text: object) -> bool:
        return bool(self._near(self._sketch(str(text))))

    def _sketch(self, text: str) -> MinHash:
        words = _WORD.findall(text.casefold()) or [text]
        sketch = self._blank.copy()
        sketch.update_batch({" ".join(words[i : i + 3]).encode() for i in range(max(len(words) - 2, 1))})
        return sketch

    def _near(self, sketch: MinHash) -> dict[int, float]:
        similarities = {other: sketch.jaccard(self._sketches[other]) for other in self._index.query(sketch)}
        return {other: similarity for other, similarity in similarities.items() if similarity >= _NEAR}


def duplicate_groups(texts: Sequence[str], named: Sequence[str | None] = ()) -> NDArray[np.int64]:
    """A group number for each text. Near-duplicates share one, as do texts with the same name in `named`."""
    groups = NearDuplicates(texts).groups
    first: dict[str, int] = {}
    for number, name in enumerate(named):
        if name is not None:
            groups.merge(number, first.setdefault(name, number))
    return np.array([groups[number] for number in range(len(texts))], dtype=np.int64)
