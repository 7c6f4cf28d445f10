"""The network: an encoder, and a head that turns a document's CLS vectors into logits."""

from typing import Any

import torch
from torch import Tensor, nn

from feedlabel.model.batch import Batch
from feedlabel.model.encoder import encoder_for
from feedlabel.model.layouts import layout_of
from feedlabel.model.recipe import Recipe


class Head(nn.Module):
    """Low et al.'s classifier, over the CLS vectors side by side (`concat`) or their mean."""

    def __init__(self, recipe: Recipe, width: int, labels: int) -> None:
        super().__init__()
        self.pooling = recipe.head
        self.slots = layout_of(recipe).slots
        pooled = width * self.slots if self.pooling == "concat" else width
        self.dense = nn.Linear(pooled, pooled)
        self.dropout = nn.Dropout(0.1)
        self.out = nn.Linear(pooled, labels)

    def forward(self, vectors: Tensor, batch: Batch) -> Tensor:
        """(CLS tokens, width) to (documents, labels)."""
        present = torch.arange(self.slots, device=vectors.device) < batch.cls_counts[:, None]
        slots = vectors.new_zeros(*present.shape, vectors.shape[-1])  # (windows, slots, width)
        slots[present] = vectors
        pooled = slots.flatten(1) if self.pooling == "concat" else slots.sum(1) / batch.cls_counts[:, None]
        totals = pooled.new_zeros(batch.documents, pooled.shape[-1]).index_add(0, batch.owners, pooled)
        pooled = totals / batch.owners.bincount()[:, None]
        logits: Tensor = self.out(self.dropout(self.dense(pooled).relu()))
        return logits


class Network(nn.Module):
    def __init__(self, base: Any, recipe: Recipe, labels: int) -> None:
        super().__init__()
        self.base = base
        self.encoder = encoder_for(base, recipe.training.attention_dropout)
        self.head = Head(recipe, base.config.hidden_size, labels)

    def forward(self, batch: Batch) -> Tensor:
        """Logits, (documents, labels). The head works in float32 whatever the encoder's type."""
        logits: Tensor = self.head(self.encoder(batch).float(), batch)
        return logits
