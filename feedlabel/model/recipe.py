"""A recipe: which base model, how text is laid out for it, which head, and how it is trained."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feedlabel.errors import ModelError, describe

BUILT_IN = Path(__file__).parent / "recipes"


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Training(_Section):
    epochs: int = Field(3, ge=1)
    batch_size: int = Field(16, ge=1)
    learning_rate: float = Field(5e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    warmup: float = Field(0.1, ge=0, lt=1)
    schedule: Literal["linear", "constant"] = "linear"
    balance: Literal["none", "weights"] = "none"
    freeze_embeddings: bool = True
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    adapter_rank: int | None = Field(None, ge=1)
    seed: int = Field(42, ge=0, lt=2**32)


class Recipe(_Section):
    """docs/training.md explains each option."""

    base: str = "distilbert/distilroberta-base"
    links: Literal["drop", "keep"] = "drop"
    handles: Literal["mask", "keep"] = "mask"
    layout: Literal["single-cls", "multi-cls"] = "single-cls"
    max_tokens: int = Field(512, ge=8)
    max_sentences: int = Field(16, ge=1, le=256)
    sentence_tokens: int = Field(62, ge=1)
    head: Literal["mean", "concat"] = "mean"
    training: Training = Training()

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Read a built-in recipe by name, or a TOML file."""
        built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
        path = built_in.get(str(name), Path(name))
        if not path.is_file():
            raise ModelError(f"No recipe '{name}': give a TOML file or one of {', '.join(sorted(built_in))}.")
        try:
            return cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except ValidationError as error:
            raise ModelError(f"Recipe {name}: {describe(error)}") from None
        except ValueError as error:
            raise ModelError(f"Recipe {name} is not valid TOML: {error}") from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some options changed, named without their section. None leaves an option as it is."""
        fields = self.model_dump()
        for name, value in changes.items():
            if value is not None:
                (fields["training"] if name in Training.model_fields else fields)[name] = value
        try:
            return self.model_validate(fields)
        except ValidationError as error:
            raise ModelError(describe(error)) from None
