"""Where a shadow model's labels differ from the live ones."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from feedlabel.records import header, scan
from feedlabel.schemas import ORIGIN_HEADER, Result
from feedlabel.settings import Settings


class Disagreement(BaseModel):
    id: str
    origin: str
    live: str
    shadow: str
    live_score: float | None
    shadow_score: float | None


@dataclass
class Comparison:
    """Results are matched by the record that they answer, so each edit of an item counts once."""

    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # live label, shadow label
    disagreements: list[Disagreement] = field(default_factory=list)
    unmatched: int = 0  # answered by one side only, as when the shadow is still catching up


def compare(settings: Settings) -> Comparison:
    shadow = {origin: (label, score) for origin, _, label, score in _labels(settings)}
    comparison = Comparison()
    for origin, item_id, label, score in _labels(settings.model_copy(update={"shadow": None})):
        if origin not in shadow:
            comparison.unmatched += 1
            continue
        other, other_score = shadow.pop(origin)
        comparison.pairs[label, other] += 1
        if label != other:
            comparison.disagreements.append(
                Disagreement(
                    id=item_id,
                    origin=origin,
                    live=label,
                    shadow=other,
                    live_score=score,
                    shadow_score=other_score,
                )
            )
    comparison.unmatched += len(shadow)
    return comparison


def _labels(settings: Settings) -> Iterator[tuple[str, str, str, float | None]]:
    for record in scan(settings, [settings.names.labels_topic]):
        with suppress(ValidationError):  # not ours
            result = Result.model_validate_json(record.value or b"")
            if result.status != "retracted":
                top = max(result.scores.values()) if result.scores else None
                yield header(record, ORIGIN_HEADER), result.id, result.label or result.status, top
