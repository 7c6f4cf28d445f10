"""Tweets before articles, where both models share the CPU.

Left to the scheduler, each of a tweet's few hundred small operations waits behind an article's large one.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

# Under a backlog of tweets, articles get a turn after each such wait, and so are slowed but never stopped.
_LONGEST_WAIT_SECONDS, _TURN_SECONDS = 0.75, 0.25


class RightOfWay:
    def __init__(self) -> None:
        self._clear = threading.Event()
        self._clear.set()
        self._yielding_thread: int | None = None
        self._turn_ends = 0.0

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._clear.clear()
        try:
            yield
        finally:
            self._clear.set()

    @contextmanager
    def yielded_by(self, models: list[nn.Module]) -> Iterator[None]:
        """Within this, the models pause before each linear layer for as long as the way is taken."""
        self._yielding_thread = threading.get_ident()
        with ExitStack() as hooks:
            for layer in (
                each for model in models for each in model.modules() if isinstance(each, nn.Linear)
            ):
                hooks.enter_context(layer.register_forward_pre_hook(self._pause))
            yield

    def _pause(self, *_: object) -> None:
        # One bundle may serve both kinds, so the tweets' own thread can come through here too.
        must_yield = threading.get_ident() == self._yielding_thread and time.monotonic() > self._turn_ends
        if must_yield and not self._clear.wait(_LONGEST_WAIT_SECONDS):
            self._turn_ends = time.monotonic() + _TURN_SECONDS
