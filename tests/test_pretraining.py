import json
import subprocess
import sys
from contextlib import closing

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import TINY, examples, write_examples

from feedlabel.errors import InputError
from feedlabel.model import Recipe
from feedlabel.model.base import load_base
from feedlabel.model.device import Device
from feedlabel.training import fit
from feedlabel.training.corpus import Sampler, spool
from feedlabel.training.duplicates import NearDuplicates
from feedlabel.training.masked_lm import MaskedLM
from feedlabel.training.pretraining import pretrain
from feedlabel.training.team import Team

MASK = 103
RECIPE = Recipe(base=TINY).merge({"pretraining": {"samples": 40, "batch_size": 4, "learning_rate": 1e-3}})
ITEMS = [example.item for example in examples(30, sentences=8, titled=True)]
ALONE = Team(Device.choose("cpu", "float32"))


@pytest.fixture
def sampler(tmp_path):
    spool(ITEMS, tmp_path / "corpus")
    with closing(Sampler(tmp_path / "corpus", load_base(RECIPE)[1], MASK)) as opened:
        yield opened


def test_15_percent_are_chosen_and_changed_80_10_10(sampler):
    samples = [sampler.sample(number) for number in range(500)]
    windows = [sample.encoded.windows[0] for sample in samples]
    pairs = [
        (w.ids[p], answer)
        for w, s in zip(windows, samples, strict=True)
        for p, answer in zip(w.cls, s.answers, strict=True)
    ]
    assert len(pairs) / sum(len(window.ids) - 2 for window in windows) == pytest.approx(0.15, abs=0.01)
    assert sum(shown == MASK for shown, _ in pairs) / len(pairs) == pytest.approx(0.8, abs=0.025)
    assert sum(shown == answer for shown, answer in pairs) / len(pairs) == pytest.approx(0.1, abs=0.02)
    assert len({len(window.ids) for window in windows}) > 40


def test_near_duplicates_of_held_out_text_are_never_drawn(sampler):
    sampler.avoid = NearDuplicates([f"{item.text} Read more." for item in ITEMS])
    with pytest.raises(InputError, match="no text"):
        sampler.sample(0)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_the_loss_equals_transformers_own(sampler, family):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=30_522, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, pad_token_id=0
    )
    stock, sample = transformers.AutoModelForMaskedLM.from_config(config).eval(), sampler.sample(1)
    [window] = sample.encoded.windows
    labels = torch.full((1, len(window.ids)), -100)
    labels[0, window.cls] = torch.tensor(sample.answers)
    expected = stock(torch.tensor([window.ids]), labels=labels).loss * len(sample.answers)
    torch.testing.assert_close(MaskedLM(stock, 0).eval()([sample]), expected)


def test_the_output_is_a_base_model_with_a_lower_loss(tmp_path, tiny_recipe):
    unseen = [example.item for example in examples(10, sentences=2, seed=1)]
    record = pretrain(ITEMS, tmp_path / "base", RECIPE, ALONE, evaluation=unseen)
    assert record.evaluation_after < record.evaluation_before
    assert transformers.pipeline("fill-mask", str(tmp_path / "base"))("rain and [MASK]")
    assert (
        fit(examples(), tmp_path / "out", tiny_recipe.replace(base=str(tmp_path / "base"))).held_out.accuracy
        > 0.9
    )


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    pretrain(ITEMS, tmp_path / "whole", RECIPE, ALONE)
    drawn, sample = [], Sampler.sample

    def dies_once(self, number):
        drawn.append(number)
        if len(drawn) == 26:
            raise KeyboardInterrupt
        return sample(self, number)

    monkeypatch.setattr(Sampler, "sample", dies_once)
    with pytest.raises(KeyboardInterrupt):
        pretrain(ITEMS, tmp_path / "broken", RECIPE, ALONE, checkpoint_seconds=0)
    with pytest.raises(InputError, match="other text or settings"):
        pretrain(ITEMS[1:], tmp_path / "broken", RECIPE, ALONE)
    pretrain(ITEMS, tmp_path / "broken", RECIPE, ALONE)
    assert drawn[26:] == list(range(24, 40))
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken"))
    )


def test_two_processes_under_torchrun_train_as_one_does(tmp_path):
    base = tmp_path / "no-dropout"
    transformers.AutoModelForMaskedLM.from_pretrained(TINY, hidden_dropout_prob=0.0).save_pretrained(base)
    transformers.AutoTokenizer.from_pretrained(TINY).save_pretrained(base)
    alone = pretrain(ITEMS, tmp_path / "one", RECIPE.replace(base=str(base)), ALONE)
    data = write_examples(tmp_path / "data.jsonl", examples(30, sentences=8, titled=True))
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    options = ["--samples=40", "--set=pretraining.batch_size=4", "--set=pretraining.learning_rate=1e-3"]
    command = [
        "-m",
        "feedlabel",
        "train",
        "pretrain",
        data,
        "--out",
        tmp_path / "two",
        "--base",
        base,
        *options,
    ]
    done = subprocess.run(
        [*launcher, *command, "--device=cpu", "--precision=float32"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["losses"] == pytest.approx(alone.losses, abs=0.01)
