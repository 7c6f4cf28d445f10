"""`feedlabel classify`: rows straight through the classifiers, with no servers."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from feedlabel.model import Classifier, load_classifiers
from feedlabel.producer import BadRow, Row
from feedlabel.schemas import Kind, Result
from feedlabel.settings import Settings

_FIRST_CHUNK, _LARGEST_CHUNK = 32, 1024


def classify_rows(
    rows: Iterable[Row | BadRow], settings: Settings, kind: Kind | None
) -> Iterator[tuple[Row, Result] | BadRow]:
    """In input order. A model is loaded only if a row needs it, and the first is before this returns."""
    outcomes = _classify(iter(rows), settings, kind)
    return chain(list(islice(outcomes, 1)), outcomes)


def _classify(
    rows: Iterator[Row | BadRow], settings: Settings, kind: Kind | None
) -> Iterator[tuple[Row, Result] | BadRow]:
    loaded: dict[str, Classifier] = {}
    size = _FIRST_CHUNK  # small at first, so that results start soon
    while chunk := list(islice(rows, size)):
        items = [row.item for row in chunk if isinstance(row, Row)]
        results: dict[Kind, Iterator[Result]] = {}
        for each in {kind or item.kind for item in items}:
            if (name := settings.model_for(each)) not in loaded:
                loaded[name] = load_classifiers(settings, [each])[each]
            results[each] = iter(loaded[name].classify([i for i in items if (kind or i.kind) == each], each))
        for row in chunk:
            yield (row, next(results[kind or row.item.kind])) if isinstance(row, Row) else row
        size = min(size * 2, _LARGEST_CHUNK)
