"""Failures that the user can put right. The command line prints them with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class FeedlabelError(Exception):
    """The message names the cause and, where there is one, the fix."""


class InputError(FeedlabelError):
    """A file or record cannot be read."""


class ModelError(FeedlabelError):
    """A recipe, bundle or base model cannot be used."""


class ServerError(FeedlabelError):
    """Kafka or Redis cannot be reached or started, or refused a request."""


class MissingExtraError(ImportError, FeedlabelError):
    """A feature needs packages that the base install leaves out."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing package names the extra that brings it."""
    try:
        yield
    except (ModuleNotFoundError, MissingExtraError) as error:
        raise MissingExtraError(
            f"This needs feedlabel's '{extra}' extra ({error.name} is not installed). "
            f"In the feedlabel checkout, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error


def describe(error: "ValidationError") -> str:
    """One line that names each bad field, without its value, which may be a post or a secret."""
    problems = []
    for problem in error.errors(include_input=False):
        field = ".".join(str(part) for part in problem["loc"])
        message = "unknown name" if problem["type"] == "extra_forbidden" else problem["msg"]
        message = message.removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
