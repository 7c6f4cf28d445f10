"""Layouts: which stretches of a document each get a CLS token of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from feedlabel.model.recipe import Recipe
from feedlabel.model.sentences import split_sentences
from feedlabel.model.text import Document


@dataclass(frozen=True)
class Layout:
    """The preprocessor lays the segments out in turn, until the model's tokens run out."""

    segments: Callable[[Document], list[str]]
    slots: int  # the most CLS tokens in a window
    segment_tokens: int  # the most tokens that one segment may take


def layout_of(recipe: Recipe) -> Layout:
    match recipe.layout:
        case "single-cls":
            return Layout(_joined, 1, recipe.max_tokens)
        case "tb-cls":
            return Layout(_title_and_body, 2, recipe.max_tokens)
        case "windows":
            return Layout(_title_and_body, 1, recipe.most_tokens)
        case "multi-cls":
            count = recipe.max_sentences
            return Layout(lambda document: _sentences(document, count), count + 1, recipe.sentence_tokens)


def _joined(document: Document) -> list[str]:
    if not (document.title and document.body):
        return [document.title or document.body]
    stop = "" if document.title.endswith(".") else "."
    return [f"{document.title}{stop} {document.body}"]


def _title_and_body(document: Document) -> list[str]:
    return [part for part in (document.title, document.body) if part]


def _sentences(document: Document, count: int) -> list[str]:
    title = [document.title] if document.title and document.body else []
    return [*title, *islice(split_sentences(document.body or document.title), count)]
