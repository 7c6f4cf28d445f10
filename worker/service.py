"""The worker: a lane for tweets, a lane for articles, and the mirror that fills Redis, each on a thread."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Self

from feedlabel.model import Classifier, load_classifiers
from feedlabel.schemas import Kind
from feedlabel.settings import Settings
from feedlabel.topics import missing_topics
from feedlabel.worker.cache import RedisCache
from feedlabel.worker.labeller import Labeller
from feedlabel.worker.lane import Lane
from feedlabel.worker.mirror import Mirror

log = logging.getLogger(__name__)


class Worker:
    """`run` labels until `stop`. In a `with` block it labels in the background instead."""

    def __init__(self, settings: Settings, classifiers: Mapping[Kind, Classifier] | None = None) -> None:
        self.settings = settings
        self._stopping = threading.Event()
        self._drained = threading.Event()
        self._failure: BaseException | None = None
        missing_topics(settings, [])  # an unreachable broker is reported before the models load
        cache = RedisCache(settings)
        self.lanes = [
            Lane(settings, kind, Labeller(kind, classifier, cache), self._stopping)
            for kind, classifier in (classifiers or load_classifiers(settings)).items()
        ]
        self.mirror = Mirror(settings, self._drained)

    def run(self) -> None:
        """Raises what stopped the worker, if it was not `stop`."""
        self._wait_for_topics()
        lanes = [self._start(lane.run, lane.kind) for lane in self.lanes]
        mirror = self._start(self.mirror.run, "mirror")
        try:
            self._stopping.wait()
        finally:
            self.stop()
            for lane in lanes:
                lane.join()
            self._drained.set()
            mirror.join()
        self.check()

    def stop(self) -> None:
        """Ask each lane to commit the batch that it has, and end. Any thread may call it."""
        self._stopping.set()

    def check(self) -> None:
        """Raise what stopped the worker, if anything has."""
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        self._background = self._start(self.run, "worker")
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._background.join()
        self.check()

    def _wait_for_topics(self) -> None:
        announced = None
        while missing := missing_topics(self.settings, self.settings.names.topics):
            if missing != announced:
                log.warning("Waiting for topics %s. Run `feedlabel topics create`.", ", ".join(missing))
                announced = missing
            if self._stopping.wait(2):
                return

    def _start(self, job: Callable[[], None], name: str) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as error:
                self._failure = self._failure or error
                self.stop()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread
