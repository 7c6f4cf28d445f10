"""`feedlabel run`: rows through the producer, Kafka, a worker and Redis, and their results back in order."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from feedlabel.client import Client
from feedlabel.errors import InputError, ServerError
from feedlabel.producer import BadRow, Deletion, Delivery, Entry, Producer, Row, in_chunks
from feedlabel.records import follow, header
from feedlabel.schemas import ORIGIN_HEADER, DeadLetter, Kind, Result
from feedlabel.settings import Settings
from feedlabel.topics import has_workers

log = logging.getLogger(__name__)

_ROWS_PER_CHUNK = 2000
_CHECK_BROKER_AFTER_SECONDS = 10
_REDIS_SECONDS = 15

Labelled = tuple[Row | Deletion, Result]


def label_entries(
    entries: Iterable[Entry], settings: Settings, kind: Kind | None, check_worker: Callable[[], None] | None
) -> Generator[Labelled | BadRow, None, None]:
    """Two chunks at most are in flight, so memory does not grow with the input.

    `check_worker` raises if this process's worker has failed. Without it, the workers are someone else's.
    """
    topics = [settings.names.labels_topic, settings.names.dead_topic]
    in_flight: deque[tuple[Row | Deletion, str] | BadRow] = deque()
    latest: deque[Result] = deque(maxlen=_ROWS_PER_CHUNK)

    def collect(leaving: int) -> Iterator[Labelled | BadRow]:
        while len(in_flight) > leaving:
            entry = in_flight.popleft()
            outcome = entry if isinstance(entry, BadRow) else answers.wait_for(*entry)
            if not isinstance(outcome, BadRow):
                latest.append(outcome[1])
            yield outcome

    with Producer(settings) as producer, closing(follow(settings, topics)) as batches:
        answers = _Answers(batches, settings, check_worker)
        try:
            for chunk in in_chunks(entries, _ROWS_PER_CHUNK):
                sent = [
                    each if isinstance(each, BadRow) else (each, producer.send_entry(each, kind))
                    for each in chunk
                ]
                producer.flush()
                in_flight += (each if isinstance(each, BadRow) else answers.expect(*each) for each in sent)
                yield from collect(leaving=len(sent))
        except InputError:
            yield from collect(leaving=0)
            raise
        yield from collect(leaving=0)
    if not settings.shadow:
        _wait_for_redis(settings, {result.id: result for result in latest})


class _Answers:
    """Matches results to rows by origin, since ids may repeat and others may share the topics."""

    def __init__(
        self, batches: Iterator[list[Any]], settings: Settings, check_worker: Callable[[], None] | None
    ) -> None:
        self.batches, self.settings, self.check_worker = batches, settings, check_worker
        self.records: dict[str, Any] = {}

    def expect(self, row: Row | Deletion, delivery: Delivery) -> tuple[Row | Deletion, str]:
        origin = str(delivery.origin)
        self.records[origin] = None
        return row, origin

    def wait_for(self, row: Row | Deletion, origin: str) -> Labelled | BadRow:
        checked_at = time.monotonic()
        while self.records[origin] is None:
            if self.check_worker:
                self.check_worker()
            if time.monotonic() - checked_at > _CHECK_BROKER_AFTER_SECONDS:
                # This also raises if the broker has gone.
                if not has_workers(self.settings) and not self.check_worker:
                    raise ServerError("The workers have stopped. The items are on Kafka; run this again.")
                checked_at = time.monotonic()
            for record in next(self.batches):
                if (answered := header(record, ORIGIN_HEADER)) in self.records:
                    self.records[answered] = record
        record = self.records.pop(origin)
        if record.topic == self.settings.names.dead_topic:
            return BadRow(row.place, DeadLetter.model_validate_json(record.value).reason)
        return row, Result.model_validate_json(record.value)


def _wait_for_redis(settings: Settings, expected: dict[str, Result]) -> None:
    """So that `feedlabel lookup` finds the last results once the worker has gone."""
    deadline = time.monotonic() + _REDIS_SECONDS
    with Client(settings) as client:
        while expected and time.monotonic() < deadline:
            try:
                found = client.lookup_many(expected)
            except ServerError:
                return  # the worker has said so
            expected = {
                item_id: expected[item_id]
                for item_id, stored in found.items()
                if stored is None or stored.labelled_at < expected[item_id].labelled_at
            }
            time.sleep(0.02 if expected else 0)
    if expected:
        log.warning("Redis is still behind. It catches up when a worker next runs.")
