"""`feedlabel doctor`: everything that a worker needs, checked in turn."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from pydantic import BaseModel
from redis import RedisError

from feedlabel.connections import kafka_errors, open_admin, open_producer, open_redis, redis_address
from feedlabel.errors import FeedlabelError, ServerError
from feedlabel.schemas import KINDS, Kind
from feedlabel.settings import Settings
from feedlabel.topics import missing_topics, require_topics


class Finding(BaseModel):
    check: str
    ok: bool
    detail: str  # what was found or, on a failure, the cause and the fix


def examine(settings: Settings) -> Iterator[Finding]:
    yield (broker := _check("broker", _broker, settings))
    if broker.ok:
        yield _check("topics", _topics, settings)
        yield _check("transactions", _transactions, settings)
    yield _check("redis", _redis, settings)
    yield (device := _check("device", _device, settings))
    for kind in KINDS:
        usable = settings if device.ok else settings.model_copy(update={"device": "cpu"})
        yield _check(f"{kind} model", partial(_model, kind), usable)


def _check(name: str, check: Callable[[Settings], str], settings: Settings) -> Finding:
    try:
        with kafka_errors(settings):
            return Finding(check=name, ok=True, detail=check(settings))
    except FeedlabelError as error:
        return Finding(check=name, ok=False, detail=str(error))


def _broker(settings: Settings) -> str:
    with open_admin(settings) as admin:
        brokers = len(admin.describe_cluster()["brokers"])
    protection = ", ".join(
        filter(None, ["TLS" if settings.uses_kafka_tls else "no TLS", settings.kafka_sasl])
    )
    return f"{settings.kafka}; brokers: {brokers}; {protection}"


def _topics(settings: Settings) -> str:
    require_topics(settings, settings.names.topics)
    raw = [settings.raw_topic] if settings.raw_topic else []
    if missing_topics(settings, raw):
        raise ServerError(f"Kafka at {settings.kafka} has no topic {raw[0]}. Check raw_topic.")
    with open_admin(settings) as admin:
        topics = admin.describe_topics([*settings.names.topics, *raw])
    for topic in topics:
        if any(partition["leader_id"] < 0 for partition in topic["partitions"]):
            raise ServerError(
                f"A partition of {topic['name']} has no leader. Start the broker that holds it."
            )
    return ", ".join(f"{topic['name']} (partitions: {len(topic['partitions'])})" for topic in topics)


def _transactions(settings: Settings) -> str:
    name = f"{settings.names.worker_group('doctor')}.{uuid.uuid4().hex}"
    try:
        with kafka_errors(settings):
            producer = open_producer(settings, transactional_id=name)
            try:
                producer.init_transactions()
            finally:
                producer.abandon()
    except ServerError as error:
        raise ServerError(
            f"Cannot start a transaction ({error.__cause__}). Allow transactional ids that begin "
            f"'{settings.prefix}.' and, on fewer than 3 brokers, lower the broker settings "
            "transaction.state.log.replication.factor and transaction.state.log.min.isr."
        ) from None
    return "can be started"


def _redis(settings: Settings) -> str:
    where = f"Redis at {redis_address(settings)}"
    try:
        with open_redis(settings, timeout=5) as redis:
            facts = cast(dict[str, Any], redis.info())
            redis.eval(
                "return redis.call('SET', KEYS[1], '', 'PXAT', 1)", 1, settings.names.cache_key("doctor")
            )
    except RedisError as error:
        raise ServerError(
            f"{where}: {str(error).rstrip('.')}. Check redis, redis_password and redis_ca_file. "
            "It must be version 6.2 or newer, with scripts allowed and memory to spare."
        ) from None
    if facts.get("cluster_enabled"):
        raise ServerError(f"{where} is a Redis Cluster, which is not supported. Use a single server.")
    return f"{redis_address(settings)}; version {facts['redis_version']}; {facts['used_memory_human']} in use"


def _device(settings: Settings) -> str:
    from feedlabel.model.device import Device

    return str(Device.choose(settings.device, settings.precision).where)


def _model(kind: Kind, settings: Settings) -> str:
    from feedlabel.model import classifiers_for

    classifier = classifiers_for(settings)(kind)
    classifier.check()
    return f"{classifier.model} on {classifier.runs_on}: {', '.join(classifier.bundle.labels)}"
