"""What must be true after any faults, judged through librdkafka and a plain Redis client."""

import json
import random
import threading
from collections import Counter
from contextlib import suppress

import redis
from support import committed


class RedisWatcher(threading.Thread):
    """Notes what Redis shows for recent ids while the faults go on."""

    def __init__(self, settings, feed):
        super().__init__(daemon=True)
        self.settings, self.feed, self.seen, self.stopping = settings, feed, set(), threading.Event()

    def run(self):
        client = redis.Redis.from_url(self.settings.redis.get_secret_value(), socket_timeout=1)
        while not self.stopping.wait(0.1):
            ids = [self.feed.sent - random.randrange(3000) for _ in range(100)]
            with suppress(redis.RedisError):
                self.seen.update(
                    filter(None, client.mget([f"{self.settings.prefix}:result:{n}" for n in ids]))
                )


def read_topics(settings):
    inputs = {
        f"{each.topic()}:{each.partition()}:{each.offset()}": each
        for topic in settings.names.input_topics
        for each in committed(settings, topic)
    }
    return (
        inputs,
        committed(settings, settings.names.labels_topic),
        committed(settings, settings.names.dead_topic),
    )


def origin(message):
    return dict(message.headers())["feedlabel.origin"].decode()


def kafka_faults(inputs, labels, dead):
    answers = Counter(map(origin, labels + dead))
    faults = {
        "lost": sum(place not in answers for place in inputs),
        "doubled": sum(count > 1 for count in answers.values()),
        "invented": sum(place not in inputs for place in answers),
        "wrong": sum(_expected(inputs[origin(each)]) != "dead" for each in dead),
        "out of order": 0,
    }
    last = {}
    for message in labels:  # in offset order within each partition, and an id keeps to one
        source, result = inputs[origin(message)], json.loads(message.value())
        faults["wrong"] += (result["id"].encode(), result["status"]) != (source.key(), _expected(source))
        faults["out of order"] += source.offset() < last.get(source.key(), -1)
        last[source.key()] = source.offset()
    return faults


def redis_differences(settings, labels):
    """How many ids have something other than their last committed result."""
    client = redis.Redis.from_url(settings.redis.get_secret_value())
    expected = {f"{settings.prefix}:result:".encode() + each.key(): each.value() for each in labels}
    keys = list(expected.keys() | set(client.scan_iter(f"{settings.prefix}:result:*", count=10_000)))
    values = [
        value for start in range(0, len(keys), 5000) for value in client.mget(keys[start : start + 5000])
    ]
    return sum(expected.get(key) != value for key, value in zip(keys, values, strict=True))


def _expected(source):
    return "retracted" if source.value() is None else "labelled" if source.value().endswith(b"}") else "dead"
