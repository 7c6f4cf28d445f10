"""Why a text got its label: how far the score falls when each sentence is left out."""

from itertools import islice
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import logsumexp

from feedlabel.model.classifier import Classifier
from feedlabel.model.sentences import split_sentences
from feedlabel.model.text import Document
from feedlabel.schemas import Item, Kind, Result

MOST_PIECES = 100


class Piece(BaseModel):
    part: Literal["title", "body"]
    text: str  # as normalised
    weight: float  # the fall in the top label's log odds without it; below zero it speaks against the label


class Explanation(BaseModel):
    result: Result
    label: str | None  # the full model's top label, even where the result is `uncertain`
    pieces: list[Piece]


def explain(classifier: Classifier, item: Item, kind: Kind | None = None) -> Explanation:
    """The pieces are sentences, or words if there is only one. Those past the first 100 are not listed."""
    [result] = classifier.classify([item], kind)
    if result.scores is None:
        return Explanation(result=result, label=None, pieces=[])
    whole = classifier.bundle.preprocessor.document(item)
    title, body = [whole.title] if whole.title else [], list(islice(split_sentences(whole.body), MOST_PIECES))
    if len(title) + len(body) == 1:
        title, body = whole.title.split(), whole.body.split()
    pieces = [
        *(Piece(part="title", text=text, weight=0) for text in title),
        *(Piece(part="body", text=text, weight=0) for text in body),
    ][:MOST_PIECES]
    variants = [whole, *(without(whole, pieces, {number}) for number in range(len(pieces)))]
    logits = classifier.logits(variants)[0].astype(float) / classifier.bundle.calibration.temperature
    top = int(logits[0].argmax())
    odds = logits[:, top] - logsumexp(np.delete(logits, top, axis=1), axis=1)
    for piece, fall in zip(pieces, odds[0] - odds[1:], strict=True):
        piece.weight = round(float(fall), 3)
    return Explanation(result=result, label=classifier.bundle.labels[top], pieces=pieces)


def without(document: Document, pieces: list[Piece], removed: set[int]) -> Document:
    """The document less the pieces with these numbers."""
    kept: dict[str, list[str]] = {"title": [], "body": []}
    rest = {"title": document.title, "body": document.body}
    for number, piece in enumerate(pieces[: max(removed, default=-1) + 1]):
        before, found, rest[piece.part] = rest[piece.part].partition(piece.text)
        kept[piece.part].append(before if number in removed else before + found)
    return Document(**{part: " ".join("".join([*kept[part], rest[part]]).split()) for part in kept})
