"""Tokens to tensors: windows laid end to end, with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from feedlabel.model.preprocessor import Encoded, Window


class Run(NamedTuple):
    """Neighbouring windows of one shape, which attention takes together with no mask."""

    windows: int
    length: int
    cls: int


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # (tokens,)
    positions: Tensor  # (tokens,) each token's place in its window
    cls: Tensor  # (CLS tokens,) indices into ids
    cls_counts: Tensor  # (windows,)
    owners: Tensor  # (windows,) the document that each window belongs to
    runs: list[Run]
    documents: int
    blend: Tensor  # (2, extra tokens) ids of a blended document's later windows, over their index into `ids`

    @classmethod
    def pack(cls, documents: Sequence[Encoded], device: torch.device) -> Self:
        owned = sorted(
            (
                (window, owner)
                for owner, document in enumerate(documents)
                for window in _own_windows(document)
            ),
            key=lambda pair: (len(pair[0].ids), len(pair[0].cls)),
        )
        windows = [window for window, _ in owned]
        shapes = [(len(window.ids), len(window.cls)) for window in windows]
        lengths, cls_counts = np.array(shapes, dtype=np.int64).T
        starts = lengths.cumsum() - lengths
        ids = np.fromiter(chain.from_iterable(window.ids for window in windows), np.int64)
        cls_places = np.fromiter(chain.from_iterable(window.cls for window in windows), np.int64)
        blend = [
            (token, start + place)
            for start, (_, owner) in zip(starts.tolist(), owned, strict=True)
            if documents[owner].blended
            for window in documents[owner].windows[1:]
            for place, token in enumerate(window.ids)
        ]
        return cls(
            ids=torch.as_tensor(ids, device=device),
            positions=torch.as_tensor(np.arange(len(ids)) - starts.repeat(lengths), device=device),
            cls=torch.as_tensor(cls_places + starts.repeat(cls_counts), device=device),
            cls_counts=torch.as_tensor(cls_counts, device=device),
            owners=torch.tensor([owner for _, owner in owned], device=device),
            runs=[Run(len(list(same)), *shape) for shape, same in groupby(shapes)],
            documents=len(documents),
            blend=torch.tensor(blend, dtype=torch.int64, device=device).reshape(-1, 2).T,
        )

    def word_vectors(self, embedding: nn.Module) -> Tensor:
        """(tokens, width). Where windows are blended, the mean of those that reach each position."""
        vectors: Tensor = embedding(self.ids)
        ids, places = self.blend
        if not len(ids):
            return vectors
        counts = 1 + places.bincount(minlength=len(vectors))[:, None]
        means: Tensor = vectors.float().index_add(0, places, embedding(ids).float()) / counts
        return means.to(vectors.dtype)


def _own_windows(document: Encoded) -> list[Window]:
    return document.windows[:1] if document.blended else document.windows


def within_budget(documents: Sequence[Encoded], budget: int) -> Iterator[list[int]]:
    """Indices of the documents, in groups of like length that each hold at most `budget` tokens.

    A document that is over the budget by itself goes alone.
    """
    sizes = [document.tokens for document in documents]
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and tokens + sizes[index] > budget:
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += sizes[index]
    if group:
        yield group
