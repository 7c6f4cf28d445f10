"""A seeded feed of tweets, articles, edits, repeats, deletions and bad records, sent by librdkafka."""

import json
import random
import threading
import time

import confluent_kafka
from support import WORDS, sentence


class Feed(threading.Thread):
    """It keeps a steady rate until `finish`, so that faults always meet work, then sends what is left."""

    def __init__(self, settings, seed, at_least, per_second):
        super().__init__(daemon=True)
        self.settings, self.at_least, self.per_second = settings, at_least, per_second
        self.chance, self.finishing = random.Random(seed), threading.Event()
        self.sent, self.errors = 0, []

    def finish(self):
        self.finishing.set()
        self.join()
        assert not self.errors, f"the feed itself failed: {self.errors[0]}"

    def run(self):
        options = {"enable.idempotence": True, "partitioner": "murmur2_random", "log_level": 0}
        producer = confluent_kafka.Producer({"bootstrap.servers": self.settings.kafka, **options})
        while not self.finishing.is_set() or self.sent < self.at_least:
            for _ in range(max(self.per_second // 20, 1)):
                producer.produce(
                    *self._record(), on_delivery=lambda error, _: error and self.errors.append(error)
                )
                self.sent += 1
            producer.poll(0)
            if not self.finishing.is_set() or len(producer) > 50_000:
                time.sleep(0.05)
        if producer.flush(120):
            self.errors.append("not all was acknowledged")

    def _record(self):
        chance, draw = self.chance, self.chance.random()
        number = max(self.sent - chance.randrange(300), 0) if chance.random() < 0.3 else self.sent
        kind = "article" if number % 10 == 0 else "tweet"
        text = "Rain and snow." if draw > 0.9 else sentence(chance.choice(list(WORDS)), chance)
        value = json.dumps({"id": str(number), "text": text}).encode()
        value = None if draw < 0.03 else value[:-5] if draw < 0.04 else value
        return self.settings.names.input_topic(kind), value, str(number).encode()
