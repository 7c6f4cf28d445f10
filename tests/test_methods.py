"""Every layout, head and summariser of the two papers."""

import json

import huggingface_hub
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, cli, eventually, examples, json_lines, outcomes, write_examples

from feedlabel.client import Client
from feedlabel.connections import open_redis
from feedlabel.errors import ModelError
from feedlabel.model import Classifier, Recipe
from feedlabel.model.base import load_base
from feedlabel.model.batch import Batch
from feedlabel.model.network import Head, Network
from feedlabel.model.preprocessor import overlapping
from feedlabel.model.recipe import Summarising
from feedlabel.model.sentences import split_sentences
from feedlabel.model.summarisers import load_summariser
from feedlabel.model.text import Document
from feedlabel.producer import Producer
from feedlabel.training import fit
from feedlabel.worker import Worker

CPU = torch.device("cpu")
METHODS = {
    "single-cls": {"head": "concat"},
    "tb-cls": {"layout": "tb-cls", "head": "concat"},
    "multi-cls": {"layout": "multi-cls", "head": "concat", "max_sentences": 4},
    "attention": {"layout": "multi-cls", "head": "attention"},
    "windows": {"layout": "windows", "head": "linear", "max_tokens": 32, "window_overlap": 4},
    "embeddings": {"layout": "windows", "averaging": "embeddings", "max_tokens": 32, "window_overlap": 4},
    "title": {"fields": "title"},
    "body": {"fields": "body"},
    "simsents": {"summary": {"method": "simsents"}},
    "extractive": {"summary": {"method": "extractive", "model": TINY}},
    "abstractive": {"summary": {"method": "abstractive", "ratio": 0.1}},
}


@pytest.fixture(scope="module")
def tiny_bart(tmp_path_factory):
    """Random weights: its summaries are nonsense, but are made as DistilBART's are."""
    folder, tokenizer = tmp_path_factory.mktemp("bart"), transformers.AutoTokenizer.from_pretrained(TINY)
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
    }
    ends = dict.fromkeys(
        ["eos_token_id", "forced_eos_token_id", "decoder_start_token_id"], tokenizer.sep_token_id
    )
    config = transformers.BartConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        max_position_embeddings=128,
        pad_token_id=0,
        init_std=0.3,
        **sizes,
        **ends,
    )
    transformers.BartForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def documents(count, sentences):
    return [Document(each.item.title, each.item.text) for each in examples(count, sentences, titled=True)]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_goes_through_fit_and_the_worker(tmp_path, tiny_recipe, tiny_bart, settings, method):
    recipe = tiny_recipe.merge(METHODS[method]).replace(batch_size=8, epochs=5)
    if method == "abstractive":
        recipe = recipe.merge({"summary": {"model": tiny_bart}})
    fit(examples(48, sentences=6, titled=True), tmp_path / "out", recipe, held_out=0)
    unseen, classifier = examples(6, sentences=6, titled=True, seed=1), Classifier.load(tmp_path / "out")
    with Producer(settings) as producer:
        for example in unseen:
            producer.send(example.item)
    with Worker(settings, {"article": classifier}):
        served = {result["id"]: result for result in outcomes(settings, 6)[0]}
        assert [served[each.item.id]["label"] for each in unseen] == [each.label for each in unseen]
        for offline in classifier.classify([each.item for each in unseen]):
            assert served[offline.id]["scores"] == pytest.approx(offline.scores, abs=0.02)
        if method in ("extractive", "abstractive"):
            summaries = lambda: open_redis(settings, 5).keys(f"{settings.prefix}:summary:*")  # noqa: E731
            assert len(summaries()) == 6
            with Producer(settings) as producer:
                producer.delete(unseen[0].item.id)
            eventually(
                lambda: getattr(Client(settings).lookup(unseen[0].item.id), "status", 0) == "retracted"
            )
            assert len(summaries()) == 5


def test_inspect_shows_the_tokens_without_padding():
    item = json.dumps({"id": "1", "title": "Animal noises.", "text": "Cats meow. Dogs bark."})
    [shown] = json_lines(cli("inspect", "-", "--recipe", "tb-cls", "--base", TINY, stdin=item))
    expected = "[CLS] animal noises . [SEP] [CLS] cats me ##ow . dogs bark . [SEP]"
    assert shown == {"id": "1", "windows": [expected.split()]}


@pytest.mark.parametrize(("name", "width"), [("single-cls", 768), ("tb-cls", 1536), ("multi-cls", 13_056)])
def test_the_papers_heads_have_their_published_widths(name, width):
    with torch.device("meta"):
        assert Head(Recipe.load(name), 768, 2).dense.weight.shape == (width, width)


