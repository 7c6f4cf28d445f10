"""Base models, from the Hugging Face hub or a folder. No code that comes with a model is ever run."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from pydantic import BaseModel
from safetensors import SafetensorError
from transformers.initialization import no_init_weights

from feedlabel.errors import ModelError
from feedlabel.model.encoder import first_position
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.recipe import Recipe

_WEIGHTS = "model.safetensors"


class BasePin(BaseModel):
    """The exact weights that an adapter was trained over."""

    name: str
    revision: str | None  # None for a folder
    sha256: str

    @classmethod
    def of(cls, name: str) -> "BasePin":
        path = _weights_file(name, None)
        if Path(name).is_dir():
            return cls(name=str(Path(name).resolve()), revision=None, sha256=sha256(path))
        return cls(name=name, revision=path.parent.name, sha256=sha256(path))

    def load(self, config: Any) -> Any:
        """Download the weights unless they are in the hub's cache, and check them against the digest."""
        path = _weights_file(self.name, self.revision)
        if sha256(path) != self.sha256:
            raise ModelError(
                f"{path} is not the {self.name} that this bundle was trained over: its digest differs. "
                "If it is a download, delete the file that it links to, and it is fetched again."
            )
        return _load_model(str(path.parent), transformers.AutoModel, config=config, use_safetensors=True)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def version_of(name: str) -> str:
    """Changes whenever the model does: a digest of a folder's files, or the hub's commit."""
    if Path(name).is_dir():
        files = sorted(path for path in Path(name).iterdir() if path.is_file())
        return hashlib.sha256("".join(map(sha256, files)).encode()).hexdigest()[:32]
    with loading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name


def load_base(
    recipe: Recipe, auto: Any = transformers.AutoModel, revision: str | None = None
) -> tuple[Any, Preprocessor]:
    """The recipe's base model, and its route from text to tokens, held to the model's longest input."""
    config = load_config(recipe.base, revision)
    if recipe.layers:
        keep_layers(config, recipe.layers)
    model = _load_model(recipe.base, auto, revision=revision, config=config)
    tokenizer = load_tokenizer(recipe.base, revision)
    cls_id = tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id
    sep_id = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
    attends_backwards_only = type(model.config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if cls_id is None or sep_id is None or model.config.is_encoder_decoder or attends_backwards_only:
        raise ModelError(f"{recipe.base} is not an encoder with CLS and SEP tokens, such as BERT or RoBERTa.")
    if len(tokenizer) <= len(tokenizer.all_special_ids) or not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(f"{recipe.base} has no tokenizer.json or vocabulary beside its weights.")
    positions = getattr(model.config, "max_position_embeddings", 0) - first_position(model.base_model)
    longest = min(recipe.max_tokens, positions) if positions > 0 else recipe.max_tokens
    return model, Preprocessor(
        recipe.replace(max_tokens=longest), tokenizer.backend_tokenizer, cls_id, sep_id
    )


def load_config(name: str, revision: str | None = None) -> Any:
    with loading(name):
        return transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def keep_layers(config: Any, most: int) -> None:
    config.num_hidden_layers = min(config.num_hidden_layers, most)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:most]


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    with loading(name):
        return transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)


def empty_base(config: Any) -> Any:
    """The architecture alone, for weights that come from a bundle."""
    with no_init_weights():
        model = transformers.AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    return _without_pooler(model)


def _load_model(name: str, auto: Any, **options: Any) -> Any:
    with loading(name):
        model = auto.from_pretrained(name, dtype=torch.float32, trust_remote_code=False, **options)
    return _without_pooler(model)


def _without_pooler(model: Any) -> Any:
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
    return model


def _weights_file(name: str, revision: str | None) -> Path:
    with loading(name):
        if revision is None and (Path(name).is_dir() or Path(name).is_absolute()):
            return (Path(name) / _WEIGHTS).parent.resolve(strict=True) / _WEIGHTS
        return Path(hf_hub_download(name, _WEIGHTS, revision=revision))


@contextmanager
def loading(name: str) -> Iterator[None]:
    """transformers would list the checkpoint's unused language-model head on every load."""
    # Otherwise it asks a service of the hub to convert any checkpoint that has no safetensors file.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if (Path(name) / "bundle.json").exists():
            cause = "it is a bundle, and not a base model."
        elif not Path(name).is_dir():
            cause = f"it is not a folder, and the Hugging Face hub did not give it. Check the name. ({cause})"
        raise ModelError(f"Cannot load the model {name}: {cause}") from error
    finally:
        transformers.logging.set_tqdm_hook(hook)
        transformers.logging.set_verbosity(verbosity)
