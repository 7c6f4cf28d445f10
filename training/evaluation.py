"""`feedlabel train evaluate`: a bundle's scores on a labelled file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedlabel.errors import InputError
from feedlabel.model.classifier import Classifier, Scored
from feedlabel.model.text import Document
from feedlabel.producer.examples import Example, respell
from feedlabel.schemas import Item
from feedlabel.terminal import progress
from feedlabel.training.calibrating import Trust
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.linear import Floats
from feedlabel.training.metrics import Scores

NO_TEXT = "(no text)"


class Evaluation(NamedTuple):
    scores: Scores  # by top label
    trust: Trust | None  # over the examples that have text and one of the model's labels
    predicted: list[str]


def evaluate(classifier: Classifier, examples: Sequence[Example]) -> Evaluation:
    """An example with no text counts as wrong."""
    known = classifier.bundle.labels
    true = [example.label for example in respell(examples, known)]
    if not set(true) & set(known):
        found = ", ".join(sorted(set(true))[:20]) or "none"
        raise InputError(f"The file's labels ({found}) include none of the model's ({', '.join(known)}).")
    scored = _scored(classifier, [example.item for example in examples])
    predicted = list(map(_label, scored))
    trust = None
    if judged := [(each, label) for each, label in zip(scored, true, strict=True) if each and label in known]:
        scores = np.array([list(each.scores.values()) for each, _ in judged])
        targets = np.array([known.index(label) for _, label in judged])
        trust = Trust.of(scores, classifier.bundle.calibration.sure(scores, known), targets, known)
    labels = list(dict.fromkeys([*known, *true]))
    return Evaluation(Scores.of(true, predicted, labels), trust, predicted)


def predict(classifier: Classifier, items: Sequence[Item]) -> list[str]:
    """Each item's top label, however unsure."""
    return list(map(_label, _scored(classifier, items)))


def _scored(classifier: Classifier, items: Sequence[Item]) -> list[Scored | None]:
    documents = [classifier.bundle.preprocessor.document(item) for item in items]
    chunks = _in_chunks(classifier, [document for document in documents if not document.is_empty])
    answers = iter([each for chunk in chunks for each in classifier.score(chunk, DiskCache())])
    return [None if document.is_empty else next(answers) for document in documents]


def _label(scored: Scored | None) -> str:
    return scored.label if scored else NO_TEXT


def logits_of(classifier: Classifier, documents: Sequence[Document]) -> Floats:
    """The full model's, before calibration."""
    parts = [classifier.logits(chunk, DiskCache())[0] for chunk in _in_chunks(classifier, documents)]
    return np.concatenate([np.empty((0, len(classifier.bundle.labels))), *parts])


def _in_chunks(classifier: Classifier, documents: Sequence[Document]) -> Iterator[Sequence[Document]]:
    size = 16 if classifier.bundle.preprocessor.summariser else 256
    with progress("Scoring", len(documents)) as advance:
        for start in range(0, len(documents), size):
            yield (chunk := documents[start : start + size])
            advance(len(chunk))
