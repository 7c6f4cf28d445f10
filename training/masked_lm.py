"""A masked language model whose last layer and vocabulary layer run only at the masked positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from feedlabel.errors import ModelError
from feedlabel.model.batch import Batch, on_device
from feedlabel.model.encoder import encoder_for, through
from feedlabel.training.corpus import Sample

# The modules that each family applies to a token's vector, in order.
_HEADS = {
    "bert": ("cls",),
    "roberta": ("lm_head",),
    "xlm-roberta": ("lm_head",),
    "distilbert": ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"),
    "modernbert": ("head", "decoder"),
}


class MaskedLM(nn.Module):
    def __init__(self, model: Any, attention_dropout: float) -> None:
        super().__init__()
        if model.config.model_type not in _HEADS:
            raise ModelError(f"Pre-training supports {', '.join(_HEADS)}, and not {model.config.model_type}.")
        self.model = model
        self.encoder = encoder_for(model.base_model, attention_dropout)

    def forward(self, samples: Sequence[Sample]) -> Tensor:
        """The summed loss over the samples' masked positions."""
        samples = sorted(samples, key=lambda sample: sample.encoded.tokens)  # the order of a packed batch
        batch = Batch.pack([sample.encoded for sample in samples], self.model.device)
        answers = on_device(np.concatenate([sample.answers for sample in samples]), self.model.device)
        logits = through(self.model, _HEADS[self.model.config.model_type], self.encoder(batch))
        return nn.functional.cross_entropy(logits.float(), answers, reduction="sum")
