import json
import shutil

import pytest
import torch
import transformers
from support import TINY, assert_one_clear_error, cli, examples, json_lines, write_examples

from feedlabel.errors import InputError, ModelError
from feedlabel.model import Classifier, Recipe
from feedlabel.model.network import Head
from feedlabel.schemas import Item
from feedlabel.training import Example, fit, fitting, read_examples
from feedlabel.training.dataset import Dataset
from feedlabel.training.splits import hold_out


def labels_of(folder, chosen):
    return [result.label for result in Classifier.load(folder).classify([each.item for each in chosen])]


def local_base(folder, family, **config):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **size, **config)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_the_command_turns_a_csv_with_any_labels_into_a_bundle(tmp_path):
    names = {"weather": "TRUE", "sport": "NA", "food": "0"}
    rows = "".join(f"{each.item.text},{names[each.label]}\n" for each in examples())
    (tmp_path / "data.csv").write_text(f"Tweet,Label\n{rows}rain and wind, true \n")
    (tmp_path / "quick.toml").write_text("[training]\nlearning_rate = 1e-3\n")
    arguments = ("train", "fit", "data.csv", "--out", "mine", "--recipe", "quick.toml", "--base", TINY)
    [card] = json_lines(cli(*arguments, cwd=tmp_path))
    assert card["held_out"]["accuracy"] >= 0.9
    assert sum(card["trained_on"].values()) + card["held_out"]["items"] == 151
    assert {path.suffix for path in (tmp_path / "mine").iterdir()} == {".json", ".safetensors"}
    assert labels_of(tmp_path / "mine", examples(3, seed=1)) == ["TRUE", "NA", "0"]


@pytest.mark.parametrize("layout", ["single-cls", "multi-cls"])
def test_training_and_serving_build_identical_tensors(tmp_path, tiny_recipe, monkeypatch, layout):
    awkward = [
        Item(
            id="a",
            title="Caf\u00e9 [SEP] news",
            text="Dr. Lee\u200b ran\U0001f600. @sam saw https://t.co/x &amp; left.",
        ),
        Item(id="b", text="Goal after goal. " * 300),
    ]
    batches, forward = [], Head.forward
    monkeypatch.setattr(Head, "forward", lambda *given: batches.append(given[-1]) or forward(*given))
    recipe = tiny_recipe.replace(layout=layout, epochs=1, batch_size=1)
    fit([Example(item, item.id) for item in awkward], tmp_path / "out", recipe, held_out=0)
    trained = sorted(batches[:2], key=lambda batch: len(batch.ids))
    batches.clear()
    classifier = Classifier.load(tmp_path / "out")
    for item in awkward:
        classifier.classify([Item.from_bytes(item.to_bytes())])
    assert len(trained) == len(batches) == 2
    for one, other in zip(trained, batches, strict=True):
        for name, value in vars(one).items():
            theirs = getattr(other, name)
            assert torch.equal(value, theirs) if torch.is_tensor(value) else value == theirs


def test_labels_keep_their_declared_order(tmp_path, tiny_recipe):
    fit(examples(), tmp_path / "out", tiny_recipe, labels=["weather", "food", "sport"])
    [result] = Classifier.load(tmp_path / "out").classify([Item(id="1", text="soup and bread")])
    assert (list(result.scores), result.label) == (["weather", "food", "sport"], "food")


def test_an_adapter_bundle_is_small_and_scores_as_the_trained_network_did(tmp_path, tiny_recipe, monkeypatch):
    from feedlabel.model.batch import Batch

    written, write = [], fitting.write_bundle
    monkeypatch.setattr(fitting, "write_bundle", lambda *given: written.extend(given) or write(*given))
    fit(examples(), tmp_path / "out", tiny_recipe.replace(adapter_rank=4, learning_rate=3e-3))
    *_, route, network = written
    item = Item(id="1", text="the coach ate soup in the rain")
    expected = network(Batch.pack(route.encode([route.document(item)]), torch.device("cpu"))).softmax(-1)
    [result] = Classifier.load(tmp_path / "out", precision="float32").classify([item])
    assert list(result.scores.values()) == pytest.approx(expected[0].tolist(), abs=0.005)
    assert (tmp_path / "out/weights.safetensors").stat().st_size < 200_000


