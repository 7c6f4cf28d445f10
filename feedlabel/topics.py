"""Creating the topics, and checking that they and their workers are there."""

from collections.abc import Sequence
from contextlib import suppress

from kafka.errors import TopicAlreadyExistsError

from feedlabel.connections import kafka_errors, open_admin
from feedlabel.errors import ServerError
from feedlabel.schemas import KINDS
from feedlabel.settings import Settings

PARTITIONS = 6
RETENTION_DAYS = 7


def create_topics(
    settings: Settings,
    partitions: int = PARTITIONS,
    replicas: int | None = None,
    retention_days: int = RETENTION_DAYS,
) -> list[str]:
    """Create the topics that are missing, and return their names. Replicas default to 3, or every broker."""
    with kafka_errors(settings), open_admin(settings) as admin:
        existing = set(admin.list_topics())
        missing = [topic for topic in settings.names.topics if topic not in existing]
        replicas = replicas or min(len(admin.describe_cluster()["brokers"]), 3)
        shape = {
            "num_partitions": partitions,
            "replication_factor": replicas,
            "configs": {
                "retention.ms": str(retention_days * 86_400_000),
                # Kafka deletes whole segments, so on a quiet topic text would outlive its retention.
                "segment.ms": str(86_400_000),
                "min.insync.replicas": str(max(replicas - 1, 1)),
            },
        }
        if missing:
            with suppress(TopicAlreadyExistsError):  # another process got there first
                admin.create_topics(dict.fromkeys(missing, shape))
            admin.wait_for_topics(missing)
    return missing


def missing_topics(settings: Settings, topics: Sequence[str]) -> list[str]:
    with kafka_errors(settings), open_admin(settings) as admin:
        existing = set(admin.list_topics())
    return [topic for topic in topics if topic not in existing]


def partition_counts(settings: Settings) -> dict[str, int]:
    with kafka_errors(settings), open_admin(settings) as admin:
        topics = admin.describe_topics(settings.names.topics)
    return {topic["name"]: len(topic["partitions"]) for topic in topics}


def require_topics(settings: Settings, topics: Sequence[str]) -> None:
    if missing := missing_topics(settings, topics):
        raise ServerError(
            f"Kafka at {settings.kafka} has no topic {', '.join(missing)}. {how_to_create(settings)}"
        )


def has_workers(settings: Settings) -> bool:
    groups = [settings.names.worker_group(f"{kind}s") for kind in KINDS]
    with kafka_errors(settings), open_admin(settings) as admin:
        listed = admin.list_groups()
    return any(each["group_id"] in groups and each["group_state"] not in ("Empty", "Dead") for each in listed)


def how_to_create(settings: Settings) -> str:
    prefix = f" --prefix {settings.prefix}" if settings.prefix != Settings().prefix else ""
    shadow = f" --shadow {settings.shadow}" if settings.shadow else ""
    return f"Run `feedlabel topics create{prefix}{shadow}`."
