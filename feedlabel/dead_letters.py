"""Listing dead letters, and sending their records again."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from feedlabel.errors import InputError
from feedlabel.producer import BadRow, Producer, Row, read_record
from feedlabel.records import header, scan
from feedlabel.schemas import REPLAY_HEADER, DeadLetter, Origin
from feedlabel.settings import Settings

Verdict = Literal[
    "replayed",
    "already replayed",
    "edited or deleted since",
    "no longer on its topic",
    "nothing new in it",
    "still unreadable",
]


def list_letters(settings: Settings) -> Iterator[DeadLetter]:
    for record in scan(settings, [settings.names.dead_topic]):
        with suppress(ValidationError):  # not ours
            yield DeadLetter.model_validate_json(record.value or b"")


def replay(
    settings: Settings, origins: Sequence[str] = (), dry_run: bool = False
) -> Iterator[tuple[DeadLetter, Verdict]]:
    """Send the records again: all, or those at `origins`. Kafka has acknowledged them when this is exhausted.

    The input topics themselves say what to pass over. A later record under the same key means that the item
    was edited or deleted, and a replay would undo that.
    """
    keys = {
        letter.origin: letter.key
        for letter in list_letters(settings)
        if not origins or str(letter.origin) in origins
    }
    if unknown := set(origins) - set(map(str, keys)):
        raise InputError(f"No dead letter has the origin {min(unknown)}. `feedlabel dead list` shows them.")
    firsts: dict[tuple[str, int], int] = {}
    for topic, partition, offset in keys:
        firsts[topic, partition] = min(offset, firsts.get((topic, partition), offset))

    if any(origin.topic not in settings.names.input_topics for origin in keys):
        yield from _replay_raw(settings, keys, dry_run)
        keys = {origin: key for origin, key in keys.items() if origin.topic in settings.names.input_topics}

    wanted, latest, replayed, originals = set(keys.values()), {}, set(), {}
    for record in scan(settings, settings.names.input_topics, lambda *place: firsts.get(place)):
        place = (record.topic, record.partition, record.offset)
        if place in keys and keys[place] is None:  # its letter may have been too large to hold it
            originals[place] = record.key, record.value
            wanted.add(record.key)
        if record.key in wanted:
            latest[record.topic, record.key] = record.offset
        replayed.add(header(record, REPLAY_HEADER))

    with Producer(settings) as producer:
        for letter in (each for each in list_letters(settings) if each.origin in keys):
            key, value = originals.get(letter.origin, (letter.key, letter.value))
            if str(letter.origin) in replayed:
                yield letter, "already replayed"
            elif not letter.whole and letter.origin not in originals:
                yield letter, "no longer on its topic"
            elif key is None and value is None:
                yield letter, "nothing new in it"
            elif key is not None and latest.get((letter.topic, key), -1) > letter.offset:
                yield letter, "edited or deleted since"
            else:
                if not dry_run:
                    producer.resend(letter.origin, key, value)
                yield letter, "replayed"


def _replay_raw(
    settings: Settings, origins: Container[Origin], dry_run: bool
) -> Iterator[tuple[DeadLetter, Verdict]]:
    """The raw topic is not ours to write to, so its records are unpacked here. Only unseen posts are sent."""
    letters = [
        (letter, list(read_record("", letter.value or b"")))
        for letter in list_letters(settings)
        if letter.origin in origins and letter.topic not in settings.names.input_topics
    ]
    unseen = {row.item.id.encode() for _, rows in letters for row in rows if isinstance(row, Row)}
    for record in scan(settings, settings.names.input_topics) if unseen else ():
        unseen.discard(record.key)
    with Producer(settings) as producer:
        for letter, rows in letters:
            new = [row for row in rows if isinstance(row, Row) and row.item.id.encode() in unseen]
            for row in [] if dry_run else new:
                producer.send_entry(row)
            broken = any(isinstance(row, BadRow) for row in rows)
            yield letter, "replayed" if new else "still unreadable" if broken else "nothing new in it"
