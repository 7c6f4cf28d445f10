"""The one route from text to tokens. Training and serving both call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tokenizers import Encoding, Tokenizer

from feedlabel.model.layouts import layout_of
from feedlabel.model.recipe import Recipe
from feedlabel.model.text import Document, normalise
from feedlabel.schemas import Item

# Prose averages under 5 characters a token. Cutting here bounds the tokeniser's time on a huge text.
_MOST_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True, slots=True)
class Window:
    """One sequence for the encoder."""

    ids: list[int]
    cls: list[int]  # the positions of its CLS tokens


@dataclass(frozen=True, slots=True)
class Encoded:
    """What the model reads of one document."""

    windows: list[Window]
    coverage: float

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.windows)


class Preprocessor:
    def __init__(self, recipe: Recipe, tokenizer: Tokenizer, cls_id: int, sep_id: int) -> None:
        self.recipe, self.tokenizer, self.cls_id, self.sep_id = recipe, tokenizer, cls_id, sep_id
        self.layout = layout_of(recipe)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a "[CLS]" typed in a post is ordinary text

    def document(self, item: Item) -> Document:
        return Document(normalise(item.title or "", self.recipe), normalise(item.text, self.recipe))

    def encode(self, documents: Sequence[Document]) -> list[Encoded]:
        cut = min(self.layout.segment_tokens, self.recipe.max_tokens) * _MOST_CHARACTERS_PER_TOKEN
        segments = [[text[:cut] for text in self.layout.segments(document)] for document in documents]
        flat = [text for texts in segments for text in texts]
        encodings = iter(self.tokenizer.encode_batch(flat, add_special_tokens=False))
        return [
            self._assemble(document, texts, list(islice(encodings, len(texts))))
            for document, texts in zip(documents, segments, strict=True)
        ]

    def _assemble(self, document: Document, texts: list[str], encodings: list[Encoding]) -> Encoded:
        ids: list[int] = []
        cls: list[int] = []
        read = 0
        for text, encoding in zip(texts, encodings, strict=True):
            room = min(self.recipe.max_tokens - len(ids) - 2, self.layout.segment_tokens)
            if room < 1:
                break
            cls.append(len(ids))
            ids += [self.cls_id, *encoding.ids[:room], self.sep_id]
            read += _characters(text if len(encoding) <= room else text[: encoding.offsets[room - 1][1]])
        whole = _characters(document.title) + _characters(document.body)
        return Encoded([Window(ids, cls)], 1.0 if read >= whole else read / whole)


def _characters(text: str) -> int:
    """Spaces are not counted, because layouts add and remove them between segments."""
    return len(text) - text.count(" ")
