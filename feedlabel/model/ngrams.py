"""A linear model over hashed character n-grams. It needs no tokenizer, and takes microseconds a text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from feedlabel.model.text import Document, characters

BITS = 18
_LONGEST = 5
_MULTIPLIER = np.uint32(0x9E3779B1)
_DOCUMENTS_AT_ONCE = 128  # their n-grams then stay in the CPU's cache
MOST_CHARACTERS = 3000


@dataclass(frozen=True)
class Ngrams:
    rarity: NDArray[np.float32]  # (buckets,) inverse document frequency
    weights: NDArray[np.float32]  # (buckets, labels)
    bias: NDArray[np.float32]  # (labels,)

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(**{name: tensor.float().numpy() for name, tensor in tensors.items()})

    def tensors(self) -> dict[str, Tensor]:
        """For a bundle, in half precision."""
        return {name: torch.tensor(values).half() for name, values in vars(self).items()}

    def logits(self, documents: Sequence[Document]) -> NDArray[np.float32]:
        logits: NDArray[np.float32] = weighted(present(documents), self.rarity) @ self.weights + self.bias
        return logits


def coverage(document: Document) -> float:
    whole = _text(document, None)
    return 1.0 if len(whole) <= MOST_CHARACTERS else characters(whole[:MOST_CHARACTERS]) / characters(whole)


def present(documents: Sequence[Document]) -> csr_array:
    """(documents, buckets): 1 where a document has an n-gram that falls in the bucket."""
    parts = [
        _buckets(documents[start : start + _DOCUMENTS_AT_ONCE])
        for start in range(0, max(len(documents), 1), _DOCUMENTS_AT_ONCE)
    ]
    buckets, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    rows = (np.ones(len(buckets), np.float32), buckets, np.append(0, counts.cumsum()))
    return csr_array(rows, shape=(len(documents), 2**BITS))


def weighted(counts: csr_array, rarity: NDArray[np.float32]) -> csr_array:
    """Each n-gram weighed by its rarity, in rows of length 1."""
    values = rarity[counts.indices]
    lengths = np.sqrt(np.add.reduceat(values * values, counts.indptr[:-1]))
    values /= lengths.repeat(np.diff(counts.indptr))
    return csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


def _text(document: Document, most: int | None) -> str:
    return (f"{document.title} {document.body[:most]}" if document.title else document.body)[:most]


def _buckets(documents: Sequence[Document]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each document's distinct buckets, end to end, and how many it has."""
    # The padding keeps one document's n-grams from reaching into the next.
    padding = " " * (_LONGEST - 1)
    texts = [f" {_text(each, MOST_CHARACTERS)}{padding}".encode() for each in documents]
    sizes = np.array([len(text) for text in texts], dtype=np.int64)
    stream = np.frombuffer(b"".join(texts) + padding.encode(), np.uint8).astype(np.uint32)
    owners = np.arange(len(texts), dtype=np.uint32).repeat(sizes) << BITS
    hashes, keys = np.ones(len(owners), np.uint32), []
    for size in range(_LONGEST):
        hashes = (hashes + stream[size : size + len(owners)]) * _MULTIPLIER
        keys.append(owners | (hashes >> (32 - BITS)))
        hashes ^= hashes >> 15
    ends = sizes.cumsum()
    stacked = np.stack(keys)
    for back in range(1, _LONGEST):  # n-grams that start in the padding become a plain space
        stacked[:, ends - back] = stacked[0, ends - 1]
    ordered = np.sort(stacked, axis=None)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
    return (distinct & (2**BITS - 1)).astype(np.int64), np.bincount(distinct >> BITS, minlength=len(texts))
