"""The worker: a lane for tweets, a lane for articles, and the mirror that fills Redis, each on a thread."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Self

from feedlabel.errors import ServerError
from feedlabel.model import Classifier, classifiers_for
from feedlabel.schemas import KINDS, Kind
from feedlabel.settings import Settings
from feedlabel.topics import how_to_create, missing_topics
from feedlabel.worker.cache import RedisCache
from feedlabel.worker.labeller import Labeller
from feedlabel.worker.lane import Lane
from feedlabel.worker.metrics import Metrics
from feedlabel.worker.mirror import Mirror
from feedlabel.worker.priority import RightOfWay
from feedlabel.worker.unpacker import Unpacker

log = logging.getLogger(__name__)


class Worker:
    """`run` labels until `stop`. In a `with` block it labels in the background instead."""

    def __init__(self, settings: Settings, classifiers: Mapping[Kind, Classifier] | None = None) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.stopping = threading.Event()
        self._failure: BaseException | None = None
        missing_topics(settings, [])  # an unreachable broker is reported before the models load
        self.lanes: list[Lane] = []
        cache, way = RedisCache(settings), RightOfWay()
        classifier_of = classifiers_for(settings)
        for kind, classifier in (classifiers or {each: classifier_of(each) for each in KINDS}).items():
            metrics = self.metrics.lane(name := f"{kind}s")
            labeller = Labeller(kind, classifier, cache, way, metrics)
            self.lanes.append(Lane(name, settings.names.input_topic(kind), labeller, settings, metrics))
            self.metrics.model.labels(name, classifier.model).set(1)
            log.info("Labelling %s with %s on %s.", name, classifier.model, classifier.runs_on)
        if settings.raw_topic and not settings.shadow:  # a shadow sees the posts that the live workers unpack
            self.lanes.append(Lane("raw", settings.raw_topic, Unpacker(), settings, self.metrics.lane("raw")))

    def is_ready(self) -> bool:
        """Every lane has warmed up and joined its group."""
        return all(lane.ready.is_set() for lane in self.lanes) and not self.stopping.is_set()

    def is_live(self) -> bool:
        return not any(lane.is_stalled for lane in self.lanes)

    def run(self) -> None:
        """Raises what stopped the worker, if it was not `stop`."""
        if not self._wait_for_topics():
            return
        drained = threading.Event()  # the mirror outlasts the lanes, to copy their last results
        lanes = [self._start(lane.name, lane.run, self.stopping) for lane in self.lanes]
        mirrors = [] if self.settings.shadow else [Mirror(self.settings, self.metrics)]
        mirroring = [self._start("mirror", mirror.run, drained) for mirror in mirrors]
        try:
            self.stopping.wait()
        finally:
            self.stop()
            for thread in lanes:
                thread.join()
            drained.set()
            for thread in mirroring:
                thread.join()
        self.check()

    def stop(self) -> None:
        """Ask each lane to commit the batch that it has, and end. Any thread may call it."""
        self.stopping.set()

    def check(self) -> None:
        """Raise what stopped the worker, if anything has."""
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        self._background = self._start("worker", self.run)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._background.join()
        self.check()

    def _wait_for_topics(self) -> bool:
        wanted, announced = [*self.settings.names.topics, *(lane.topic for lane in self.lanes)], None
        while True:
            try:
                missing = missing_topics(self.settings, list(dict.fromkeys(wanted)))
                only_raw = missing == [self.settings.raw_topic]
                hint = "Create it, or check raw_topic." if only_raw else how_to_create(self.settings)
                problem = f"Waiting for topics {', '.join(missing)}. {hint}" if missing else ""
            except ServerError as error:
                problem = str(error)
            if not problem:
                return True
            if problem != announced:
                log.warning(announced := problem)
            if self.stopping.wait(2):
                return False

    def _start(self, name: str, job: Callable[..., None], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                job(*arguments)
            except BaseException as error:
                self._failure = self._failure or error
                self.stop()

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread
