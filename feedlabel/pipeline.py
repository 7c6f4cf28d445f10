"""`feedlabel run`: rows through the producer, Kafka, a worker and Redis, and their results back in order."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from feedlabel.client import Client
from feedlabel.errors import InputError, ServerError
from feedlabel.producer import BadRow, Delivery, Producer, Row
from feedlabel.records import follow, header
from feedlabel.schemas import ORIGIN_HEADER, DeadLetter, Kind, Result
from feedlabel.topics import missing_topics
from feedlabel.worker import Worker

log = logging.getLogger(__name__)

_ROWS_PER_CHUNK = 2000
_CHECK_BROKER_AFTER_SECONDS = 10
_REDIS_SECONDS = 15

Labelled = tuple[Row, Result]


def label_rows(
    rows: Iterable[Row | BadRow], worker: Worker, kind: Kind | None
) -> Generator[Labelled | BadRow, None, None]:
    """`worker` must be running. Two chunks at most are in flight, so memory does not grow with the input."""
    settings, remaining = worker.settings, iter(rows)
    topics = [settings.names.labels_topic, settings.names.dead_topic]
    latest: deque[Result] = deque(maxlen=_ROWS_PER_CHUNK)
    with Producer(settings) as producer, closing(follow(settings, topics)) as batches:
        answers = _Answers(batches, worker)
        in_flight: deque[tuple[Row, str] | BadRow] = deque()
        while True:
            sent = [_send(producer, row, kind) for row in islice(remaining, _ROWS_PER_CHUNK)]
            producer.flush()
            in_flight += (each if isinstance(each, BadRow) else answers.expect(*each) for each in sent)
            while len(in_flight) > len(sent):
                entry = in_flight.popleft()
                outcome = entry if isinstance(entry, BadRow) else answers.wait_for(*entry)
                if not isinstance(outcome, BadRow):
                    latest.append(outcome[1])
                yield outcome
            if not sent:
                break
    if not settings.shadow:
        _wait_for_redis(worker, {result.id: result for result in latest})


def _send(producer: Producer, row: Row | BadRow, kind: Kind | None) -> tuple[Row, Delivery] | BadRow:
    try:
        return row if isinstance(row, BadRow) else (row, producer.send(row.item, kind))
    except InputError as error:
        return BadRow(row.place, str(error))


class _Answers:
    """Matches results to rows by origin, since ids may repeat and others may share the topics."""

    def __init__(self, batches: Iterator[list[Any]], worker: Worker) -> None:
        self.batches, self.worker = batches, worker
        self.records: dict[str, Any] = {}

    def expect(self, row: Row, delivery: Delivery) -> tuple[Row, str]:
        origin = str(delivery.origin)
        self.records[origin] = None
        return row, origin

    def wait_for(self, row: Row, origin: str) -> Labelled | BadRow:
        checked_at = time.monotonic()
        while self.records[origin] is None:
            self.worker.check()
            if time.monotonic() - checked_at > _CHECK_BROKER_AFTER_SECONDS:
                missing_topics(self.worker.settings, [])  # raises if the broker has gone
                checked_at = time.monotonic()
            for record in next(self.batches):
                if (answered := header(record, ORIGIN_HEADER)) in self.records:
                    self.records[answered] = record
        record = self.records.pop(origin)
        if record.topic == self.worker.settings.names.dead_topic:
            return BadRow(row.place, DeadLetter.model_validate_json(record.value).reason)
        return row, Result.model_validate_json(record.value)


def _wait_for_redis(worker: Worker, expected: dict[str, Result]) -> None:
    """So that `feedlabel lookup` finds the last results once the worker has gone."""
    deadline = time.monotonic() + _REDIS_SECONDS
    with Client(worker.settings) as client:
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
