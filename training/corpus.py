"""A pre-training corpus on disk, and the masked samples that are drawn from it."""

import hashlib
import sqlite3
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feedlabel.errors import InputError
from feedlabel.model.encoded import Encoded, Window
from feedlabel.model.preprocessor import Preprocessor
from feedlabel.model.sentences import split_sentences
from feedlabel.model.summaries import by_similarity
from feedlabel.model.text import Document, document_of
from feedlabel.producer import BadRow, ReadOptions, Row, read
from feedlabel.schemas import Item
from feedlabel.terminal import note, progress

MASKED_SHARE = 0.15
_MOST_DRAWS = 1000


def read_items(sources: Iterable[str | Path], options: ReadOptions | None = None) -> Iterator[Item]:
    """Unlabelled text. A bad row is reported, and passed over."""
    for row in read(sources, options):
        if isinstance(row, BadRow):
            note(f"Skipping {row}", style="yellow")
        elif isinstance(row, Row):
            yield row.item


def spool(items: Iterable[Item], path: Path) -> str:
    """Copy the texts to a file that allows random access in constant memory. Returns their fingerprint."""
    path.unlink(missing_ok=True)
    digest = hashlib.sha256()
    with closing(sqlite3.connect(path)) as database, database, progress("Reading the corpus") as advance:
        database.execute("CREATE TABLE documents (title TEXT, body TEXT)")
        for item in items:
            database.execute("INSERT INTO documents VALUES (?, ?)", (item.title or "", item.text))
            digest.update(f"{item.title}\0{item.text}\0".encode())
            advance(1)
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Sample:
    """The window's `cls` holds the masked positions, so that the encoder gives vectors only there."""

    encoded: Encoded
    answers: list[int]


class Sampler:
    """Low et al.: a random document from a random sentence on, freshly masked. Sample N never varies."""

    def __init__(
        self,
        path: Path,
        route: Preprocessor,
        mask_id: int,
        simsents: bool = False,
        avoid: Container[str] = (),
    ) -> None:
        self.database = sqlite3.connect(path)
        self.size = self.database.execute("SELECT coalesce(max(rowid), 0) FROM documents").fetchone()[0]
        self.route, self.mask_id, self.simsents, self.avoid = route, mask_id, simsents, avoid
        self.vocabulary = route.tokenizer.get_vocab_size()

    def sample(self, number: int) -> Sample:
        chance = np.random.default_rng([self.route.recipe.training.seed, number])
        for _ in range(_MOST_DRAWS if self.size else 0):
            if len(ids := self._tokens(chance)) > 2:
                return self._masked(ids, chance)
        raise InputError("The corpus has no text to train on, apart from what is held out.")

    def close(self) -> None:
        self.database.close()

    def _tokens(self, chance: np.random.Generator) -> list[int]:
        row = int(chance.integers(self.size)) + 1
        title, body = self.database.execute("SELECT * FROM documents WHERE rowid = ?", (row,)).fetchone()
        document = document_of(Item(id="corpus", title=title, text=body), self.route.recipe)
        if document.is_empty or (document.body or document.title) in self.avoid:
            return []
        sentences = by_similarity(document) if self.simsents else list(split_sentences(document.body))
        sentences = [document.title, *sentences] if document.title else sentences
        text = " ".join(sentences[chance.integers(len(sentences)) :])
        return self.route.encode([Document("", text)])[0].windows[0].ids

    def _masked(self, ids: list[int], chance: np.random.Generator) -> Sample:
        words = len(ids) - 2
        places = sorted(
            (1 + chance.choice(words, max(round(words * MASKED_SHARE), 1), replace=False)).tolist()
        )
        answers = [ids[place] for place in places]
        for place, draw in zip(places, chance.random(len(places)), strict=True):
            if draw < 0.9:
                ids[place] = self.mask_id if draw < 0.8 else int(chance.integers(self.vocabulary))
        return Sample(Encoded([Window(ids, places)], 1.0), answers)
