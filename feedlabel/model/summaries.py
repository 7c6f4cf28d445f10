"""Summarisers, which shorten or reorder a body before it is laid out. A summary depends on its text alone."""

from collections.abc import Sequence
from itertools import islice
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from feedlabel.model.sentences import split_sentences
from feedlabel.model.text import Document, characters

_MOST_SENTENCES = 2000


class Summary(BaseModel):
    body: str
    coverage: float  # the share of the original body that this stands for


class Summariser(Protocol):
    cache_name: str | None  # names all that decides a summary; None if it is quicker to make than to store

    def __call__(self, documents: Sequence[Document]) -> list[Summary]: ...


class SimSents:
    """Low et al.: sentences in order of TF-IDF cosine similarity to the title."""

    cache_name: str | None = None

    def __call__(self, documents: Sequence[Document]) -> list[Summary]:
        return [selection(document, by_similarity(document)) for document in documents]


def by_similarity(document: Document) -> list[str]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    sentences = list(islice(split_sentences(document.body), _MOST_SENTENCES))
    vectorizer = TfidfVectorizer(stop_words="english")
    if len(sentences) < 2 or not vectorizer.build_analyzer()(document.title):
        return sentences
    vectors = vectorizer.fit_transform([document.title, *sentences])
    similarity = (vectors[1:] @ vectors[0].T).toarray().ravel()
    return [sentences[index] for index in np.argsort(-similarity.round(9), kind="stable")]


def selection(document: Document, sentences: Sequence[str]) -> Summary:
    """A summary made of the body's own sentences."""
    body = " ".join(sentences)
    return Summary(body=body, coverage=characters(body) / characters(document.body) if document.body else 1)


def seed_of(document: Document) -> int:
    return int(document.hash[:8], 16)
