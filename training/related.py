"""A first round of fine-tuning on other labelled sets, whose labels need not be the user's own."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from feedlabel.errors import InputError
from feedlabel.model.adapter import merge_adapters
from feedlabel.model.base import load_tokenizer, loading, version_of
from feedlabel.model.device import Device
from feedlabel.model.recipe import Recipe
from feedlabel.model.text import document_of
from feedlabel.producer.examples import Example
from feedlabel.terminal import note
from feedlabel.training.dataset import Dataset, fingerprint
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.duplicates import NearDuplicates
from feedlabel.training.trainer import train


def apart_from(related: Sequence[Example], scored: Sequence[Example]) -> list[Example]:
    """The related examples that share neither a story nor a named group with any of `scored`."""
    if not scored:
        return list(related)
    bodies = NearDuplicates([_words(each, "body") for each in scored])
    titles = NearDuplicates([_words(each, "title") for each in scored])
    groups = {each.group for each in scored if each.group}
    return [
        each
        for each in related
        if each.group not in groups
        and _words(each, "body") not in bodies
        and _words(each, "title") not in titles
    ]


def tune_on_related(
    related: Sequence[Example], scored: Dataset, recipe: Recipe, start: Path | None, device: Device
) -> Path | None:
    """A base model's folder: `start`, or else the recipe's base, tuned. It is kept in the user's cache."""
    if not related:
        return start
    kept = apart_from(related, scored.examples)
    note(f"Using {len(kept):,} related examples; {len(related) - len(kept):,} overlap with the data.")
    if not kept:
        raise InputError("Every related example repeats one of the data's, or shares its group.")
    options = recipe.related.model_dump() | {"max_tokens": min(recipe.related.max_tokens, recipe.max_tokens)}
    # One seed and both fields, so that runs which differ only in those share this round.
    first = recipe.replace(**options, balance="weights", checkpoint="last", probe_below=0, seed=0)
    first = first.replace(fields="both")
    first = first.replace(ngram_weight=0, languages=[]).model_copy(update={"search": {}})
    data = Dataset.prepare(kept, first)
    settings = first.model_dump(
        exclude_defaults=True, exclude={"abstention": True, "training": {"validation"}}
    )
    texts = [(example.label, each.hash) for example, each in zip(data.examples, data.documents, strict=True)]
    name = fingerprint([texts, settings, version_of(str(start or recipe.base))])
    out = DiskCache().folder / "related" / name
    if not out.exists():
        base = train(data, first, device, start).network.base
        merge_adapters(base)
        out.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch, loading(recipe.base):
            base.save_pretrained(f"{scratch}/base")
            load_tokenizer(recipe.base).save_pretrained(f"{scratch}/base")
            shutil.move(f"{scratch}/base", out)
    return out


def _words(example: Example, part: str) -> str:
    document = document_of(example.item, Recipe())
    return getattr(document, part) or document.body or document.title
