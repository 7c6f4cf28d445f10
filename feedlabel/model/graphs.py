"""The GPU's engine: attention with no padding, replayed as a CUDA graph for each of a few batch sizes."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn

from feedlabel.model.batch import Batch, on_device
from feedlabel.model.encoded import Encoded
from feedlabel.model.encoder import Encoder
from feedlabel.model.engine import Head, Plain

_LEAST_TOKENS = 512
_SHORT = 128  # attention's grid grows with the longest window, so batches of tweets get graphs of their own
_TOKENS_PER_WINDOW = 8


@dataclass(frozen=True)
class _Frame(Batch):
    """A batch at fixed addresses. Rows past the last window belong to none, and attention leaves them out."""

    starts: Tensor  # (2, windows + 1) where each window starts: in `ids`, and in `cls`
    longest: int
    most_cls: int

    @classmethod
    def empty(cls, tokens: int, longest: int, slots: int, where: torch.device) -> "_Frame":
        windows = tokens // _TOKENS_PER_WINDOW
        ids, positions, at_cls, unused = (
            torch.zeros(size, dtype=torch.int64, device=where)
            for size in (tokens, tokens, min(windows * slots, tokens), 0)
        )
        starts = torch.arange(windows + 1, dtype=torch.int32, device=where).repeat(2, 1)
        return cls(ids, positions, at_cls, unused, unused, [], 0, unused.view(2, 0), starts, longest, slots)

    def holds(self, batch: Batch) -> bool:
        return (
            len(batch.ids) <= len(self.ids)
            and len(batch.cls) <= len(self.cls)
            and len(batch.owners) < self.starts.shape[1]
            and batch.runs[-1].length <= self.longest
            and not batch.blend.numel()
        )

    def load(self, batch: Batch) -> None:
        for name in ("ids", "positions", "cls"):
            getattr(self, name)[: len(getattr(batch, name))].copy_(getattr(batch, name))
        runs = np.array(batch.runs)
        sizes = np.zeros(self.starts.shape, np.int32)
        sizes[:, 1 : len(batch.owners) + 1] = runs[:, 1:].repeat(runs[:, 0], 0).T
        self.starts.copy_(on_device(sizes.cumsum(1, dtype=np.int32), self.starts.device))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, *, at_cls: bool, dropout: float) -> Tensor:
        asking = (self.starts[1], self.most_cls) if at_cls else (self.starts[0], self.longest)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # which takes the empty windows at the end
            mixed = varlen_attn(query, key, value, asking[0], self.starts[0], asking[1], self.longest)
        assert isinstance(mixed, Tensor)
        return mixed

    def window_means(self, hidden: Tensor) -> Tensor:
        def windows_of(rows: int, starts: Tensor) -> Tensor:
            places = torch.arange(rows, dtype=torch.int32, device=hidden.device)
            return torch.searchsorted(starts, places, right=True) - 1

        totals = hidden.new_zeros(self.starts.shape[1], hidden.shape[1], dtype=torch.float32)
        totals.index_add_(0, windows_of(len(hidden), self.starts[0]), hidden.float())
        means = totals / functional.pad(self.starts[0].diff(), (0, 1)).clamp(min=1)[:, None]
        return means[windows_of(len(self.cls), self.starts[1])]


class _Graph:
    """The encoder's work on one frame. Away from CUDA, as in tests, it is run and not replayed."""

    def __init__(self, encoder: Encoder, frame: _Frame, pool: object) -> None:
        self.encoder, self.frame = encoder, frame
        self._graph: torch.cuda.CUDAGraph | None = None
        if frame.ids.is_cuda:
            encoder(frame)  # libraries set themselves up on a first call, which a graph cannot hold
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                self._vectors = encoder(frame)

    def __call__(self) -> Tensor:
        if self._graph is None:
            return self.encoder(self.frame)
        self._graph.replay()
        return self._vectors


class Graphs(Plain):
    """For a `PackedEncoder` in half precision. A batch that fits no frame goes the plain way."""

    @torch.inference_mode()
    def __init__(
        self, encoder: Encoder, head: Head, where: torch.device, budget: int, longest: int, slots: int
    ) -> None:
        super().__init__(encoder, head, where, budget)
        self._lock = threading.Lock()
        sizes = [budget >> halvings for halvings in range(max(budget // _LEAST_TOKENS, 1).bit_length())]
        with torch.cuda.device(where if where.type == "cuda" else -1):
            pool = torch.cuda.graph_pool_handle() if where.type == "cuda" else None
            # Largest first, so that the smaller ones fit in the memory that it took.
            self._graphs = [
                _Graph(encoder, _Frame.empty(tokens, length, slots, where), pool)
                for tokens in sizes
                for length in sorted({min(_SHORT, longest), longest}, reverse=True)
            ][::-1]

    @torch.inference_mode()
    def run(self, documents: Sequence[Encoded]) -> Tensor:
        batch = Batch.pack(documents, self.where)
        graph = next((each for each in self._graphs if each.frame.holds(batch)), None)
        if graph is None:
            return self.head(self.encoder(batch).float(), batch)
        with self._lock, torch.cuda.device(self.where if self.where.type == "cuda" else -1):
            graph.frame.load(batch)
            vectors = graph()[: len(batch.cls)].to(torch.float32, copy=True)
        return self.head(vectors, batch)
