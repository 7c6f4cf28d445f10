"""Tweets before articles, where both models share the CPU.

Left to the scheduler, each of a tweet's few hundred small operations waits behind an article's large one.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from torch import nn

# Under a backlog of tweets, articles get a turn after each such wait, and so are slowed but never stopped.
_LONGEST_WAIT_SECONDS, _TURN_SECONDS = 0.75, 0.25
_STEPS = (nn.Linear, nn.LayerNorm)  # in int8, only the norms are still called
# One bundle may serve both kinds, so the tweets' own threads can meet the hooks too.
_yielding = ContextVar("yielding", default=False)


class RightOfWay:
    def __init__(self) -> None:
        self._clear = threading.Event()
        self._clear.set()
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
        """Within this, the models pause between their steps for as long as the way is taken."""
        with ExitStack() as hooks:
            hooks.callback(_yielding.reset, _yielding.set(True))
            for layer in (each for model in models for each in model.modules() if isinstance(each, _STEPS)):
                hooks.enter_context(layer.register_forward_pre_hook(self._pause))
            yield

    def _pause(self, *_: object) -> None:
        must_yield = _yielding.get() and time.monotonic() > self._turn_ends
        if must_yield and not self._clear.wait(_LONGEST_WAIT_SECONDS):
            self._turn_ends = time.monotonic() + _TURN_SECONDS
