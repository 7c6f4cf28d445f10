"""JSON Lines, and JSON as it is saved whole: an array, or pretty-printed values one after another."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from feedlabel.errors import InputError
from feedlabel.producer.rows import BadRow
from feedlabel.producer.streams import MAX_LINE_CHARACTERS, UNDECODED, Line, wrong_encoding
from feedlabel.schemas import parse_json

Value = tuple[str, Any]  # with its place

_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*(window\.YTD\.[\w.]+ *=)?[\s,\[\]]*")  # a Twitter archive's prefix


def json_lines(name: str, lines: Iterator[Line]) -> Iterator[Value | BadRow]:
    for line in lines:
        place = f"{name} line {line.number}"
        if line.fault:
            yield BadRow(place, line.fault)
        elif line.text.strip():
            try:
                yield place, parse_json(line.text)
            except InputError as error:
                yield BadRow(place, str(error))


def event_stream(name: str, lines: Iterator[Line]) -> Iterator[Value | BadRow]:
    """Mastodon's server-sent events as `curl` saves them, in the shape that its WebSocket gives."""
    event = None
    for line in lines:
        field, _, value = line.text.partition(":")
        if line.fault:
            yield BadRow(f"{name} line {line.number}", line.fault)
        elif field == "event":
            event = value.strip()
        elif field == "data":
            yield f"{name} line {line.number}", {"event": event, "payload": value.strip()}


def json_values(name: str, text: io.TextIOWrapper) -> Iterator[Value | BadRow]:
    """Only one value is held at a time. Past a syntax error there is no telling where the next begins."""
    decoder, buffer, start, line, depth = json.JSONDecoder(), "", 0, 1, 0
    while True:
        gap = _BETWEEN_VALUES.match(buffer, start)
        assert gap
        line, start = line + gap[0].count("\n"), gap.end()
        if (depth := depth + gap[0].count("[") - gap[0].count("]")) > 100:
            raise InputError(f"line {line}: the JSON is nested too deeply")
        try:
            value, end = decoder.raw_decode(buffer, start)
        except RecursionError:
            raise InputError(f"line {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            held = len(buffer) - start
            if held < MAX_LINE_CHARACTERS and (more := text.read(max(held, 1 << 16))):
                buffer, start = buffer[start:] + more, 0
                continue
            if not held and not depth:
                return
            line += buffer.count("\n", start, getattr(error, "pos", start))
            cause = getattr(error, "msg", "a number has too many digits") if held else "it is cut off"
            over = (
                f", or a value is over {MAX_LINE_CHARACTERS:,} characters"
                if held >= MAX_LINE_CHARACTERS
                else ""
            )
            raise InputError(f"line {line}: not valid JSON ({cause}){over}") from None
        place, garbled = f"{name} line {line}", UNDECODED.search(buffer, start, end)
        yield BadRow(place, wrong_encoding(text.encoding)) if garbled else (place, value)
        line, start = line + buffer.count("\n", start, end), end
