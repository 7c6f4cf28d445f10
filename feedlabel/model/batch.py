"""Tokens to tensors: windows laid end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from feedlabel.model.attention import attention
from feedlabel.model.encoded import Encoded, Window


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
            ids=on_device(ids, device),
            positions=on_device(np.arange(len(ids)) - starts.repeat(lengths), device),
            cls=on_device(cls_places + starts.repeat(cls_counts), device),
            cls_counts=on_device(cls_counts.copy(), device),
            owners=on_device(np.array([owner for _, owner in owned]), device),
            runs=[Run(len(list(same)), *shape) for shape, same in groupby(shapes)],
            documents=len(documents),
            blend=on_device(np.array(blend, dtype=np.int64).reshape(-1, 2), device).T,
        )

    def filled(self, tokens: int, cls: int) -> Self:
        """For an encoder: with one more window, of no document, that makes up these numbers of tokens."""
        filler = Run(1, tokens - len(self.ids), cls - len(self.cls))
        return replace(
            self,
            ids=functional.pad(self.ids, (0, filler.length)),
            positions=functional.pad(self.positions, (0, filler.length)),
            cls=functional.pad(self.cls, (0, filler.cls)),
            runs=[*self.runs, filler],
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

    def attend(self, query: Tensor, key: Tensor, value: Tensor, *, at_cls: bool, dropout: float) -> Tensor:
        """Within each window. Each is (tokens, heads, size); `at_cls`, the queries are CLS tokens."""

        def by_run(packed: Tensor, lengths: list[int]) -> list[Tensor]:
            """A (windows, heads, length, size) view for each run."""
            parts = packed.split([run.windows * n for run, n in zip(self.runs, lengths, strict=True)])
            return [
                part.view(run.windows, length, *packed.shape[1:]).transpose(1, 2)
                for part, run, length in zip(parts, self.runs, lengths, strict=True)
            ]

        lengths = [run.length for run in self.runs]
        queries = by_run(query, [run.cls for run in self.runs] if at_cls else lengths)
        mixed = [
            attention(q, k, v, dropout).transpose(1, 2).flatten(0, 1)
            for q, k, v in zip(queries, by_run(key, lengths), by_run(value, lengths), strict=True)
        ]
        return torch.cat(mixed) if len(mixed) > 1 else mixed[0]

    def window_means(self, hidden: Tensor) -> Tensor:
        """(tokens, width) to (CLS tokens, width): for each, the mean of its window, in float32."""
        parts = hidden.split([run.windows * run.length for run in self.runs])
        return torch.cat(
            [
                part.view(run.windows, run.length, -1).float().mean(1).repeat_interleave(run.cls, 0)
                for part, run in zip(parts, self.runs, strict=True)
            ]
        )


def on_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU overlaps the work that it already has."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _own_windows(document: Encoded) -> list[Window]:
    return document.windows[:1] if document.blended else document.windows
