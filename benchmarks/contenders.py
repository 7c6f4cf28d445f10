"""Everything that the benchmark times, behind one interface. Each runs in a process of its own."""

import gc
import json
import multiprocessing
import os
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import confluent_kafka
import numpy as np
from harness import peak_megabytes, warm_worker
from kafka import OffsetAndMetadata
from peers import settings_of
from workloads import Workload

from feedlabel.connections import open_consumer, open_producer, open_redis
from feedlabel.model import Classifier
from feedlabel.schemas import Item, Kind
from feedlabel.settings import Settings
from feedlabel.topics import create_topics

PEERS = ("pipeline", "torch bfloat16", "ONNX Runtime int8", "OpenVINO int8")
ENGINE, CLASSIFY = "feedlabel's engine", "feedlabel classify"

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["contenders"])


class Timing(NamedTuple):
    labels: list[str | None]  # by top score
    waits: list[float]  # for each item, from when it was due until its label
    settled: int = 0  # by a cheap stage
    cached: int = 0


class InMemory:
    """Whatever is due goes in as one call, as a server with dynamic batching would do it."""

    def __init__(self, name: str, load: Workload, warm_up: list[Item]) -> None:
        self.name, self._process = name, ProcessPoolExecutor(1, _FORKS)
        self.pid, self.setting = self._process.submit(_load, name, load, warm_up).result()

    def run(self, items: list[Item], per_second: float = np.inf) -> Timing:
        return self._process.submit(_run, items, per_second).result()

    def close(self) -> int:
        """Returns its peak memory."""
        peak = peak_megabytes(self.pid)
        self._process.shutdown()
        return peak


def _load(name: str, load: Workload, warm_up: list[Item]) -> tuple[int, str]:
    global _prepare, _label
    gc.set_threshold(100_000)  # as in the worker
    labels, _prepare = load.manifest.labels, list
    if name in PEERS:
        peer, _prepare = load.peer(name), load.texts
        texts = load.texts(warm_up if "int8" in name else warm_up[: len(warm_up) // 2])

        def seconds(setting: object) -> float:
            peer.logits(texts[:2], setting)
            started = time.perf_counter()
            peer.logits(texts, setting)
            return time.perf_counter() - started

        # The best few go again in turn, so that one lucky timing does not decide.
        quick = "OpenVINO" in name
        finalists = sorted(settings_of(name), key=seconds)[: 4 if quick else 2]
        times = [[seconds(each) for each in finalists] for _ in range(4 if quick else 1)]
        best = finalists[np.median(times, 0).argmin()]
        peer.runtime.cache_clear()
        _label = lambda texts: [labels[n] for n in peer.logits(texts, best).argmax(1)]  # noqa: E731
        setting = f"{best.streams} x {best.tokens} tokens"
    else:
        classifier = Classifier.load(load.model)
        route, setting = classifier.bundle.preprocessor, classifier.runs_on
        if name == ENGINE:
            _prepare = lambda items: [route.document(item) for item in items]  # noqa: E731
            _label = lambda ready: [labels[n] for n in classifier.engine(route.encode(ready)).argmax(1)]  # noqa: E731
        else:
            _label = lambda items: [_top(result.scores) for result in classifier.classify(items)]  # noqa: E731
    _run(warm_up, np.inf)
    return os.getpid(), setting


def _run(items: list[Item], per_second: float) -> Timing:
    ready, due = _prepare(items), np.arange(len(items)) / per_second
    timing, started = Timing([], []), time.perf_counter()
    while (done := len(timing.labels)) < len(items):
        time.sleep(max(due[done] - (time.perf_counter() - started), 0))
        end = max(due.searchsorted(time.perf_counter() - started, "right"), done + 1)
        timing.labels.extend(_label(ready[done:end]))
        timing.waits.extend(time.perf_counter() - started - due[done:end])
    return timing


def _top(scores: dict[str, float] | None) -> str | None:
    return max(scores, key=scores.get) if scores else None


class ThroughKafka:
    """`feedlabel worker` on topics of its own, or with no model a bare copy loop. librdkafka is the load."""

    def __init__(self, name: str, servers: Settings, model: str | None, kind: Kind) -> None:
        self.name, self.kind, self.setting, self._exits = name, kind, "", ExitStack()
        self.settings = settings = servers.model_copy(update={"prefix": f"b{uuid.uuid4().hex[:8]}"})
        create_topics(settings)
        if model:
            flags = ("--tweet-model", model, "--article-model", model, "--listen", "127.0.0.1:0")
            self.pid = self._exits.enter_context(warm_worker(settings, *flags)).pid
        else:
            (process := _FORKS.Process(target=_copy_loop, args=(settings, kind))).start()
            self._exits.callback(process.kill)
            self.pid = process.pid
        common = {"bootstrap.servers": settings.kafka, "log_level": 0}
        self._producer = confluent_kafka.Producer(common | {"queue.buffering.max.messages": 10**6})
        self._consumer = confluent_kafka.Consumer(common | {"group.id": "benchmark"})
        self._exits.callback(self._consumer.close)
        topic = settings.names.labels_topic
        partitions = self._consumer.list_topics(topic).topics[topic].partitions
        self._consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in partitions])

    def run(self, items: list[Item], per_second: float = np.inf, keep_cache: bool = False) -> Timing:
        redis, names, tag = open_redis(self.settings, 30), self.settings.names, uuid.uuid4().hex[:4]
        if not keep_cache and (keys := redis.keys(names.cache_key("scores:*"))):
            redis.delete(*keys)
        ids = [f"{tag}-{number}" for number in range(len(items))]
        values = [
            item.model_copy(update={"id": own}).to_bytes() for item, own in zip(items, ids, strict=True)
        ]
        due, arrived, sent = (np.arange(len(items)) / per_second).tolist(), {}, 0
        started = time.perf_counter()
        while len(arrived) < len(items):
            while sent < len(items) and due[sent] <= time.perf_counter() - started:
                self._producer.produce(names.input_topic(self.kind), values[sent], ids[sent])
                sent += 1
            self._producer.poll(0)
            for message in self._consumer.consume(10_000, 0.005):
                if (key := message.key().decode()).startswith(tag):
                    arrived[key] = time.perf_counter() - started, message.value()
            assert time.perf_counter() - started < 900, f"{self.name} has stopped"
        results = [json.loads(arrived[own][1]) for own in ids]
        return Timing(
            [_top(result.get("scores")) for result in results],
            [arrived[own][0] - when for own, when in zip(ids, due, strict=True)],
            sum(result.get("decided_by") in ("ngrams", "opening") for result in results),
            sum(result.get("cached", False) for result in results),
        )

    def close(self) -> int:
        peak = peak_megabytes(self.pid)
        self._exits.close()
        return peak


def _copy_loop(settings: Settings, kind: Kind) -> None:
    gc.freeze()  # it has inherited torch, which a bare loop would not have to collect around
    consumer = open_consumer(settings, group_id=f"{settings.prefix}.copy")
    consumer.subscribe([settings.names.input_topic(kind)])
    producer = open_producer(settings, transactional_id=f"{settings.prefix}.copy", linger_ms=1000)
    producer.init_transactions()
    while True:
        if polled := consumer.poll(3000, max_records=5000):
            producer.begin_transaction()
            for record in (record for records in polled.values() for record in records):
                producer.send(settings.names.labels_topic, record.value, record.key)
            producer.flush()
            ends = {each: OffsetAndMetadata(records[-1].offset + 1) for each, records in polled.items()}
            producer.send_offsets_to_transaction(ends, consumer.group_metadata())
            producer.commit_transaction()
