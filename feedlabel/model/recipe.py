"""A recipe: which base model, how text is reduced and laid out for it, which head, and how it is trained."""

import difflib
import itertools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from feedlabel.errors import ModelError, describe

BUILT_IN = Path(__file__).parent / "recipes"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Summarising(Section):
    method: Literal["none", "simsents", "extractive", "abstractive"] = "none"
    model: str | None = None
    revision: str | None = None
    ratio: float = Field(0.4, gt=0, le=0.8)
    top_k: int = Field(100, ge=1)
    top_p: float = Field(0.95, gt=0, le=1)


class Optimising(Section):
    learning_rate: float = Field(5e-5, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    warmup: float = Field(0.1, ge=0)  # a share of the steps or, from 1 up, a number of them
    schedule: Literal["linear", "constant"] = "linear"
    max_grad_norm: float = Field(1.0, ge=0)
    attention_dropout: float = Field(0.0, ge=0, lt=1)


class Training(Optimising):
    epochs: int = Field(3, ge=1)
    batch_size: int = Field(16, ge=1)
    balance: Literal["none", "weights", "oversample"] = "none"
    checkpoint: Literal["last", "best"] = "last"
    validation: float = Field(0.2, gt=0, le=0.5)
    freeze_embeddings: bool = True
    adapter_rank: int | None = Field(None, ge=1)
    probe_below: int = Field(0, ge=0)  # with fewer examples than this, only a linear head is fitted
    seed: int = Field(42, ge=0, lt=2**32)


class Pretraining(Optimising):
    corpus: Literal["none", "target", "simsents", "external"] = "none"
    samples: int = Field(30_000, ge=1)
    batch_size: int = Field(2, ge=1)
    learning_rate: float = Field(2e-5, gt=0)
    warmup: float = Field(0.0, ge=0)
    schedule: Literal["linear", "constant"] = "constant"


class Related(Section):
    """The first round of fine-tuning, on the files given with --related."""

    epochs: int = Field(1, ge=1)
    batch_size: int = Field(8, ge=1)
    max_tokens: int = Field(256, ge=8)


class Abstention(Section):
    """How likely a label must be to be right, or the result is `uncertain`."""

    certainty: float = Field(0.5, ge=0, lt=1)
    accusing_certainty: float = Field(0.8, ge=0, lt=1)
    accusing: list[str] = ["fake", "false", "partially false", "satire"]


class Recipe(Section):
    """docs/recipes.md explains each option."""

    base: str = "distilbert/distilroberta-base"
    layers: int | None = Field(None, ge=1)
    links: Literal["drop", "mask", "keep"] = "drop"
    handles: Literal["mask", "keep"] = "mask"
    languages: list[str] | None = None  # None until `fit` has seen the data; empty for any
    fields: Literal["both", "title", "body"] = "both"
    layout: Literal["single-cls", "tb-cls", "multi-cls", "windows"] = "single-cls"
    max_tokens: int = Field(512, ge=8)
    max_sentences: int = Field(16, ge=1, le=256)
    sentence_tokens: int = Field(62, ge=1)
    max_windows: int = Field(16, ge=1, le=256)
    window_overlap: int = Field(50, ge=0)
    averaging: Literal["outputs", "embeddings"] = "outputs"
    pooling: Literal["cls", "tokens"] = "cls"
    head: Literal["mean", "attention", "concat", "linear"] = "mean"
    ngram_weight: float = Field(0.0, ge=0)
    summary: Summarising = Summarising()
    pretraining: Pretraining = Pretraining()
    related: Related = Related()
    training: Training = Training()
    abstention: Abstention = Abstention()
    search: dict[str, list[Any]] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.training.probe_below and self.head != "linear":
            raise ValueError("probe_below needs head = 'linear'")
        if self.summary.method != "none" and self.fields == "title":
            raise ValueError("a summary is made of the body, which fields = 'title' leaves out")
        if {"adapter_rank", "seed", "validation"} & set(self.search) or not self.candidates():
            raise ValueError(
                "search needs values for each option, and cannot vary adapter_rank, seed or validation"
            )
        return self

    @property
    def most_tokens(self) -> int:
        """The most that the model reads of one item."""
        return self.max_tokens * (self.max_windows if self.layout == "windows" else 1)

    def candidates(self) -> list[Training]:
        """The training settings, once for each combination of the values under `search`."""
        return [
            Training.model_validate(self.training.model_dump() | dict(zip(self.search, values, strict=True)))
            for values in itertools.product(*self.search.values())
        ]

    @classmethod
    def load(cls, name: str | Path) -> "Recipe":
        """Read a built-in recipe by name, or a TOML file, which `extends` can start from a built-in one."""
        options = read_toml(name, BUILT_IN, "recipe")
        parent = options.pop("extends", None)
        if parent is not None and not (BUILT_IN / f"{parent}.toml").is_file():
            raise ModelError(f"Recipe {name} extends '{parent}', which is not a built-in recipe.")
        try:
            return (cls.load(BUILT_IN / f"{parent}.toml") if parent else cls()).merge(options)
        except ModelError as error:
            raise ModelError(f"Recipe {name}: {error}") from None

    def merge(self, options: Mapping[str, Any]) -> Self:
        """A copy with some options changed, given as a TOML file would give them."""
        merged = self.model_dump()
        for name, value in options.items():
            within = isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = merged[name] | value if within else value
        try:
            return self.model_validate(merged)
        except ValidationError as error:
            known = [
                f"{k}.{option}" for k, v in self.model_dump().items() if isinstance(v, dict) for option in v
            ]
            unknown = [
                ".".join(map(str, each["loc"]))
                for each in error.errors()
                if each["type"] == "extra_forbidden"
            ]
            close = unknown and difflib.get_close_matches(unknown[0], [*merged.keys() - unknown, *known], n=1)
            raise ModelError(describe(error) + (f". Did you mean {close[0]}?" if close else "")) from None

    def replace(self, **changes: Any) -> Self:
        """`merge`, with the options of `[training]` named without their section. None changes nothing."""
        given = {name: value for name, value in changes.items() if value is not None}
        training = {name: given.pop(name) for name in Training.model_fields if name in given}
        return self.merge(given | {"training": training})


def read_toml(name: str | Path, built_in: Path, noun: str) -> dict[str, Any]:
    known = {path.stem: path for path in built_in.glob("*.toml")}
    path = known.get(str(name), Path(name))
    if not path.is_file():
        raise ModelError(f"No {noun} '{name}': give a TOML file or one of {', '.join(sorted(known))}.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ModelError(f"The {noun} {name} is not valid TOML: {error}") from None
