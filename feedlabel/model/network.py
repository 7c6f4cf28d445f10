"""The network: an encoder, and a head that turns a document's CLS vectors into logits."""

from typing import Any

import torch
from torch import Tensor, nn

from feedlabel.model.batch import Batch
from feedlabel.model.encoder import encoder_for
from feedlabel.model.layouts import layout_of
from feedlabel.model.recipe import Recipe


class Head(nn.Module):
    """Pools each window's CLS vectors, averages a document's windows, and classifies the result.

    `concat` is Low et al.'s head, and `linear` Hartl's. `mean` and `attention` stay small however many slots.
    """

    def __init__(self, recipe: Recipe, width: int, labels: int) -> None:
        super().__init__()
        self.kind = recipe.head
        self.slots = layout_of(recipe).slots
        pooled = width * self.slots if self.kind == "concat" else width
        if self.kind == "attention":
            self.query = nn.Parameter(torch.zeros(width))
        self.dense = None if self.kind == "linear" else nn.Linear(pooled, pooled)
        self.dropout = nn.Dropout(0.1)
        self.out = nn.Linear(pooled, labels)

    def forward(self, vectors: Tensor, batch: Batch) -> Tensor:
        """(CLS tokens, width) to (documents, labels)."""
        pooled = self.pool(vectors, batch)
        logits: Tensor = self.out(self.dropout(self.dense(pooled).relu() if self.dense else pooled))
        return logits

    def pool(self, vectors: Tensor, batch: Batch) -> Tensor:
        """A vector for each document. Nothing here makes the host wait for a GPU."""
        present = torch.arange(self.slots, device=vectors.device) < batch.cls_counts[:, None]
        slots = vectors.new_zeros(*present.shape, vectors.shape[-1])  # (windows, slots, width)
        slots = slots.masked_scatter(present[..., None], vectors)
        if self.kind == "concat":
            pooled = slots.flatten(1)
        elif self.kind == "attention":
            weights = (slots @ self.query).masked_fill(~present, -torch.inf).softmax(1)
            pooled = (weights[..., None] * slots).sum(1)
        else:
            pooled = slots.sum(1) / batch.cls_counts[:, None]
        totals = pooled.new_zeros(batch.documents, pooled.shape[-1]).index_add(0, batch.owners, pooled)
        counts = pooled.new_zeros(batch.documents).index_add(0, batch.owners, pooled.new_ones(len(pooled)))
        return totals / counts[:, None]


class Network(nn.Module):
    def __init__(self, base: Any, recipe: Recipe, labels: int) -> None:
        super().__init__()
        self.base = base
        self.encoder = encoder_for(base, recipe.training.attention_dropout, recipe.pooling == "tokens")
        self.head = Head(recipe, base.config.hidden_size, labels)

    def place(self, where: torch.device, dtype: torch.dtype) -> None:
        """For serving. Parameters only: rotary models keep frequencies in buffers, which need float32."""
        self.to(where)
        for parameter in self.base.parameters():
            parameter.data = parameter.data.to(dtype, copy=True)

    def forward(self, batch: Batch) -> Tensor:
        """Logits, (documents, labels). The head works in float32 whatever the encoder's type."""
        vectors = self.encoder(batch).float()
        with torch.autocast(vectors.device.type, enabled=False):
            logits: Tensor = self.head(vectors, batch)
        return logits
