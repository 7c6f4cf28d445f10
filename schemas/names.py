"""Names of topics, consumer groups and Redis keys."""

from dataclasses import dataclass

from feedlabel.schemas.messages import KINDS, Kind

# On every result and dead letter: `topic:partition:offset` of the record that it answers.
ORIGIN_HEADER = "feedlabel.origin"
# On a replayed record: the origin of the dead letter that it repeats.
REPLAY_HEADER = "feedlabel.replay"


@dataclass(frozen=True)
class Names:
    """A shadow reads the same input topics, and has its own groups and output topics."""

    prefix: str
    shadow: str | None = None

    @property
    def _own(self) -> str:
        return f"{self.prefix}.shadow.{self.shadow}" if self.shadow else self.prefix

    def input_topic(self, kind: Kind) -> str:
        return f"{self.prefix}.{kind}s"

    @property
    def input_topics(self) -> list[str]:
        return [self.input_topic(kind) for kind in KINDS]

    @property
    def labels_topic(self) -> str:
        return f"{self._own}.labels"

    @property
    def dead_topic(self) -> str:
        return f"{self._own}.dead"

    @property
    def topics(self) -> list[str]:
        return [*self.input_topics, self.labels_topic, self.dead_topic]

    def worker_group(self, lane: str) -> str:
        return f"{self._own}.worker.{lane}"

    @property
    def mirror_group(self) -> str:
        return f"{self.prefix}.mirror"

    def result_key(self, item_id: str) -> str:
        return f"{self.prefix}:result:{item_id}"

    def cache_key(self, entry: str) -> str:
        """`entry` is `scores:MODEL_DIGEST:TEXT_HASH` or `summary:SUMMARISER_DIGEST:TEXT_HASH`."""
        return f"{self.prefix}:{entry}"

    def entries_key(self, item_id: str) -> str:
        """The set of cache keys that came from one item's text, which its deletion clears."""
        return f"{self.prefix}:entries:{item_id}"

    def position_key(self, topic_id: str, partition: int) -> str:
        """How far Redis has followed one partition of the labels topic."""
        return f"{self.prefix}:position:{topic_id}:{partition}"
