"""Invented texts, and ways to drive the product from outside."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka
import pytest

from feedlabel.model import Classifier
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.training import Example
from feedlabel.worker import Worker

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
TINY = "google/bert_uncased_L-2_H-128_A-2"
FEEDLABEL = [sys.executable, "-m", "feedlabel"]

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["pytest", "feedlabel.training", "feedlabel.worker", "transformers.models.bert.modeling_bert"]
)

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data in ../shared is absent")

WORDS = {
    "weather": "rain snow wind storm cloud thunder frost fog sunshine hail drizzle forecast",
    "sport": "goal match team coach league referee striker score tournament stadium penalty champion",
    "food": "bread soup cheese pasta salad butter garlic oven recipe dessert pepper noodles",
}


def sentence(label, chance):
    return " ".join(chance.choices(WORDS[label].split(), k=chance.randint(5, 12))).capitalize() + "."


def examples(count=150, sentences=1, titled=False, seed=0):
    chance = random.Random(seed)
    labels = [list(WORDS)[number % len(WORDS)] for number in range(count)]
    return [
        Example(
            Item(
                id=f"{label}-{number}",
                title=sentence(label, chance) if titled else None,
                text=" ".join(sentence(label, chance) for _ in range(sentences)),
            ),
            label,
        )
        for number, label in enumerate(labels)
    ]


def write_examples(path, chosen):
    rows = (each.item.model_dump(exclude_none=True) | {"label": each.label} for each in chosen)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def environment(settings=None, **variables):
    """The process environment, with the settings that were given as FEEDLABEL_* variables."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set} if settings else {}
    plain = {
        f"FEEDLABEL_{name.upper()}": str(getattr(value, "get_secret_value", lambda value=value: value)())
        for name, value in given.items()
    }
    return os.environ | plain | variables


def cli(*arguments, settings=None, stdin="", cwd=None, **variables):
    """Run the command in a process of its own, forked from one that has already imported torch."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        given = ([*map(str, arguments)], environment(settings, **variables), cwd or Path.cwd(), streams)
        process = FORKS.Process(target=_main, args=given, daemon=True)
        process.start()
        process.join()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(each.read_text() for each in streams[1:])
        )


def _main(arguments, variables, cwd, streams):
    from feedlabel.cli import main

    os.environ.clear()
    os.environ.update(variables)
    os.chdir(cwd)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.stdin = ["feedlabel", *arguments], os.fdopen(0, closefd=False)
    main()


def json_lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_one_clear_error(done, *parts):
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    [error] = [line for line in done.stderr.splitlines() if not line.endswith("...") and '"INFO"' not in line]
    assert error.startswith("Error: ")
    for part in parts:
        assert str(part) in error, error


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def send_raw(settings, records, kind="tweet", **options):
    """Key and value pairs, from a client that shares no code with the product."""
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": settings.kafka, "partitioner": "murmur2_random", "message.max.bytes": 1_048_000}
        | options
    )
    for key, value in records:
        producer.produce(settings.names.input_topic(kind), value, key)
    assert producer.flush(30) == 0


def committed(settings, topic, isolation="read_committed"):
    """Every committed message that a topic holds now, as librdkafka reads it."""
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": settings.kafka,
            "group.id": "checker",
            "isolation.level": isolation,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "log_level": 0,
        }
    )
    unfinished = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    consumer.assign(
        [confluent_kafka.TopicPartition(topic, n, confluent_kafka.OFFSET_BEGINNING) for n in unfinished]
    )
    messages = []
    while unfinished:
        for message in consumer.consume(10_000, 0.02):
            if message.error() is None:
                messages.append(message)
            elif message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
    consumer.close()
    return messages


def outcomes(settings, count):
    """The results and the dead letters, once there are `count` in all."""

    def both():
        found = [
            committed(settings, topic) for topic in (settings.names.labels_topic, settings.names.dead_topic)
        ]
        return sum(map(len, found)) >= count and found

    return [[json.loads(message.value()) for message in messages] for messages in eventually(both)]


def produce(settings, items, kind=None):
    with Producer(settings) as producer:
        for item in items:
            producer.send(item, kind)


def worker_with(settings, bundle, forward):
    """A worker whose model runs `forward(documents, run)`."""
    classifier = Classifier.load(bundle)
    run = classifier.engine
    classifier.engine = lambda encoded: forward(encoded, run)
    return Worker(settings, {"tweet": classifier})


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)
