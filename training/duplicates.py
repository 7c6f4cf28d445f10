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


def duplicate_groups(texts: Sequence[str]) -> NDArray[np.int64]:
    """A group number for each text; near-duplicates share one."""
    # The index is asked for looser matches than are kept, because it misses some at its own threshold.
    index = MinHashLSH(threshold=_NEAR - 0.1)
    groups = DisjointSet(range(len(texts)))
    indexed: dict[int, MinHash] = {}
    for number, sketch in enumerate(MinHash.generator(_triples(text) for text in texts)):
        similarities = {other: sketch.jaccard(indexed[other]) for other in index.query(sketch)}
        for other, similarity in sorted(similarities.items()):
            if similarity >= _NEAR:
                groups.merge(number, other)
        # Indexing every copy of a much-repeated post would make each later query slower.
        if max(similarities.values(), default=0) < _SAME:
            index.insert(number, sketch)
            indexed[number] = sketch
    return np.array([groups[number] for number in range(len(texts))], dtype=np.int64)


def _triples(text: str) -> set[bytes]:
    words = _WORD.findall(text.casefold()) or [text]
    return {" ".join(words[start : start + 3]).encode() for start in range(max(len(words) - 2, 1))}
