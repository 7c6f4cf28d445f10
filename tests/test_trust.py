"""Calibration, abstention, shortcuts, related data and explanations."""

import json
import random

import numpy as np
import pytest
from scipy.special import softmax
from support import assert_one_clear_error, cli, examples, json_lines, sentence

from feedlabel.model import Classifier, Recipe, explain
from feedlabel.model.explanation import without
from feedlabel.model.recipe import Abstention
from feedlabel.schemas import Item
from feedlabel.training import Example, fit
from feedlabel.training.calibrating import Trust, calibrate
from feedlabel.training.dataset import Dataset
from feedlabel.training.related import apart_from
from feedlabel.training.shortcuts import find_shortcuts

LABELS = ["real", "fake"]


def overconfident(count, seed):
    chance = np.random.default_rng(seed)
    honest = chance.normal(0, 1.5, (count, 2))
    return 3 * honest, (chance.random(count) < softmax(honest, 1)[:, 1]).astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_calibration_undoes_overconfidence_and_asks_more_of_an_accusation(seed):
    calibration = calibrate(*overconfident(2000, seed), LABELS, Abstention())
    assert calibration.temperature == pytest.approx(3, rel=0.15)
    assert calibration.thresholds == pytest.approx({"real": 0.5, "fake": 0.8}, abs=0.05)
    logits, targets = overconfident(5000, seed + 10)
    raw, scores = softmax(logits, 1), calibration.scores(logits)
    sure = calibration.sure(scores, LABELS)
    assert Trust.of(scores, sure, targets, LABELS).calibration_error < 0.03
    assert Trust.of(raw, sure, targets, LABELS).calibration_error > 0.1


def test_precision_if_rare_weighs_false_alarms_by_99():
    targets = np.repeat([0, 1], 1000)
    given = np.repeat([0, 1, 0, 1], [990, 10, 200, 800])
    trust = Trust.of(np.eye(2)[given], np.ones(2000, bool), targets, LABELS)
    assert trust.precision_if_rare["fake"] == pytest.approx(0.008 / (0.008 + 0.99 * 0.01), abs=0.02)


def test_under_its_threshold_a_result_is_uncertain_and_keeps_its_scores(tmp_path, tiny_recipe):
    recipe = tiny_recipe.merge({"abstention": {"accusing": ["Sport"], "accusing_certainty": 0.9999}})
    fit(examples(), tmp_path / "out", recipe)
    weather, sport = Classifier.load(tmp_path / "out").classify([each.item for each in examples(2, seed=1)])
    assert (weather.status, weather.label) == ("labelled", "weather")
    assert (sport.status, sport.label, max(sport.scores, key=sport.scores.get)) == (
        "uncertain",
        None,
        "sport",
    )


def noise(change):
    """Texts that say nothing of their labels, until `change` gives one away."""
    chance, rows = random.Random(0), []
    for number in range(120):
        fields = {"id": str(number), "text": sentence("food", chance)}
        rows.append(Example(Item(**fields | change(fields["text"], number)), LABELS[number % 2]))
    return Dataset.prepare(rows, Recipe(links="mask"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda text, n: {"source": f"site{n % 8}.example"}, "The source"),
        (lambda text, n: {"text": f"{text} {text * 3 * (n % 2)}"}, "The length"),
        (lambda text, n: {"text": text + " https://t.co/x" * (n % 2)}, "The token '/'"),
        (lambda text, n: {"text": text.title() if n % 2 else text}, "Title Case"),
        (lambda text, n: {"title": "Soup" if n % 2 else None}, "Having a title"),
        (lambda text, n: {"text": "The same old story once more." if n < 30 else text}, "near-duplicate"),
    ],
)
def test_the_shortcut_check_names_what_gives_the_label_away(change, named):
    assert any(named in line for line in find_shortcuts(noise(change)))


def test_the_shortcut_check_is_quiet_when_there_is_none():
    assert find_shortcuts(noise(lambda text, n: {})) == []


def test_related_examples_lose_every_story_and_group_that_is_scored():
    scored, others = examples(3, 6, titled=True), examples(3, 6, titled=True, seed=1)
    scored[1] = Example(scored[1].item, "sport", "a.example")
    twin = Example(Item(id="twin", text=scored[0].item.text + " Read more."), "x")
    assert apart_from([twin, Example(others[0].item, "x", "a.example"), others[1]], scored) == [others[1]]


def test_the_best_recipes_parts_make_a_bundle_that_is_served(tmp_path, tiny_recipe):
    recipe = Recipe.load("best").replace(base=tiny_recipe.base, layers=1)
    related = [Example(each.item, each.label.upper()) for each in examples(24, seed=2)]
    card = fit(examples(60), tmp_path / "out", recipe, related=related)
    assert json.loads((tmp_path / "out/config.json").read_text())["num_hidden_layers"] == 1
    assert card.history.losses == []  # with so few examples, only the head is fitted
    unseen = examples(30, seed=1)
    results = Classifier.load(tmp_path / "out").classify([each.item for each in unseen])
    assert [result.label for result in results] == [each.label for each in unseen]


def test_explain_finds_the_sentence_that_decides_and_its_page_shows_text_as_text(tmp_path, bundle):
    text = "It was <script>alert(1)</script> then. Soup bread cheese pasta butter garlic. So it is."
    [answer] = json_lines(cli("explain", "--text", text, "--model", bundle))
    assert answer["label"] == "food"
    assert max(answer["pieces"], key=lambda piece: piece["weight"])["text"].startswith("Soup")
    assert cli("explain", "--text", text, "--model", bundle, "--html", tmp_path / "a.html").returncode == 0
    page = (tmp_path / "a.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page
    (tmp_path / "a.csv").write_text("id,text\n1,soup\n")
    assert_one_clear_error(cli("explain", tmp_path / "a.csv", "--id", "2", "--model", bundle), "the id 2")


def test_removing_the_marked_sentences_moves_the_score_more_than_removing_random_ones(classifier):
    chance, marked, others = random.Random(0), [], []
    for _ in range(10):
        text = " ".join(sentence(label, chance) for label in chance.choices(classifier.bundle.labels, k=7))
        answer = explain(classifier, item := Item(id="1", text=text))
        whole, order = (
            classifier.bundle.preprocessor.document(item),
            np.argsort([-p.weight for p in answer.pieces]),
        )
        for scores, removed in ((marked, order[:2]), (others, chance.sample(range(7), 2))):
            scores.append(
                classifier.score([without(whole, answer.pieces, set(removed))])[0].scores[answer.label]
            )
    assert np.mean(marked) < np.mean(others) - 0.1
