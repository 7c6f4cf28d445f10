"""Kafka and Redis clients, with the defaults that lose records or hang replaced."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from redis.backoff import NoBackoff
from redis.retry import Retry

from feedlabel.errors import ServerError
from feedlabel.settings import Settings

_CONNECT_MS = 10_000


class _Network(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, node_id: int, timeout_ms: int = 30_000) -> bool:
        """The sender expects False for a broker that is down. An exception makes it drop its request."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


class CheckedProducer(KafkaProducer):  # type: ignore[misc]
    """kafka-python's producer, in which every wait has a deadline and no failed send goes unnoticed.

    It reaches into the library's private parts, which is why pyproject.toml pins the minor version.
    """

    def __init__(self, settings: Settings, **options: Any) -> None:
        defaults = {
            "kafka_client": _Network,
            "enable_idempotence": True,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "batch_size": 256 * 1024,
            "retry_backoff_ms": 10,
            "max_block_ms": _CONNECT_MS,
        }
        super().__init__(**_client_options(settings) | defaults | options)

    def confirm(self, sends: Sequence[Any], seconds: float) -> None:
        """Return once the broker has acknowledged each send. `flush` alone passes over those that failed."""
        deadline = time.monotonic() + seconds
        with suppress(errors.UnknownError):  # raised when a batch is split, though its records go on
            self.flush(seconds)
        for send in sends:
            send.get(max(deadline - time.monotonic(), 0))

    def commit_with(self, offsets: dict[Any, Any], membership: Any, seconds: float) -> None:
        """Add the offsets to the transaction and commit it. After a timeout it may yet have committed."""
        self._await(self._transaction_manager.send_offsets_to_transaction(offsets, membership), seconds)
        self._await(self._transaction_manager.begin_commit(), seconds)

    def abandon(self) -> None:
        """Stop at once. `close` would raise, and leave its thread running, if anything were unsent."""
        self._closed = True
        self._unregister_cleanup()
        self._sender.force_close()

    def _await(self, request: Any, seconds: float) -> None:
        self._sender.wakeup()
        if not request.wait(timeout_ms=seconds * 1000):
            raise errors.KafkaTimeoutError(f"no answer from the transaction coordinator in {seconds:g} s")


def open_consumer(settings: Settings, **options: Any) -> Any:
    """A consumer of raw bytes that sees committed records only, and commits nothing by itself."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "retry_backoff_ms": 20,
        "fetch_max_bytes": 4 * 1024 * 1024,
        "session_timeout_ms": 10_000,
        "heartbeat_interval_ms": 1000,
    }
    return KafkaConsumer(**_client_options(settings) | defaults | options)


def open_admin(settings: Settings) -> "closing[Any]":
    return closing(KafkaAdminClient(**_client_options(settings)))


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turn the library's errors into a ServerError that has the broker's address."""
    try:
        yield
    except (errors.KafkaTimeoutError, errors.KafkaConnectionError) as error:
        raise ServerError(
            f"Cannot reach Kafka at {settings.kafka}. Check FEEDLABEL_KAFKA, "
            "or start local servers with `feedlabel stack`."
        ) from error
    except errors.KafkaError as error:
        raise ServerError(f"Kafka at {settings.kafka} refused a request: {error}") from error


def open_redis(settings: Settings, timeout: float) -> redis.Redis:
    """With redis-py's own retries, one request to a frozen server blocks for a minute."""
    return redis.Redis.from_url(
        settings.redis.get_secret_value(),
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
    )


def redis_address(settings: Settings) -> str:
    """Fit for a message: it has no password."""
    url = urlsplit(settings.redis.get_secret_value())
    return url.netloc.rpartition("@")[2] or url.path


def _client_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka.split(","),
        "client_id": settings.prefix,
        "bootstrap_timeout_ms": _CONNECT_MS,
        "request_timeout_ms": 15_000,
        "reconnect_backoff_max_ms": 1000,
    }
