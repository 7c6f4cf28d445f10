"""What the reader is told, and what it yields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from feedlabel.schemas import Item, Kind


@dataclass(frozen=True)
class ReadOptions:
    """docs/input.md explains each. A column is found by its usual names unless it is named here."""

    text_column: str | None = None
    title_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    plain: bool = False
    table: str | None = None
    dates: Literal["day-first", "month-first"] | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    titles: str | None = None


@dataclass(frozen=True, slots=True)
class Row:
    place: str  # such as "posts.csv line 12"
    item: Item
    label: str | None = None
    group: str | None = None
    kind: Kind | None = None  # where the platform decides it, so that an edit cannot change it
    columns: Mapping[str, Any] | None = None  # as they came


@dataclass(frozen=True, slots=True)
class Deletion:
    place: str
    id: str
    kind: Kind | None = None


@dataclass(frozen=True, slots=True)
class BadRow:
    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


@dataclass(frozen=True, slots=True)
class PassedOver:
    """Something that is no fault, and is only counted."""

    what: str = "events that are not posts"


Entry = Row | Deletion | BadRow
