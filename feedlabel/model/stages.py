"""Cheap stages, which settle the items that they are sure of and pass the rest on to the transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from torch import Tensor

from feedlabel.model.engine import Engine
from feedlabel.model.ngrams import Ngrams
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.text import Document

FULL_MODEL = "transformer"
OPENING_TOKENS = 48  # a title and a first sentence. Stored bundles' thresholds were chosen for this number.

StageName = Literal["ngrams", "opening"]


class Stage(BaseModel):
    name: StageName
    temperature: float = Field(gt=0)
    threshold: float  # the least top score at which it settles an item
    bound: float  # the least agreement with the full model at which a worker goes on using it


class Glance:
    """The transformer's logits for a document's first tokens, beside those of n-gram models."""

    def __init__(self, route: Preprocessor, engine: Engine, linear: Sequence[Ngrams]) -> None:
        short = route.recipe.replace(max_tokens=OPENING_TOKENS, max_windows=1)
        self.route = Preprocessor(short, route.tokenizer, route.cls_id, route.sep_id)
        self.engine, self.linear = engine, linear

    def __call__(self, documents: Sequence[Document]) -> NDArray[np.float32]:
        first = self.engine(self.route.encode(documents)).numpy()
        return np.hstack([first, *(model.logits(documents) for model in self.linear)])


@dataclass(frozen=True)
class Opening:
    """A linear model over a glance."""

    glance: Glance
    weights: NDArray[np.float32]  # (logits in a glance, labels)
    bias: NDArray[np.float32]

    @classmethod
    def of(cls, glance: Glance, tensors: Mapping[str, Tensor]) -> Self:
        return cls(glance, tensors["weights"].numpy(), tensors["bias"].numpy())

    def logits(self, documents: Sequence[Document]) -> NDArray[np.float32]:
        return self.glance(documents) @ self.weights + self.bias