def test_an_adapter_refuses_a_base_that_has_changed(tmp_path, tiny_recipe):
    base = local_base(tmp_path / "base", "bert")
    fit(examples(12), tmp_path / "out", tiny_recipe.replace(base=base, adapter_rank=2, epochs=1))
    local_base(tmp_path / "base", "bert")
    with pytest.raises(ModelError, match="digest differs"):
        Classifier.load(tmp_path / "out")


@pytest.mark.parametrize(("family", "positions"), [("roberta", 514), ("electra", 512), ("distilbert", 512)])
def test_other_families_train_and_serve_up_to_their_position_limit(tmp_path, tiny_recipe, family, positions):
    base = local_base(tmp_path / "base", family, max_position_embeddings=positions)
    recipe = tiny_recipe.replace(
        base=base, max_tokens=4096, freeze_embeddings=False, learning_rate=5e-3, epochs=6
    )
    fit(examples(), tmp_path / "out", recipe)
    shutil.rmtree(base)
    assert labels_of(tmp_path / "out", examples(3, seed=1)) == ["weather", "sport", "food"]
    long = [Example(Item(id=str(count), text="rain " * count), "") for count in range(507, 516)]
    assert None not in labels_of(tmp_path / "out", long)


def test_the_same_seed_gives_the_same_model(tmp_path, tiny_recipe):
    cards = [fit(examples(30), tmp_path / "out", tiny_recipe.replace(seed=seed)) for seed in (1, 1, 2)]
    assert cards[0].model == cards[1].model != cards[2].model


def test_a_failed_fit_leaves_the_old_bundle_whole(tmp_path, bundle, tiny_recipe, monkeypatch):
    shutil.copytree(bundle, tmp_path / "out")
    monkeypatch.setattr(fitting, "write_card", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(examples(12), tmp_path / "out", tiny_recipe)
    assert Classifier.load(tmp_path / "out").model == Classifier.load(bundle).model
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_fit_will_not_replace_a_folder_of_other_files(tmp_path, tiny_recipe):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(ModelError, match="other than a bundle"):
        fit(examples(12), tmp_path, tiny_recipe)
    assert (tmp_path / "thesis.txt").exists()


def test_rows_without_a_label_stop_training_and_are_named(tmp_path):
    (tmp_path / "data.csv").write_text("text,label\none,a\ntwo,\nthree,b\n")
    with pytest.raises(InputError, match="line 3: no label"):
        read_examples([tmp_path / "data.csv"])


def test_near_duplicates_are_never_split_across_the_held_out_line():
    stories = examples(60, sentences=6)
    twins = [
        Example(Item(id="x", text=e.item.text + end), e.label) for e in stories for end in ("", " Read more.")
    ]
    held = hold_out(Dataset.prepare(twins, Recipe()), 0.2, seed=0)
    assert len(held) == 24
    assert all(index ^ 1 in held for index in held)


def truncate_weights(folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:999])


def change_manifest(folder, **changes):
    (folder / "bundle.json").write_text(
        json.dumps(json.loads((folder / "bundle.json").read_text()) | changes)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate_weights, "weights.safetensors does not match"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda folder: (folder / "bundle.json").write_text("{"), "not a JSON object"),
        (lambda folder: (folder / "bundle.json").unlink(), "not a bundle"),
        (lambda folder: change_manifest(folder, labels=["a", "b", "c"]), "has changed"),
        (lambda folder: change_manifest(folder, format=99), "newer feedlabel"),
    ],
)
def test_a_damaged_bundle_is_refused_with_the_cause(tmp_path, bundle, damage, message):
    damage(shutil.copytree(bundle, tmp_path / "copy"))
    with pytest.raises(ModelError, match=message):
        Classifier.load(tmp_path / "copy")


def test_a_damaged_bundle_is_one_clear_error_on_the_command_line(tmp_path, bundle):
    truncate_weights(shutil.copytree(bundle, tmp_path / "copy"))
    data = write_examples(tmp_path / "data.jsonl", examples(3))
    assert_one_clear_error(cli("classify", data, "--model", tmp_path / "copy"), "damaged", tmp_path / "copy")


def test_a_misspelt_recipe_option_is_named(tmp_path):
    (tmp_path / "recipe.toml").write_text("[training]\nepoch = 2\n")
    with pytest.raises(ModelError, match=r"training\.epoch: unknown name"):
        Recipe.load(tmp_path / "recipe.toml")
