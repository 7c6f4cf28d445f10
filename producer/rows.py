"""What the reader is told, and what it yields."""

from dataclasses import dataclass

from feedlabel.schemas import Item


@dataclass(frozen=True)
class ReadOptions:
    """Each column is found by its usual names unless it is named here."""

    text_column: str | None = None
    title_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # such as "posts.csv line 12"
    item: Item
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True, slots=True)
class BadRow:
    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"
