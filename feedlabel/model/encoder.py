"""Encoders: a packed batch in, one vector for each CLS token out.

The weights stay in transformers' own modules, so a checkpoint loads and saves under its usual names.
Only the order of the arithmetic is ours.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from feedlabel.model.batch import Batch


@dataclass(frozen=True)
class _Family:
    """Where a model family keeps each part of the post-norm transformer layer that they all share."""

    layers: str
    parts: dict[str, str]  # by the names that `Block` gives them; a part that is absent does nothing


_BERT = _Family(
    "encoder.layer",
    {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "merge": "attention.output.dense",
        "merge_dropout": "attention.output.dropout",
        "attention_norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "activation": "intermediate.intermediate_act_fn",
        "down": "output.dense",
        "down_dropout": "output.dropout",
        "out_norm": "output.LayerNorm",
    },
)
_DISTILBERT = _Family(
    "transformer.layer",
    {
        "query": "attention.q_lin",
        "key": "attention.k_lin",
        "value": "attention.v_lin",
        "merge": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "up": "ffn.lin1",
        "activation": "ffn.activation",
        "down": "ffn.lin2",
        "down_dropout": "ffn.dropout",
        "out_norm": "output_layer_norm",
    },
)
_FAMILIES = {"bert": _BERT, "roberta": _BERT, "xlm-roberta": _BERT, "distilbert": _DISTILBERT}


class Block:
    """A layer's three dense steps, on transformers' own modules. int8.py has them in whole numbers."""

    def __init__(self, layer: nn.Module, parts: dict[str, str]) -> None:
        self.layer, self.parts = layer, parts

    def part(self, name: str) -> Any:
        """Looked up each time, since adapters come and go."""
        return attrgetter(self.parts[name])(self.layer)

    def run(self, hidden: Tensor, *names: str) -> Tensor:
        return through(self.layer, tuple(self.parts[name] for name in names if name in self.parts), hidden)

    def project(self, wanted: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.run(wanted, "query"), self.run(context, "key"), self.run(context, "value")

    def add_attention(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        """May overwrite `hidden`, as may `add_feed_forward`."""
        return hidden + self.run(mixed, "merge", "merge_dropout")

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.run(hidden, "up", "activation", "down", "down_dropout")


class Encoder(Protocol):
    def __call__(self, batch: Batch) -> Tensor:
        """(CLS tokens, width), in the order of `batch.cls`."""


def encoder_for(model: Any, attention_dropout: float = 0.0, pooled: bool = False) -> Encoder:
    """With `pooled`, a CLS token's vector is its window's mean, over the upper half of the layers."""
    if model.config.model_type in _FAMILIES and not getattr(model.config, "is_decoder", False):
        return PackedEncoder(model, attention_dropout, pooled)
    return StockEncoder(model, pooled)


def first_position(model: Any) -> int:
    """RoBERTa and its kin number their positions from just past the padding id."""
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


class PackedEncoder:
    """BERT, RoBERTa and DistilBERT with no padding, and the last layer only at the CLS tokens."""

    def __init__(self, model: Any, attention_dropout: float, pooled: bool) -> None:
        self.model, self.attention_dropout, self.pooled = model, attention_dropout, pooled
        self.family = _FAMILIES[model.config.model_type]
        self.blocks = [Block(layer, self.family.parts) for layer in attrgetter(self.family.layers)(model)]

    def __call__(self, batch: Batch) -> Tensor:
        hidden = self._embed(batch)  # (tokens, width)
        means = []
        for number, block in enumerate(self.blocks, start=1):
            hidden = self._layer(block, hidden, batch, at_cls=number == len(self.blocks) and not self.pooled)
            if self.pooled and number > len(self.blocks) // 2:
                means.append(batch.window_means(hidden))
        return torch.stack(means).mean(0) if self.pooled else hidden

    def _embed(self, batch: Batch) -> Tensor:
        embeddings = self.model.embeddings
        hidden = batch.word_vectors(embeddings.word_embeddings)
        if self.family is _BERT:
            hidden = hidden + embeddings.token_type_embeddings.weight[0]
        hidden = hidden + embeddings.position_embeddings(batch.positions + first_position(self.model))
        hidden = through(embeddings, ("LayerNorm", "dropout"), hidden)
        # Narrow from the start, as in serving. Left in float32, it would be cast again for each linear layer.
        return hidden.bfloat16() if torch.is_autocast_enabled("cpu") else hidden

    def _layer(self, block: Block, context: Tensor, batch: Batch, at_cls: bool) -> Tensor:
        wanted, heads = context[batch.cls] if at_cls else context, self.model.config.num_attention_heads
        query, key, value = (each.unflatten(1, (heads, -1)) for each in block.project(wanted, context))
        dropout = self.attention_dropout if self.model.training else 0.0
        mixed = batch.attend(query, key, value, at_cls=at_cls, dropout=dropout).flatten(1)
        hidden = block.run(block.add_attention(wanted, mixed), "attention_norm")
        return block.run(block.add_feed_forward(hidden), "out_norm")


def through(parent: nn.Module, names: tuple[str, ...], hidden: Tensor) -> Tensor:
    for name in names:
        hidden = attrgetter(name)(parent)(hidden)
    return hidden


class StockEncoder:
    """Any other encoder, padded, through transformers' own forward pass."""

    def __init__(self, model: Any, pooled: bool) -> None:
        self.model, self.pooled = model, pooled

    def __call__(self, batch: Batch) -> Tensor:
        lengths = [run.length for run in batch.runs for _ in range(run.windows)]
        places = torch.arange(max(lengths), device=batch.ids.device)
        real = places < places.new_tensor(lengths)[:, None]  # (windows, longest)
        vectors = batch.word_vectors(self.model.get_input_embeddings())
        padded = vectors.new_zeros(*real.shape, vectors.shape[-1])
        padded[real] = vectors
        out = self.model(inputs_embeds=padded, attention_mask=real.long(), output_hidden_states=self.pooled)
        if self.pooled:
            layers = out.hidden_states[1:]
            means = [batch.window_means(each[real]) for each in layers[len(layers) // 2 :]]
            return torch.stack(means).mean(0)
        hidden: Tensor = out.last_hidden_state
        return hidden[real][batch.cls]
