"""The one route from text to tokens: normalise, summarise, lay out. Training and serving both call it."""

from collections.abc import Sequence
from itertools import islice

from tokenizers import Encoding, Tokenizer

from feedlabel.model.cache import Cache, through_cache
from feedlabel.model.encoded import Encoded, Window
from feedlabel.model.layouts import layout_of
from feedlabel.model.recipe import Recipe
from feedlabel.model.summaries import Summariser, Summary
from feedlabel.model.text import Document, characters, document_of
from feedlabel.schemas import Item

# Prose averages under 5 characters a token. Cutting here bounds the tokeniser's time on a huge text.
MOST_CHARACTERS_PER_TOKEN = 16


class Preprocessor:
    def __init__(
        self,
        recipe: Recipe,
        tokenizer: Tokenizer,
        cls_id: int,
        sep_id: int,
        summariser: Summariser | None = None,
    ) -> None:
        self.recipe, self.tokenizer, self.cls_id, self.sep_id = recipe, tokenizer, cls_id, sep_id
        self.summariser, self.layout = summariser, layout_of(recipe)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # a "[CLS]" typed in a post is ordinary text

    def without_summariser(self) -> "Preprocessor":
        return Preprocessor(self.recipe, self.tokenizer, self.cls_id, self.sep_id)

    def document(self, item: Item) -> Document:
        return document_of(item, self.recipe)

    def encode(self, documents: Sequence[Document], cache: Cache | None = None) -> list[Encoded]:
        summaries = summarise(self.summariser, documents, cache)
        reduced = [
            Document(each.title, summary.body) for each, summary in zip(documents, summaries, strict=True)
        ]
        cut = min(self.layout.segment_tokens, self.recipe.most_tokens) * MOST_CHARACTERS_PER_TOKEN
        segments = [[text[:cut] for text in self.layout.segments(document)] for document in reduced]
        flat = [text for texts in segments for text in texts]
        encodings = iter(self.tokenizer.encode_batch(flat, add_special_tokens=False))
        assemble = self._windows if self.recipe.layout == "windows" else self._one_window
        blended = self.recipe.layout == "windows" and self.recipe.averaging == "embeddings"

        encoded = []
        for document, summary, texts in zip(reduced, summaries, segments, strict=True):
            pieces = list(islice(encodings, len(texts)))
            windows, taken = assemble(pieces)
            read = sum(map(_characters_read, texts, pieces, taken))
            whole = characters(document.title) + characters(document.body)
            encoded.append(
                Encoded(windows, summary.coverage * (1 if read >= whole else read / whole), blended)
            )
        return encoded

    def _one_window(self, segments: list[Encoding]) -> tuple[list[Window], list[int]]:
        """`[CLS] segment [SEP]` for as many as fit, and how many tokens were taken from each."""
        ids: list[int] = []
        cls, taken = [], []
        for segment in segments:
            room = min(self.recipe.max_tokens - len(ids) - 2, self.layout.segment_tokens)
            if room < 1:
                break
            cls.append(len(ids))
            ids += [self.cls_id, *segment.ids[:room], self.sep_id]
            taken.append(room)
        return [Window(ids, cls)], taken

    def _windows(self, segments: list[Encoding]) -> tuple[list[Window], list[int]]:
        """`title [SEP] body` as one stream, cut into overlapping windows that each have a CLS token."""
        recipe = self.recipe
        stream = [token for segment in segments for token in (self.sep_id, *segment.ids)][1:]
        spans = overlapping(len(stream), recipe.max_tokens - 2, recipe.window_overlap, recipe.max_windows)
        end = spans[-1].stop
        taken = [end] if len(segments) == 1 else [end, max(end - len(segments[0]) - 1, 0)]
        return [Window([self.cls_id, *stream[span], self.sep_id], [0]) for span in spans], taken


def summarise(
    summariser: Summariser | None, documents: Sequence[Document], cache: Cache | None
) -> list[Summary]:
    if summariser is None:
        return [Summary(body=document.body, coverage=1) for document in documents]
    if summariser.cache_name is None:
        return summariser(documents)
    keys = [summary_key(summariser, document) for document in documents]
    found, _ = through_cache(cache, dict(zip(keys, documents, strict=True)), summariser, Summary)
    return [found[key] for key in keys]


def summary_key(summariser: Summariser, document: Document) -> str:
    return f"summary:{summariser.cache_name}:{document.hash}"


def overlapping(length: int, size: int, overlap: int, most: int) -> list[slice]:
    """Spans of `size` that reach the end of `length` tokens, unless more than `most` would be needed."""
    overlap = min(overlap, size // 2)
    starts = range(0, max(length - overlap, 1), size - overlap)[:most]
    return [slice(start, min(start + size, length)) for start in starts]


def _characters_read(text: str, encoding: Encoding, tokens: int) -> int:
    if tokens >= len(encoding):
        return characters(text)
    return characters(text[: encoding.offsets[tokens - 1][1]]) if tokens else 0
