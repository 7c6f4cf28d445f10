"""What a model reads of a document: windows of token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Window:
    """One sequence for the encoder."""

    ids: list[int]
    cls: list[int]  # the positions of its CLS tokens


@dataclass(frozen=True, slots=True)
class Encoded:
    windows: list[Window]
    coverage: float
    blended: bool = False  # the windows' embeddings are averaged into one sequence

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.windows)


def within_budget(documents: Sequence[Encoded], budget: int) -> Iterator[list[int]]:
    """Indices of the documents, in groups of like length that each hold at most `budget` tokens.

    A document that is over the budget by itself goes alone.
    """
    sizes = [document.tokens for document in documents]
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if group and tokens + sizes[index] > budget:
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += sizes[index]
    if group:
        yield group
