"""`feedlabel train evaluate`: a bundle's scores on a labelled file."""

from collections.abc import Sequence

from feedlabel.errors import InputError
from feedlabel.model.classifier import Classifier, Scored
from feedlabel.model.text import Document
from feedlabel.terminal import progress
from feedlabel.training.dataset import Example, respell
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.metrics import Scores

NO_TEXT = "(no text)"


def evaluate(classifier: Classifier, examples: Sequence[Example]) -> tuple[Scores, list[str]]:
    """The scores by top label, and that label for each example. One with no text counts as wrong."""
    known = classifier.bundle.labels
    true = [example.label for example in respell(examples, known)]
    if not set(true) & set(known):
        found = ", ".join(sorted(set(true))[:20]) or "none"
        raise InputError(f"The file's labels ({found}) include none of the model's ({', '.join(known)}).")
    documents = [classifier.bundle.preprocessor.document(example.item) for example in examples]
    scored = iter(predict(classifier, [document for document in documents if not document.is_empty]))
    predicted = [NO_TEXT if document.is_empty else next(scored).label for document in documents]
    return Scores.of(true, predicted, list(dict.fromkeys([*known, *true, *predicted]))), predicted


def predict(classifier: Classifier, documents: Sequence[Document]) -> list[Scored]:
    size = 16 if classifier.bundle.preprocessor.summariser else 256
    scored: list[Scored] = []
    with progress("Scoring", len(documents)) as advance:
        for start in range(0, len(documents), size):
            scored += classifier.score(documents[start : start + size], cache=DiskCache())
            advance(len(scored) - start)
    return scored
