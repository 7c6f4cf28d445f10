"""`feedlabel train pretrain`: more masked-LM training for a base model, resumable by step."""

import math
import shutil
import time
from collections.abc import Container, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import transformers
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from feedlabel.errors import InputError, ModelError
from feedlabel.files import write_atomically
from feedlabel.model.base import load_base, load_tokenizer, loading
from feedlabel.model.batch import on_device
from feedlabel.model.device import Device
from feedlabel.model.recipe import Recipe
from feedlabel.schemas import Item
from feedlabel.terminal import note, progress
from feedlabel.training.corpus import Sampler, read_items, spool
from feedlabel.training.dataset import Dataset, contents_of, fingerprint
from feedlabel.training.duplicates import NearDuplicates
from feedlabel.training.masked_lm import MaskedLM
from feedlabel.training.optimiser import Optimiser, quicken_dropout
from feedlabel.training.team import Team

CHECKPOINT_SECONDS = 120
_RECORD, _WORK = "pretraining.json", ".unfinished"
_EVALUATION_SAMPLES = 200
_CURVE_POINTS = 100


class Pretrained(BaseModel):
    fingerprint: str
    base: str
    steps: int = 0
    losses: list[float] = []  # the mean over each hundredth of the run
    evaluation_before: float | None = None
    evaluation_after: float | None = None