def test_windows_hold_500_tokens_overlap_by_50_and_keep_the_last():
    _, route = load_base(Recipe.load("windows").replace(base=TINY))
    [encoded] = route.encode([Document("rain", "dog cat " * 499)])
    first, second, third = (window.ids for window in encoded.windows)
    assert first[:3] == [route.cls_id, route.tokenizer.token_to_id("rain"), route.sep_id]
    assert [len(first), len(second), len(third), encoded.coverage] == [502, 502, 102, 1]
    assert first[-51:-1] == second[1:51]


@given(st.integers(1, 500), st.integers(6, 60), st.integers(0, 80))
def test_windows_cover_every_token_and_each_adds_one(length, size, overlap):
    spans = overlapping(length, size, overlap, most=1000)
    assert {index for span in spans for index in range(length)[span]} == set(range(length))
    assert sorted({span.stop for span in spans}) == [span.stop for span in spans]


@pytest.mark.parametrize("averaging", ["outputs", "embeddings"])
def test_both_ways_of_averaging_windows_match_a_plain_computation(averaging):
    recipe = Recipe(
        base=TINY, layout="windows", max_tokens=10, window_overlap=0, head="linear", averaging=averaging
    )
    base, route = load_base(recipe)
    network = Network(base, recipe, 2).eval()
    encoded = route.encode([Document("", "soup"), Document("", "dog cat rain snow " * 2 + "goal team " * 4)])
    ids = torch.tensor([window.ids for window in encoded[1].windows])
    if averaging == "outputs":
        vector = base(ids).last_hidden_state[:, 0].mean(0)
    else:
        vector = base(inputs_embeds=base.get_input_embeddings()(ids).mean(0)[None]).last_hidden_state[0, 0]
    torch.testing.assert_close(
        network(Batch.pack(encoded, CPU))[1], network.head.out(vector), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Dogs bark loudly", "Dogs bark loudly at night. Some dogs sleep. Cats meow."),
        ("", "Cats meow. Some dogs sleep. Dogs bark loudly at night."),
        ("Some of the", "Cats meow. Some dogs sleep. Dogs bark loudly at night."),
    ],
)
def test_simsents_sorts_by_likeness_to_a_title_that_has_words(title, expected):
    summariser = load_summariser(Summarising(method="simsents"), CPU)
    [summary] = summariser([Document(title, "Cats meow. Some dogs sleep. Dogs bark loudly at night.")])
    assert (summary.body, summary.coverage) == (expected, 1)


def test_the_extractive_summary_keeps_two_fifths_of_the_sentences_in_order():
    [document] = documents(1, 20)
    [summary] = load_summariser(Summarising(method="extractive", model=TINY), CPU)([document])
    places = [document.body.index(sentence) for sentence in split_sentences(summary.body)]
    assert (len(places), places) == (8, sorted(places))
    assert 0.25 < summary.coverage < 0.55


@pytest.mark.parametrize("method", ["extractive", "abstractive"])
def test_a_summary_does_not_depend_on_its_batch(tiny_bart, method):
    model = TINY if method == "extractive" else tiny_bart
    summariser = load_summariser(Summarising(method=method, model=model), CPU)
    mixed = [*documents(2, 7), Document("No body", ""), Document("", "Short."), *documents(2, 20)]
    together = summariser(mixed)
    assert together == [summariser([document])[0] for document in mixed]
    assert [each.body for each in together[2:4]] == ["", "Short."]
    assert 0.25 < len(together[-1].body.split()) / len(mixed[-1].body.split()) < 0.75


def test_a_bundle_refuses_a_summariser_that_has_changed(tiny_bart):
    with pytest.raises(ModelError, match="has changed"):
        load_summariser(Summarising(method="abstractive", model=tiny_bart, revision="other"), CPU)


def test_summarize_writes_a_file_and_fills_the_disk_cache(tmp_path):
    data = write_examples(tmp_path / "in.jsonl", examples(3, sentences=10, titled=True))
    options = ("--out", tmp_path / "out.jsonl", "--set", f"summary.model={TINY}")
    assert (
        cli(
            "train",
            "summarize",
            data,
            *options,
            XDG_CACHE_HOME=str(tmp_path),
            HF_HOME=huggingface_hub.constants.HF_HOME,
        ).returncode
        == 0
    )
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["label"], row["text"].count(".")) for row in rows] == [
        ("weather", 4),
        ("sport", 4),
        ("food", 4),
    ]
    assert len(list(tmp_path.glob("feedlabel/summary/*/*"))) == 3


def test_summarize_keeps_the_label_and_the_group(tmp_path):
    (tmp_path / "in.csv").write_text("text,label,pair\nRain fell. Snow came.,weather,7\n")
    options = ("--out", "out.jsonl", "--group-column", "pair", "--set", "summary.method=simsents")
    assert cli("train", "summarize", "in.csv", *options, cwd=tmp_path).returncode == 0
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert (row["label"], row["pair"]) == ("weather", "7")
