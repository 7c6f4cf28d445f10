"""Score the starters on data that they never saw, and write the figures into their cards.

python scripts/score_starters.py DATA_FOLDER [news] [tweets]
"""

import json
import random
import re
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from build_starters import LEFT_OUT
from public_sets import outlet

from feedlabel.model import Classifier, explain
from feedlabel.model.bundle import find_bundle, write_card
from feedlabel.model.explanation import without
from feedlabel.producer import Row, read
from feedlabel.schemas import Item, Result
from feedlabel.training.calibrating import Trust

ACCUSING = ("fake", "satire")


def rows_of(*files: Path, labelled: bool = False) -> list[Row]:
    return [row for row in read(files, labelled=labelled) if isinstance(row, Row)]


def share(marks: list[bool]) -> float:
    return round(float(np.mean(marks)), 4)


def judged(rows: list[Row], results: list[Result], labels: list[str]) -> dict[str, float]:
    """An item that got no scores counts as wrong."""
    pairs = [(row, result) for row, result in zip(rows, results, strict=True) if result.scores]
    scores = np.array([list(result.scores.values()) for _, result in pairs])
    targets = np.array([labels.index(row.label) for row, _ in pairs])
    trust = Trust.of(scores, np.array([bool(result.label) for _, result in pairs]), targets, labels)
    return {
        "items": len(rows),
        "top_score_right": round(float((scores.argmax(1) == targets).sum()) / len(rows), 4),
        "given_a_label": share([bool(result.label) for result in results]),
        "label_right": trust.labelled_accuracy,
        "fakes_labelled_fake": share(
            [result.label == "fake" for row, result in pairs if row.label == "fake"]
        ),
        "calibration_error": trust.calibration_error,
    }


def accused(classifier: Classifier, items: list[Item]) -> dict[str, float]:
    results = classifier.classify(items)
    return {"items": len(items), "called_fake_or_satire": share([each.label in ACCUSING for each in results])}


def removals(classifier: Classifier, items: list[Item]) -> dict[str, float]:
    """The mean fall of the top score without the three most marked sentences, and three random ones."""
    chance, falls = random.Random(0), []
    for item in items:
        answer, whole = explain(classifier, item), classifier.bundle.preprocessor.document(item)
        # The random ones too are drawn from the sentences that the model reads.
        ranked = sorted((-piece.weight, n) for n, piece in enumerate(answer.pieces) if piece.weight)
        if len(order := [number for _, number in ranked]) > 4:
            choices = ([], order[:3], chance.sample(order, 3))
            scored = classifier.score([without(whole, answer.pieces, set(each)) for each in choices])
            falls.append([scored[0].scores[answer.label] - each.scores[answer.label] for each in scored[1:]])
    marked, others = np.mean(falls, 0).round(3).tolist()
    return {"items": len(falls), "marked_sentences": marked, "random_sentences": others}


def news(classifier: Classifier, data: Path) -> dict[str, object]:
    horne = rows_of(data / "articles/horne.jsonl", labelled=True)
    items = [row.item for row in horne]
    others = rows_of(data / "articles/allsides.jsonl.gz", data / "articles/satire-outlets.jsonl")
    return {
        "horne": judged(horne, classifier.classify(items), classifier.bundle.labels),
        "left_out_outlets": accused(classifier, [row.item for row in others if outlet(row.item) in LEFT_OUT]),
        "fall_of_the_top_score_without": removals(classifier, items[::11]),
    }


def tweets(classifier: Classifier, data: Path) -> dict[str, object]:
    rows = rows_of(data / "tweets/constraint.val.jsonl", labelled=True)
    results = classifier.classify([row.item for row in rows])
    edited = [
        Item(id="1", text=re.sub(r"(?<!\w)@\w+", "@someone_else", row.item.text) + " https://t.co/Ab12Cd34")
        for row in rows[::4]
    ]
    return {
        "constraint_val": judged(rows, results, classifier.bundle.labels),
        "everyday_tweets": accused(
            classifier, [row.item for row in rows_of(data / "tweets/sentiment.val.jsonl")]
        ),
        "changed_by_a_link_and_new_handles": share(
            [a.label != b.label for a, b in zip(results[::4], classifier.classify(edited), strict=True)]
        ),
    }


def main(data: Path, names: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    for score in (news, tweets):
        if score.__name__ in (names or [score.__name__]):
            folder = find_bundle(score.__name__)
            card = json.loads((folder / "card.json").read_bytes())
            card["notes"]["scores_on_unseen_data"] = figures = score(Classifier.load(folder), data)
            write_card(folder, card)
            print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    typer.run(main)