def pretrain(
    items: Iterable[Item],
    out: Path,
    recipe: Recipe,
    team: Team,
    *,
    evaluation: Iterable[Item] | None = None,
    avoid: Container[str] = (),
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> Pretrained:
    """Write a standard transformers folder. The same call again resumes, or returns the finished record."""
    options, recipe, work = recipe.pretraining, _what_matters(recipe), out / _WORK
    if options.batch_size < team.size:
        raise InputError(f"A batch of {options.batch_size} cannot be shared by {team.size} processes.")
    if out.exists() and any(out.iterdir()) and not work.exists() and not (out / _RECORD).exists():
        raise InputError(f"{out} holds other files. Choose another --out.")
    work.mkdir(parents=True, exist_ok=True)
    corpus = team.from_leader(spool(items, work / "corpus") if team.leads else "")
    record = _saved_record(out) or Pretrained(fingerprint="", base=recipe.base)
    wanted = fingerprint([corpus, recipe.model_dump(), *contents_of([recipe.base])])
    if record.fingerprint not in ("", wanted):
        raise InputError(
            f"{out} holds a run with other text or settings. Choose another --out, or delete it."
        )
    record.fingerprint = wanted

    if not team.from_leader((out / _RECORD).exists()):
        if team.leads:
            note(f"Pre-training {recipe.base} on {options.samples:,} samples.")
        torch.manual_seed(recipe.training.seed)
        stock, route = load_base(recipe, transformers.AutoModelForMaskedLM)
        tokenizer = load_tokenizer(recipe.base)
        model = MaskedLM(stock, options.attention_dropout).to(team.device.where)
        quicken_dropout(model)
        if evaluation is not None and team.leads:
            spool(evaluation, work / "evaluation")

        def evaluate() -> float | None:
            if evaluation is None or not team.leads:
                return None
            with closing(Sampler(work / "evaluation", route, tokenizer.mask_token_id)) as sampler:
                return _mean_loss(model, sampler, team.device)

        record.evaluation_before = evaluate()
        sorts = options.corpus == "simsents"
        with closing(Sampler(work / "corpus", route, tokenizer.mask_token_id, sorts, avoid)) as sampler:
            _train(model, sampler, recipe, team, record, work / "checkpoint", checkpoint_seconds)
        record.evaluation_after = evaluate()
        if team.leads:
            with loading(recipe.base):
                stock.save_pretrained(out)
                tokenizer.save_pretrained(out)
            write_atomically(out / _RECORD, record.model_dump_json(indent=2))
    if team.leads:
        shutil.rmtree(work)
    return record


def pretrain_for(
    recipe: Recipe,
    seen: Dataset,
    unseen: Dataset,
    external: Sequence[str | Path],
    folder: Path,
    device: Device,
) -> Path | None:
    """The base that the recipe's `[pretraining]` asks for, made under `folder` unless it is there already."""
    check_external([recipe], external)
    if recipe.pretraining.corpus == "none":
        return None
    items: Iterable[Item] = [example.item for example in seen.examples]
    avoid: Container[str] = ()
    source: object = [example.item.model_dump_json() for example in seen.examples]
    if recipe.pretraining.corpus == "external":
        texts = [example.item.text or example.item.title or "" for example in unseen.examples]
        items, avoid, source = read_items(external), NearDuplicates(texts), [list(map(str, external)), texts]
    out = folder / fingerprint([source, _what_matters(recipe).model_dump(), *contents_of([recipe.base])])
    pretrain(items, out, recipe, Team(device), avoid=avoid)
    return out


def check_external(recipes: Iterable[Recipe], external: Sequence[str | Path]) -> None:
    needed = any(recipe.pretraining.corpus == "external" for recipe in recipes)
    if needed and not external:
        raise InputError("This run pre-trains on an external corpus. Name its files with --external.")
    if external and not needed:
        raise InputError("Nothing here reads --external. Leave it out, or set pretraining.corpus=external.")


def _what_matters(recipe: Recipe) -> Recipe:
    """Without the options of fine-tuning, so that recipes which differ only in those share a run."""
    kept = recipe.model_dump(include={"base", "layers", "links", "handles", "max_tokens", "pretraining"})
    return Recipe().replace(**kept, seed=recipe.training.seed)


def _saved_record(out: Path) -> Pretrained | None:
    if (out / _RECORD).exists():
        return Pretrained.model_validate_json((out / _RECORD).read_bytes())
    if (out / _WORK / "checkpoint").exists():
        with safe_open(out / _WORK / "checkpoint", "pt") as file:
            return Pretrained.model_validate_json(file.metadata()["record"])
    return None


def _train(
    model: MaskedLM,
    sampler: Sampler,
    recipe: Recipe,
    team: Team,
    record: Pretrained,
    checkpoint: Path,
    every: float,
) -> None:
    size = recipe.pretraining.batch_size
    optimiser = Optimiser(model, recipe.pretraining, math.ceil(recipe.pretraining.samples / size))
    if record.steps:
        note(f"Resuming from step {record.steps:,} of {optimiser.steps:,}.")
        optimiser.restore(load_file(checkpoint))
    shared, saved_at, recent = team.wrap(model.train()), time.monotonic(), []
    with progress("Pre-training", optimiser.steps - record.steps, hidden=not team.leads) as advance:
        for step in range(record.steps, optimiser.steps):
            # Samples and dropout follow from the step's number, so a resumed run ends as an unbroken one.
            torch.manual_seed(hash((recipe.training.seed, step, team.rank)) % 2**32)
            samples = [sampler.sample(step * size + place) for place in range(team.rank, size, team.size)]
            masked = np.array([sum(len(each.answers) for each in samples)])
            with team.device.autocast():
                loss = shared(samples) / team.total(on_device(masked, team.device.where))[0]
            optimiser.step(step, loss * team.size)  # gradients are averaged over the team
            recent.append(team.total(loss.detach()))
            record.steps = step + 1
            if record.steps % math.ceil(optimiser.steps / _CURVE_POINTS) == 0:
                record.losses.append(_finite(torch.stack(recent).mean()))
                recent = []
            if team.leads and time.monotonic() - saved_at > every:
                _finite(loss)
                save_file(
                    optimiser.state(), checkpoint.with_suffix(".new"), {"record": record.model_dump_json()}
                )
                checkpoint.with_suffix(".new").replace(checkpoint)
                saved_at = time.monotonic()
            advance(1)
    if recent:
        _finite(recent[-1])


def _finite(loss: torch.Tensor) -> float:
    """Reading a loss makes the host wait for a GPU, so it is not done at every step."""
    if not math.isfinite(value := loss.item()):
        raise ModelError("Pre-training diverged: the loss is not a number. Lower learning_rate.")
    return round(value, 4)


@torch.no_grad()
def _mean_loss(model: MaskedLM, sampler: Sampler, device: Device) -> float:
    samples = [sampler.sample(number) for number in range(_EVALUATION_SAMPLES)]
    with device.autocast():
        total = sum(model.eval()(samples[start : start + 8]).item() for start in range(0, len(samples), 8))
    return round(float(total) / sum(len(sample.answers) for sample in samples), 4)
