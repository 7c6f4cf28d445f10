import random

import numpy as np
import pytest
from support import (
    WORDS,
    assert_one_clear_error,
    cli,
    examples,
    json_lines,
    outcomes,
    produce,
    write_examples,
)

from feedlabel.errors import InputError
from feedlabel.model import Classifier, Recipe
from feedlabel.model.bundle import Bundle
from feedlabel.model.calibration import Calibration
from feedlabel.model.ngrams import present
from feedlabel.model.text import Document, document_of
from feedlabel.schemas import Item
from feedlabel.training import Example, accelerate
from feedlabel.training.thresholds import Trial, choose
from feedlabel.worker import Worker


def feed(tag, count, seed):
    return [each.item.model_copy(update={"id": tag + each.item.id}) for each in examples(count, seed=seed)]


def chants(count):
    """Another domain. To the transformer it is sport; n-grams count a word once, and see food or weather."""
    items = [each.item for each in examples(count, sentences=2, seed=8) if each.label != "sport"]
    return [Item(id=f"chant-{item.id}", text="goal team " * 80 + item.text) for item in items]


@pytest.fixture(scope="module")
def fast(tmp_path_factory, bundle):
    folder = tmp_path_factory.mktemp("fast") / "fast"
    accelerate(bundle, [Example(item, "") for item in feed("", 900, 5)], folder)
    return folder


def test_the_command_makes_a_bundle_that_settles_most_items_as_the_full_model_would(
    tmp_path, bundle, classifier
):
    data = write_examples(tmp_path / "data.jsonl", examples(800, seed=4))
    [report] = json_lines(cli("train", "accelerate", bundle, data, "--out", tmp_path / "fast"))
    assert report["labelled"] and report["chosen"]["points_lost"] <= 0.3
    items = [*(each.item for each in examples(90, seed=6)), Item(id="odd", text="Zzz")]
    quick, full = Classifier.load(tmp_path / "fast").classify(items), classifier.classify(items)
    assert [each.label for each in quick] == [each.label for each in full]
    assert sum(each.decided_by == "ngrams" for each in quick) > 70
    assert quick[-1].decided_by == "transformer"
    assert quick[-1].scores == pytest.approx(full[-1].scores, abs=1e-5)
    assert quick[0].model == report["model"] != full[0].model


def test_thresholds_are_never_chosen_on_text_that_the_model_was_trained_on(tmp_path, bundle):
    with pytest.raises(InputError, match=r"50 of them new to the model. There are 150, and 1\d are new"):
        accelerate(bundle, examples(), tmp_path / "out", budget=2)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_is_no_bundle_is_one_clear_error(tmp_path):
    data = write_examples(tmp_path / "data.jsonl", examples(9))
    assert_one_clear_error(
        cli("train", "accelerate", tmp_path, data, "--out", tmp_path / "out"), "not a bundle"
    )


@pytest.mark.parametrize(("stages", "budget"), [(1, 0.3), (2, 1)])
def test_over_many_tuning_sets_the_mean_loss_on_new_items_keeps_to_the_budget(stages, budget):
    chance, bundle = np.random.default_rng(0), Bundle("b", "", ["a", "b"], None, None)

    def draw(count):
        """The logits of two stages, the full model's scores, and the truth."""
        truth = chance.integers(2, size=count)
        evidence = (2 * truth - 1) * chance.normal([[1.6], [0.7], [0.7]], 1, (3, count)).cumsum(0)
        first, second, full = np.stack([-evidence, evidence], 2)
        return first, second, np.eye(2)[full.argmax(1)], truth

    def choice(first, second, full, truth):
        trials = [
            Trial("ngrams", first, full, truth, bundle, 0.01),
            Trial("opening", second, full, truth, bundle, 0.01),
        ]
        return choose(trials[:stages], budget)

    first, second, full, truth = draw(50_000)

    def points_lost(chosen):
        answers = full.argmax(1)
        for stage in reversed(chosen.stages):
            logits = first if stage.name == "ngrams" else second
            sure = Calibration(temperature=stage.temperature).scores(logits).max(1) >= stage.threshold
            answers = np.where(sure, logits.argmax(1), answers)
        return 100 * ((full.argmax(1) == truth).mean() - (answers == truth).mean())

    choices = [choice(*draw(640)) for _ in range(100)]
    assert np.mean([points_lost(each) for each in choices]) <= budget
    assert np.mean([each.settled for each in choices]) > 0.5
    assert max(len(each.stages) for each in choices) == stages


def test_long_texts_that_ngrams_cannot_tell_apart_are_settled_by_their_opening(tmp_path, bundle, classifier):
    def blend(number):
        """One word again and again, and then each word twice. N-grams count each once, so all look alike."""
        chance, words = random.Random(number), " ".join(WORDS.values()).split()
        twice = [f"{word} {word}" for word in chance.sample(words, len(words))]
        return Item(id=str(number), text=" ".join([chance.choice(words)] * 300 + twice))

    report = accelerate(bundle, [Example(blend(n), "") for n in range(240)], tmp_path / "fast", budget=3)
    assert "opening" in [stage.name for stage in report.chosen.stages]
    items, fast = [blend(n) for n in range(1000, 1040)], Classifier.load(tmp_path / "fast")
    quick, full = fast.classify(items), classifier.classify(items)
    assert sum(each.decided_by == "opening" for each in quick) > 20
    assert sum(a.label == b.label for a, b in zip(quick, full, strict=True)) >= 38
    assert fast.classify(items[:1])[0].scores == pytest.approx(quick[0].scores, abs=1e-3)


def test_ngrams_do_not_depend_on_the_batch():
    chance = random.Random(0)
    texts = ["".join(chance.choices("ab \u00e9", k=chance.randint(1, 12))) for _ in range(300)]
    documents = [document_of(Item(id="1", text=text), Recipe()) for text in texts] + [
        Document("T", "x" * 9000)
    ]
    together = present(documents)
    for number, document in enumerate(documents):
        assert present([document]).indices.tolist() == together[[number]].indices.tolist()


def test_when_the_feed_changes_the_audit_turns_the_stage_off_with_its_cached_scores(
    settings, fast, classifier
):
    settings, quick = settings.model_copy(update={"tweet_model": str(fast)}), Classifier.load(fast)
    usual, changed = feed("usual-", 600, 7), chants(2400)
    again = [item.model_copy(update={"id": f"again-{item.id}"}) for item in (*usual[:50], *changed[:50])]

    def label(items):
        nonlocal sent
        produce(settings, items)
        sent += len(items)
        by_id = {result["id"]: result for result in outcomes(settings, sent)[0]}
        return [by_id[item.id] for item in items]

    def in_use():
        labels = {"lane": "tweets", "stage": "ngrams"}
        return worker.metrics.registry.get_sample_value("feedlabel_cheap_stage_used", labels)

    for wrong, right in zip(quick.classify(changed[:2]), classifier.classify(changed[:2]), strict=True):
        assert (wrong.decided_by, right.label) == ("ngrams", "sport") and wrong.label != "sport"
    sent = 0
    with Worker(settings, {"tweet": quick}) as worker:
        assert sum(result["decided_by"] == "ngrams" for result in label(usual)) > 500
        assert in_use() == 1
        label(changed)
        assert in_use() == 0
        results = label(again)
    assert {result["decided_by"] for result in results} == {"transformer"}
    assert [result["label"] for result in results] == [each.label for each in classifier.classify(again)]

    with Worker(settings, {"tweet": quick}) as worker:  # another worker hears of it through Redis
        later = feed("later-", 30, 9)
        assert {result["decided_by"] for result in label(later)} == {"transformer"}
