import pytest
from support import SHARED, examples, needs_shared

from feedlabel.model import Classifier
from feedlabel.schemas import Item
from feedlabel.training import Example, fit, read_examples


def classify(classifier, *texts):
    return classifier.classify([Item(id=str(number), text=text) for number, text in enumerate(texts)])


@pytest.fixture(scope="module")
def tweets():
    return Classifier.load("tweets")


def test_unseen_texts_get_their_labels(classifier):
    unseen = examples(30, seed=1)
    results = classifier.classify([example.item for example in unseen])
    assert [result.label for result in results] == [example.label for example in unseen]
    assert all(sum(result.scores.values()) == pytest.approx(1, abs=1e-5) for result in results)


@pytest.mark.parametrize("empty", ["", "  \n", "https://t.co/abc", "\u200b"])
def test_items_without_text_are_unsupported_and_ids_stay_aligned(classifier, empty):
    results = classify(classifier, empty, "rain and snow", empty, "soup and bread", empty)
    assert [result.id for result in results] == list("01234")
    assert [result.label for result in results] == [None, "weather", None, "food", None]
    assert (results[0].status, results[0].reason) == ("unsupported", "no text")
    assert classify(classifier, empty)[0].status == "unsupported"


def test_a_repeat_in_a_batch_is_scored_once(classifier, monkeypatch):
    scored, score = [], classifier.score
    monkeypatch.setattr(classifier, "score", lambda batch, *more: scored.extend(batch) or score(batch, *more))
    results = classify(classifier, "rain", "soup", " rain  https://t.co/x")
    assert len(scored) == 2
    assert [result.cached for result in results] == [False, False, True]
    assert results[0].scores == results[2].scores


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_scores_do_not_depend_on_the_batch(bundle, precision, tolerance):
    classifier, text = Classifier.load(bundle, precision=precision), "the coach ate soup in the rain"
    [alone] = classify(classifier, text)
    beside, *_ = classify(classifier, text, "goal " * 2000, "the team ate bread in the snow")
    assert beside.label == alone.label
    assert beside.scores == pytest.approx(alone.scores, abs=tolerance)


@pytest.mark.parametrize("text", ["rain again " * 8200, "rainagain" * 10_000])
def test_a_huge_text_is_scored_with_its_coverage(classifier, text):
    [result] = classify(classifier, text)
    assert result.scores
    assert 0 < result.coverage < 0.1


def test_texts_around_the_position_limit_are_labelled(classifier):
    results = classify(classifier, *("rain " * count for count in range(507, 516)))
    assert {result.status for result in results} == {"labelled"}
    assert [result.coverage == 1 for result in results] == [count <= 510 for count in range(507, 516)]


def test_the_tweets_starter_does_not_accuse_everyday_posts(tweets):
    results = classify(tweets, "good morning", "happy birthday mum, love you!", "can't wait for the weekend")
    assert [result.label for result in results] == ["other"] * 3


@needs_shared
def test_the_tweets_starter_is_right_on_tweets_it_never_saw(tweets):
    unseen = read_examples([SHARED / "data/tweets/constraint.val.jsonl"])[::10]
    results = tweets.classify([example.item for example in unseen])
    top = [result.scores and max(result.scores, key=result.scores.get) for result in results]
    assert sum(label == example.label for label, example in zip(top, unseen, strict=True)) / len(unseen) > 0.9


@pytest.mark.parametrize(
    "text",
    [
        "Buenos d\u00edas a todos, \u00bfc\u00f3mo est\u00e1n?",
        "Das ist ein sch\u00f6ner Tag",
        "\u4eca\u5929\u5929\u6c14\u5f88\u597d",
    ],
)
def test_another_language_is_unsupported(tweets, text):
    [result] = classify(tweets, text)
    assert (result.status, result.scores) == ("unsupported", None)
    assert "the model knows en" in result.reason


def test_short_english_posts_are_not_turned_away(tweets):
    texts = [
        "ok",
        "lol ok",
        "omg yesss",
        "gm",
        "WHAT A GOAL",
        "\U0001f602\U0001f602",
        "@jos\u00e9 #Bundesliga no way",
        "2027",
    ]
    assert all(result.scores for result in classify(tweets, *texts))


def test_a_bundle_knows_the_languages_that_it_was_trained_on(tmp_path, tiny_recipe):
    spanish = {
        "tiempo": "Hoy llueve mucho en la ciudad y hace fr\u00edo",
        "comida": "La sopa est\u00e1 muy rica con el pan",
    }
    fit(
        [Example(Item(id=label, text=text), label) for label, text in spanish.items()],
        tmp_path / "out",
        tiny_recipe,
    )
    english = "The council voted on Tuesday to replace the old bridge, which has been closed since June."
    results = classify(
        Classifier.load(tmp_path / "out"), "Ma\u00f1ana llueve en el norte del pa\u00eds", english
    )
    assert [result.status == "unsupported" for result in results] == [False, True]


def test_styled_letters_score_as_plain_ones_and_emoji_tell_posts_apart(tweets):
    styled = "\uff47\uff4f\uff4f\uff44 m\u200borning"
    plain, other, happy, sad = (
        classify(tweets, text)[0] for text in ("good morning", styled, "wow\U0001f600", "wow\U0001f622")
    )
    assert plain.scores == other.scores
    assert happy.scores != sad.scores
