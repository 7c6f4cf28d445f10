"""Workers on a feed, and the faults that can be done to them."""

import random
import signal
import time
import uuid
from collections import Counter

import confluent_kafka
from support import eventually

from faults import checker
from faults.feed import Feed
from faults.victim import STAGES, Victim
from feedlabel.connections import open_redis
from feedlabel.topics import create_topics

BATCH_STAGES = [stage for stage in STAGES if stage not in ("model", "committing")]
FAULTS = [
    *(("kill", stage) for stage in BATCH_STAGES),
    *(("freeze", stage) for stage in ("labelled", "sent", "offsets added", "mirroring")),
    ("slow_batch",),
    ("transaction_timeout", "sent"),
    ("transaction_timeout", "offsets added"),
    ("out_of_memory",),
    ("join_and_leave",),
    ("restart_broker",),
    ("lose_leader",),
    ("kill_redis",),
    ("freeze_redis",),
    ("fill_redis",),
    ("wipe_redis",),
]


def schedule(seed, count):
    """Shuffled rounds of every fault, so that a long run has each kind."""
    chance = random.Random(seed)
    return [fault for _ in range(count // len(FAULTS) + 1) for fault in chance.sample(FAULTS, len(FAULTS))][
        :count
    ]


class Harness:
    def __init__(self, cluster, bundle, log, seed=0, records=0, per_second=200, failover=3, without=None):
        own = {"prefix": f"f{uuid.uuid4().hex[:8]}", "tweet_model": str(bundle), "article_model": str(bundle)}
        timing = {"failover_seconds": failover, "poll_interval_seconds": failover + 1}
        self.cluster, self.settings = cluster, cluster.settings.model_copy(update=own | timing)
        self.log, self.without, self.chance = log, without, random.Random(seed)
        self.long = failover + 2.5  # past the session, poll and transaction timeouts
        self.feed = Feed(self.settings, seed, records, per_second)
        self.watcher = checker.RedisWatcher(self.settings, self.feed)
        self.redis, self.workers = open_redis(self.settings, 10), []

    def run(self, faults):
        """Returns a count for each thing that must not happen, and some facts about the run."""
        create_topics(self.settings)
        self.workers = [self._worker(), self._worker()]
        self.feed.start()
        self.watcher.start()
        try:
            for name, *arguments in faults:
                self._await_progress()
                getattr(self, name)(*arguments)
            self.feed.finish()
            return self._verdict(Counter(name for name, *_ in faults))
        finally:
            self.feed.at_least = 0
            self.feed.finishing.set()
            self.watcher.stopping.set()
            for worker in self.workers:
                worker.process.kill()

    def kill(self, stage):
        victim = self._trip(stage, "kill")
        victim.process.join()
        self.workers[self.workers.index(victim)] = self._worker()

    def freeze(self, stage):
        victim = self._trip(stage, "freeze")
        time.sleep(self.long)
        self._await_takeover()
        victim.signal(signal.SIGCONT)

    def slow_batch(self):
        self._trip("labelled", "sleep", self.long + 1)
        self.join_and_leave(self.long + 1.5)

    def transaction_timeout(self, stage):
        self._trip(stage, "sleep", self.long)
        time.sleep(self.long)

    def out_of_memory(self):
        self._trip("model", "out of memory")

    def join_and_leave(self, seconds=2):
        self.workers.append(self._worker())
        time.sleep(seconds)
        leaver = self.workers.pop(self.chance.randrange(len(self.workers) - 1))
        leaver.signal(signal.SIGTERM)
        leaver.process.join(90)
        assert leaver.process.exitcode in (0, -signal.SIGTERM), "a worker did not stop cleanly"

    def restart_broker(self):
        self._bounce(self.chance.choice([1, 2, 3]), orderly=True)

    def lose_leader(self):
        leader = self.chance.choice(self.cluster.partitions([self.settings.names.labels_topic]))["leader_id"]
        self._bounce(leader, orderly=False)

    def kill_redis(self):
        self.cluster.redis.stop(keep_data=False)
        self._await_progress()
        self.cluster.redis.start()
        self.cluster.redis.wait_until_ready()

    def freeze_redis(self):
        self.cluster.redis.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        self._await_progress()
        self.cluster.redis.process.send_signal(signal.SIGCONT)

    def fill_redis(self):
        self.redis.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
        time.sleep(1)
        self._await_progress()
        self.redis.config_set("maxmemory", 0)

    def wipe_redis(self):
        self.redis.flushall()

    def _worker(self):
        return Victim(self.settings, self.log, self.without)

    def _trip(self, stage, action, seconds=0):
        victim = self.chance.choice(self.workers)
        victim.arm(stage, action, seconds)
        eventually(victim.tripped, 120)
        return victim

    def _bounce(self, node, orderly):
        broker = self.cluster.brokers[node]
        broker.stop(keep_data=orderly)  # otherwise by SIGKILL
        self._await_progress()
        broker.start()
        broker.wait_until_ready()
        eventually(lambda: all(len(each["isr_nodes"]) == 3 for each in self.cluster.partitions(None)), 120)

    def _stable_end(self):
        """How far a read_committed consumer could read, summed over the labels topic."""
        partitions = [
            confluent_kafka.TopicPartition(self.settings.names.labels_topic, n, -1) for n in range(6)
        ]
        # A new client each time, since one with no assignment keeps asking a leader that has died.
        client = confluent_kafka.Consumer(
            {"bootstrap.servers": self.settings.kafka, "group.id": "-", "log_level": 0}
        )
        try:
            ends = [each.offset for each in client.offsets_for_times(partitions, timeout=1)]
        except confluent_kafka.KafkaException:
            return 0
        finally:
            client.close()
            time.sleep(0.15)
        return sum(ends) if min(ends) >= 0 else 0

    def _await_progress(self):
        assert all(worker.process.is_alive() for worker in self.workers), f"a worker died; see {self.log}"
        before = eventually(self._stable_end, 120)
        eventually(lambda: self._stable_end() > before + 50, 120)

    def _await_takeover(self):
        """Until every record so far has an answer, which takes another worker on the frozen one's share."""
        waiting = set(checker.read_topics(self.settings)[0])

        def answered():
            _, labels, dead = checker.read_topics(self.settings)
            return waiting <= set(map(checker.origin, labels + dead))

        eventually(answered, 120)

    def _verdict(self, done):
        deadline = time.monotonic() + 60 + self.feed.sent / 500
        while True:
            inputs, labels, dead = checker.read_topics(self.settings)
            faults = checker.kafka_faults(inputs, labels, dead) | {
                "never arrived": self.feed.sent - len(inputs)
            }
            faults["Redis differs"] = checker.redis_differences(self.settings, labels)
            if not (faults["lost"] or faults["Redis differs"]) or time.monotonic() > deadline:
                break
            time.sleep(1 + self.feed.sent / 20_000)
        self.watcher.stopping.set()
        self.watcher.join()
        faults["shown uncommitted"] = len(self.watcher.seen - {message.value() for message in labels})
        facts = {
            "records": len(inputs),
            "results": len(labels),
            "dead letters": len(dead),
            "faults": dict(done),
        }
        return faults, facts | {"Redis values watched": len(self.watcher.seen)}
