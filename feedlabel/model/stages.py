"""Cheap stages, which settle the items that they are sure of and pass the rest on to the transformer."""

from typing import Literal

from pydantic import BaseModel, Field

FULL_MODEL = "transformer"


class Stage(BaseModel):
    name: Literal["ngrams"]
    temperature: float = Field(gt=0)
    threshold: float  # the least top score at which it settles an item
    bound: float  # the least agreement with the full model at which a worker goes on using it
