"""`feedlabel classify`: entries straight through the classifiers, with no servers."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from feedlabel.model import classifiers_for
from feedlabel.producer import BadRow, Deletion, Entry, Row, in_chunks
from feedlabel.schemas import KINDS, Kind, Result
from feedlabel.settings import Settings

Outcome = tuple[Row | Deletion, Result] | BadRow


def classify_entries(entries: Iterable[Entry], settings: Settings, kind: Kind | None) -> Iterator[Outcome]:
    """In input order. A model is loaded only if a row needs it, and the first is before this returns."""
    outcomes = _classify(entries, settings, kind)
    return chain(list(islice(outcomes, 1)), outcomes)


def _classify(entries: Iterable[Entry], settings: Settings, kind: Kind | None) -> Iterator[Outcome]:
    classifier_of = classifiers_for(settings)

    def kind_of(row: Row) -> Kind:
        return kind or row.kind or row.item.kind

    for chunk in in_chunks(entries, 1024):
        results: dict[Kind, Iterator[Result]] = {}
        for each in KINDS:
            if items := [row.item for row in chunk if isinstance(row, Row) and kind_of(row) == each]:
                results[each] = iter(classifier_of(each).classify(items, each))
        for entry in chunk:
            if isinstance(entry, Deletion):
                yield entry, Result(id=entry.id, kind=kind or entry.kind or "tweet", status="retracted")
            else:
                yield (entry, next(results[kind_of(entry)])) if isinstance(entry, Row) else entry
