"""Engines, which run a network for serving: documents in, logits out. This file has the general ones."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from feedlabel.model.batch import Batch
from feedlabel.model.encoded import Encoded, within_budget
from feedlabel.model.encoder import Encoder

Engine = Callable[[Sequence[Encoded]], Tensor]  # (documents, labels), in order, on the CPU
Head = Callable[[Tensor, Batch], Tensor]

_CPU = torch.device("cpu")
_MOST_STREAM_TOKENS, _LEAST_STREAM_TOKENS = 1024, 256  # more leaves a core's cache; fewer wastes its time
_ROWS, _CLS_ROWS = 32, 16  # oneDNN compiles a kernel for each number of rows, so they are rounded up


class Plain:
    """One batch after another, on any device."""

    def __init__(self, encoder: Encoder, head: Head, where: torch.device, budget: int) -> None:
        self.encoder, self.head, self.where, self.budget = encoder, head, where, budget

    def __call__(self, documents: Sequence[Encoded]) -> Tensor:
        groups = list(within_budget(documents, self.budget))
        # A GPU works on one batch while the next is packed: nothing waits for it before the end.
        return in_order(groups, [self.run([documents[index] for index in group]) for group in groups])

    @torch.inference_mode()
    def run(self, documents: Sequence[Encoded]) -> Tensor:
        batch = Batch.pack(documents, self.where)
        return self.head(self.encoder(batch).float(), batch)


class Streams:
    """A batch on each core. Cores that shared one would all stop whenever any was lent to Kafka or Redis."""

    def __init__(self, encoder: Encoder, head: Head) -> None:
        self.encoder, self.head, self.cores = encoder, head, torch.get_num_threads()
        self._callers = threading.local()  # a pool for each, so that one can be paused without the others

    def __call__(self, documents: Sequence[Encoded]) -> Tensor:
        tokens = sum(document.tokens for document in documents)
        rounds = -(-tokens // (self.cores * _MOST_STREAM_TOKENS))
        budget = min(tokens * 9 // (8 * rounds * self.cores), _MOST_STREAM_TOKENS)
        groups = list(within_budget(documents, max(budget, _LEAST_STREAM_TOKENS)))[::-1]
        if len(groups) > self.cores > 1:  # the last are halved, so that the cores finish together
            last = groups[-self.cores :]
            groups[-self.cores :] = [half for group in last for half in (group[::2], group[1::2]) if half]
        batches = [[documents[index] for index in group] for group in groups]
        if len(batches) * 2 <= self.cores or self.cores == 1:  # too few to go round: the cores share each
            return in_order(groups, [self.run(batch) for batch in batches])
        if not hasattr(self._callers, "pool"):
            self._callers.pool = ThreadPoolExecutor(self.cores, "stream", _keep_to_one_core)
        running = [self._callers.pool.submit(contextvars.copy_context().run, self.run, b) for b in batches]
        return in_order(groups, [each.result() for each in running])

    @torch.inference_mode()
    def run(self, documents: Sequence[Encoded]) -> Tensor:
        batch = Batch.pack(documents, _CPU)
        tokens, cls = len(batch.ids), len(batch.cls)
        filled = batch.filled(tokens + -tokens % _ROWS, cls + -cls % _CLS_ROWS) if tokens % _ROWS else batch
        return self.head(self.encoder(filled)[:cls].float(), batch)


def in_order(groups: list[list[int]], logits: list[Tensor]) -> Tensor:
    return torch.cat(logits).cpu()[torch.tensor([index for group in groups for index in group]).argsort()]


def _keep_to_one_core() -> None:
    from threadpoolctl import threadpool_limits  # here, so that benchmarks/gpu.py runs without it

    torch.get_num_threads()  # torch sets a thread's limit on first use, and would undo ours
    threadpool_limits(1, "openmp")
