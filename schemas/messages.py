"""The three messages: an item goes in, and a result or a dead letter comes out."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from feedlabel.errors import InputError, describe

Kind = Literal["tweet", "article"]
Status = Literal["labelled", "uncertain", "unsupported", "retracted"]
KINDS: tuple[Kind, ...] = ("tweet", "article")

MAX_RECORD_BYTES = 1_000_000  # fits Kafka's default message limit
MAX_ID_CHARACTERS = 1024
MAX_TWEET_CHARACTERS = 1000


def parse_json(written: str | bytes) -> Any:
    """Raises InputError. Unlike pydantic's parser, this one accepts half an emoji, as real feeds send."""
    if not written:
        raise InputError("the value is empty")
    try:
        return json.loads(written if isinstance(written, str) else written.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 (byte {error.start + 1})") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg} (character {error.pos + 1})") from None
    except ValueError:
        raise InputError("the JSON holds a number with too many digits") from None


def _whole_characters(value: object) -> object:
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _digits(value: object) -> object:
    return str(value) if type(value) is int else _whole_characters(value)


def _within_limit(value: bytes) -> bytes:
    if len(value) > MAX_RECORD_BYTES:
        raise InputError(f"the item is {len(value):,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
    return value


def _now() -> datetime:
    return datetime.now(UTC)


Text = Annotated[str, BeforeValidator(_whole_characters)]
Id = Annotated[
    str,
    Field(min_length=1, max_length=MAX_ID_CHARACTERS),
    BeforeValidator(_digits, json_schema_input_type=str | int),
]


class Item(BaseModel):
    """A tweet or an article, keyed by its id. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True)

    id: Id
    text: Text
    title: Text | None = None
    source: Text | None = None
    url: Text | None = None
    lang: Text | None = None
    created_at: datetime | None = None

    @property
    def kind(self) -> Kind:
        titled = bool(self.title and not self.title.isspace())
        return "article" if titled or len(self.text) > MAX_TWEET_CHARACTERS else "tweet"

    @classmethod
    def from_fields(cls, fields: object) -> Self:
        """Raises InputError, whose message holds none of the item's text."""
        if not isinstance(fields, dict):
            raise InputError("not a JSON object")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    @classmethod
    def from_bytes(cls, value: bytes) -> Self:
        """Read a Kafka value. Raises InputError."""
        return cls.from_fields(parse_json(_within_limit(value)))

    def to_bytes(self) -> bytes:
        """The Kafka value. Raises InputError if a broker would refuse it."""
        return _within_limit(self.model_dump_json(exclude_none=True).encode())


class Result(BaseModel):
    """The outcome for one item or deletion, keyed by its id. It carries none of the item's text."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    id: str
    kind: Kind
    status: Status
    label: str | None = Field(None, description="Null unless the status is 'labelled'.")
    scores: dict[str, float] | None = Field(None, description="A probability for each of the model's labels.")
    reason: str | None = Field(None, exclude_if=lambda value: value is None, description="Why 'unsupported'.")
    model: str | None = Field(None, description="Name and digest of everything that decides a score.")
    decided_by: str | None = Field(None, description="The stage of the model that gave the scores.")
    cached: bool = Field(False, description="The scores came from an earlier item with the same text.")
    coverage: float | None = Field(None, ge=0, le=1, description="The share of the text that the model read.")
    labelled_at: datetime = Field(default_factory=_now)


class Origin(NamedTuple):
    """Where a record lies in Kafka."""

    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class DeadLetter(BaseModel):
    """A record that could not be labelled, with the reason and the place it came from."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    reason: str
    topic: str
    partition: int
    offset: int
    key: bytes | None = Field(description="The original key; null if it had none or was too large to copy.")
    value: bytes | None = Field(description="The original value; null if it had none or was too large.")
    whole: bool = Field(description="False if the key and value were too large to copy.")
    failed_at: datetime = Field(default_factory=_now)

    @property
    def origin(self) -> Origin:
        return Origin(self.topic, self.partition, self.offset)
