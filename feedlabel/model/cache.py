"""Doing costly work once for each distinct text."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from pydantic import BaseModel, ValidationError

Given = TypeVar("Given")
Value = TypeVar("Value", bound=BaseModel)


class Cache(Protocol):
    """A store that may lose anything. No method raises, or blocks for long."""

    def get(self, keys: Sequence[str]) -> Mapping[str, bytes]:
        """The entries that it has."""

    def put(self, entries: Mapping[str, bytes]) -> None: ...

    def credit(self, uses: Sequence[tuple[str, str]]) -> None:
        """Note pairs of item id and key, so that deleting an item can clear what came from its text."""


def through_cache(
    cache: Cache | None,
    documents: Mapping[str, Given],
    compute: Callable[[list[Given]], Sequence[Value]],
    value_type: type[Value],
    usable: Callable[[Value], bool] | None = None,
) -> tuple[dict[str, Value], set[str]]:
    """The value under each key, and the keys whose values had to be computed."""
    known = {}
    for key, stored in (cache.get(list(documents)) if cache else {}).items():
        with suppress(ValidationError):  # a spoilt entry is a miss, and is overwritten
            known[key] = value_type.model_validate_json(stored)
    missing = [key for key in documents if key not in known or (usable and not usable(known[key]))]
    fresh = dict(zip(missing, compute([documents[key] for key in missing]) if missing else [], strict=True))
    if cache:
        cache.put({key: value.model_dump_json().encode() for key, value in fresh.items()})
    return known | fresh, set(fresh)
