"""The summariser that a recipe asks for, with its model pinned to one version."""

import hashlib
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download

from feedlabel.errors import ModelError
from feedlabel.model.base import load_base, load_config, loading, version_of
from feedlabel.model.recipe import Recipe, Summarising
from feedlabel.model.summaries import SimSents, Summariser

_DEFAULT_MODELS = {
    "extractive": "distilbert/distilbert-base-uncased",
    "abstractive": "sshleifer/distilbart-cnn-12-6",
}


def pinned(options: Summarising) -> Summarising:
    """The options with the model and its revision filled in, so that a bundle's digest covers both."""
    if options.method not in _DEFAULT_MODELS:
        return options
    name = options.model or _DEFAULT_MODELS[options.method]
    if Path(name).is_dir():
        name, revision = str(Path(name).resolve()), version_of(name)
        if options.revision not in (None, revision):
            raise ModelError(f"The summariser in {name} has changed since this recipe was trained.")
    else:
        with loading(name):
            config = hf_hub_download(name, "config.json", revision=options.revision)
        revision = Path(config).parent.name
    return options.model_copy(update={"model": name, "revision": revision})


def load_summariser(options: Summarising, device: torch.device) -> Summariser | None:
    """Its model runs in float32: in bfloat16, rounding that varies with the batch would change summaries."""
    options = pinned(options)
    if options.method == "none":
        return None
    if options.method == "simsents":
        return SimSents()
    name, cache_name = str(options.model), _digest(options.model_dump_json())
    revision = None if Path(name).is_dir() else options.revision
    if options.method == "extractive":
        from feedlabel.model.extractive import SENTENCE_TOKENS, Extractive

        # Miller takes the last layer but one, which is less shaped by the pre-training task.
        layers = max(load_config(name, revision).num_hidden_layers - 1, 1)
        recipe = Recipe(base=name, max_tokens=SENTENCE_TOKENS, layers=layers)
        model, route = load_base(recipe, revision=revision)
        return Extractive(model.to(device), route, options.ratio, cache_name)

    from feedlabel.model.abstractive import Abstractive

    with loading(name):
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32, **source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
    return Abstractive(model.to(device), tokenizer, options, cache_name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
