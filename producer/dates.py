"""Dates as files spell them. No label depends on one, so a date that cannot be read costs only itself."""

import logging
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from dateutil import parser

log = logging.getLogger(__name__)

_EITHER_ORDER = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d\d(\d\d)?\b")
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_reported: set[str] = set()


def read_date(value: object, order: str | None, place: str) -> datetime | None:
    """A time with no zone is taken as UTC."""
    if value is None or not (written := str(value).strip()):
        return None
    either = _EITHER_ORDER.match(written)
    if either and not order and len(parts := {int(either[1]), int(either[2])}) == 2 and max(parts) <= 12:
        problem = "could be day-first or month-first. Say which with --dates"
    else:
        with suppress(ValueError, ArithmeticError, OSError):
            moment = _parse(written, day_first=bool(either) and order == "day-first")
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
        problem = "cannot be read"
    if problem not in _reported:
        _reported.add(problem)
        log.warning("%s: the date %s. Items with such dates go on without them.", place, problem)
    return None


def _parse(written: str, day_first: bool) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(written)
    if re.fullmatch(r"\d{5}(\.\d+)?", written):
        return _EXCEL_EPOCH + timedelta(days=float(written))
    if re.fullmatch(r"(\d{9,10}|\d{13})(\.\d+)?", written):
        return datetime.fromtimestamp(float(written) / (1000 if float(written) > 1e11 else 1), UTC)
    moment = parser.parse(written[:100], dayfirst=day_first, default=datetime(1, 1, 1), tzinfos=_zone)  # noqa: DTZ001
    if moment.year == date.min.year:
        raise ValueError("no year")
    return moment


def _zone(name: str | None, offset: int | None) -> int | None:
    """Seconds east of UTC. dateutil would take a zone that it does not know for none."""
    if offset is None and name and name not in _ZONE_HOURS:
        raise ValueError("unknown zone")
    return _ZONE_HOURS[name] * 3600 if offset is None and name else offset
