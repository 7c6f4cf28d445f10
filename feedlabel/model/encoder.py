"""Encoders: a packed batch in, one vector for each CLS token out.

The weights stay in transformers' own modules, so a checkpoint loads and saves under its usual names.
Only the order of the arithmetic is ours.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from feedlabel.model.batch import Batch, Run


@dataclass(frozen=True)
class _Family:
    """Where a model family keeps each part of the post-norm transformer layer that they all share."""

    layers: str
    projections: tuple[str, str, str]  # query, key, value
    attention_out: tuple[str, ...]
    attention_norm: str
    feed_forward: tuple[str, ...]
    out_norm: str


_BERT = _Family(
    layers="encoder.layer",
    projections=("attention.self.query", "attention.self.key", "attention.self.value"),
    attention_out=("attention.output.dense", "attention.output.dropout"),
    attention_norm="attention.output.LayerNorm",
    feed_forward=("intermediate", "output.dense", "output.dropout"),
    out_norm="output.LayerNorm",
)
_DISTILBERT = _Family(
    layers="transformer.layer",
    projections=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    attention_out=("attention.out_lin",),
    attention_norm="sa_layer_norm",
    feed_forward=("ffn",),
    out_norm="output_layer_norm",
)
_FAMILIES = {"bert": _BERT, "roberta": _BERT, "xlm-roberta": _BERT, "distilbert": _DISTILBERT}


class Encoder(Protocol):
    def __call__(self, batch: Batch) -> Tensor:
        """(CLS tokens, width), in the order of `batch.cls`."""


def encoder_for(model: Any, attention_dropout: float = 0.0) -> Encoder:
    if model.config.model_type in _FAMILIES and not getattr(model.config, "is_decoder", False):
        return PackedEncoder(model, attention_dropout)
    return StockEncoder(model)


def first_position(model: Any) -> int:
    """RoBERTa and its kin number their positions from just past the padding id."""
    padding = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


class PackedEncoder:
    """BERT, RoBERTa and DistilBERT with no padding, and the last layer only at the CLS tokens."""

    def __init__(self, model: Any, attention_dropout: float) -> None:
        self.model = model
        self.family = _FAMILIES[model.config.model_type]
        self.attention_dropout = attention_dropout

    def __call__(self, batch: Batch) -> Tensor:
        *layers, last = attrgetter(self.family.layers)(self.model)
        hidden = self._embed(batch)  # (tokens, width)
        lengths = [run.length for run in batch.runs]
        for layer in layers:
            hidden = self._layer(layer, hidden, hidden, batch.runs, lengths)
        return self._layer(last, hidden[batch.cls], hidden, batch.runs, [run.cls for run in batch.runs])

    def _embed(self, batch: Batch) -> Tensor:
        embeddings = self.model.embeddings
        hidden = batch.word_vectors(embeddings.word_embeddings)
        if self.family is _BERT:
            hidden = hidden + embeddings.token_type_embeddings.weight[0]
        hidden = hidden + embeddings.position_embeddings(batch.positions + first_position(self.model))
        hidden = through(embeddings, ("LayerNorm", "dropout"), hidden)
        # Narrow from the start, as in serving. Left in float32, it would be cast again for each linear layer.
        return hidden.bfloat16() if torch.is_autocast_enabled("cpu") else hidden

    def _layer(
        self, layer: nn.Module, wanted: Tensor, context: Tensor, runs: list[Run], counts: list[int]
    ) -> Tensor:
        """The layer's output at the `wanted` tokens: `counts[i]` of them in each window of run i."""
        family = self.family
        query, key, value = attrgetter(*family.projections)(layer)
        mixed = self._attend(query(wanted), key(context), value(context), runs, counts)
        hidden = wanted + through(layer, family.attention_out, mixed)
        hidden = through(layer, (family.attention_norm,), hidden)
        return through(layer, (family.out_norm,), hidden + through(layer, family.feed_forward, hidden))

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, runs: list[Run], counts: list[int]
    ) -> Tensor:
        heads = self.model.config.num_attention_heads
        dropout = self.attention_dropout if self.model.training else 0.0

        def by_run(packed: Tensor, lengths: list[int]) -> list[Tensor]:
            """(tokens, width) to a (windows, heads, length, width / heads) view for each run."""
            parts = packed.split([run.windows * length for run, length in zip(runs, lengths, strict=True)])
            return [
                part.view(run.windows, length, heads, -1).transpose(1, 2)
                for part, run, length in zip(parts, runs, lengths, strict=True)
            ]

        lengths = [run.length for run in runs]
        mixed = [
            functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
            for q, k, v in zip(
                by_run(query, counts), by_run(key, lengths), by_run(value, lengths), strict=True
            )
        ]
        return torch.cat([part.transpose(1, 2).reshape(-1, query.shape[-1]) for part in mixed])


def through(parent: nn.Module, names: tuple[str, ...], hidden: Tensor) -> Tensor:
    for name in names:
        hidden = attrgetter(name)(parent)(hidden)
    return hidden


class StockEncoder:
    """Any other encoder, padded, through transformers' own forward pass."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Tensor:
        lengths = [run.length for run in batch.runs for _ in range(run.windows)]
        places = torch.arange(max(lengths), device=batch.ids.device)
        real = places < places.new_tensor(lengths)[:, None]  # (windows, longest)
        vectors = batch.word_vectors(self.model.get_input_embeddings())
        padded = vectors.new_zeros(*real.shape, vectors.shape[-1])
        padded[real] = vectors
        hidden: Tensor = self.model(inputs_embeds=padded, attention_mask=real.long()).last_hidden_state
        return hidden[real][batch.cls]
