"""Kafka and Redis clients, with the defaults that lose records or hang replaced.

This file alone reaches into kafka-python's private parts, which is why pyproject.toml pins its minor version.
"""

import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from redis.backoff import NoBackoff
from redis.retry import Retry

from feedlabel.errors import ServerError
from feedlabel.settings import Settings

CONNECT_MS = 10_000
_TLS_FAILED = "Handshake failed: "

Client = TypeVar("Client")


class _Network(KafkaNetClient):  # type: ignore[misc]
    """Remembers why connecting failed, which the library reports only as a timeout."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.failure: Exception | None = None
        self._hang_ups = 0
        get_connection = self._manager.get_connection

        def noting(*arguments: Any, **named: Any) -> Any:
            connection = get_connection(*arguments, **named)
            if not connection.init_future.is_done and "_sasl_authenticate" not in vars(connection):
                connection.init_future.add_errback(self._note)
                connection._sasl_authenticate = partial(self._log_in, connection._sasl_authenticate)
            return connection

        self._manager.get_connection = noting

    async def _log_in(self, authenticate: Any, *arguments: Any) -> None:
        """The library drops a refusal that arrives together with the broker's hanging up.

        A broker that is dying hangs up once. One that does so again and again is refusing the login.
        """
        try:
            await authenticate(*arguments)
        except errors.KafkaConnectionError:
            self._hang_ups += 1
            if self._hang_ups >= 3:
                self._note(errors.SaslAuthenticationFailedError())
            raise

    def _note(self, error: Exception) -> None:
        # The last attempt may be cut short by the deadline, and must not hide what the others met.
        refused = isinstance(error, errors.SaslAuthenticationFailedError)
        if refused or (self.failure is None and _TLS_FAILED in str(error)):
            self.failure = error

    def await_ready(self, node_id: int, timeout_ms: int = 30_000) -> bool:
        """The sender expects False for a broker that is down. An exception makes it drop its request."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


def _connect(make: Callable[..., Client], settings: Settings, **options: Any) -> Client:
    networks: list[_Network] = []

    def network(**given: Any) -> _Network:
        networks.append(_Network(**given))
        return networks[0]

    common = {
        "kafka_client": network,
        "bootstrap_servers": settings.kafka.split(","),
        "client_id": settings.prefix,
        "bootstrap_timeout_ms": CONNECT_MS,
        "request_timeout_ms": 15_000,
        "reconnect_backoff_max_ms": 1000,
    }
    try:
        return make(**common | _security(settings) | options)
    except errors.KafkaError as error:
        for each in networks:
            each.close()  # the library leaves its thread running
        raise next((each.failure for each in networks if each.failure), error) from None


def _security(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": "SSL" if settings.uses_kafka_tls else "PLAINTEXT"}
    if settings.uses_kafka_tls:
        try:
            context = options["ssl_context"] = ssl.create_default_context(cafile=settings.kafka_ca_file)
            if settings.kafka_cert_file:
                password = settings.secret("kafka_key_password") or ""  # None would prompt for one
                context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password)
        except ssl.SSLError as error:
            raise ServerError(
                f"Cannot load kafka_ca_file, kafka_cert_file or kafka_key_file ({error}). "
                "They must be PEM files, and an encrypted key needs kafka_key_password."
            ) from None
    if settings.kafka_sasl:
        options |= {
            "security_protocol": f"SASL_{options['security_protocol']}",
            "sasl_mechanism": settings.kafka_sasl,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.secret("kafka_password"),
        }
    return options


class CheckedProducer(KafkaProducer):  # type: ignore[misc]
    """kafka-python's producer, in which every wait has a deadline and no failed send goes unnoticed."""

    def confirm(self, sends: Sequence[Any], seconds: float) -> None:
        """Return once the broker has acknowledged each send. `flush` alone passes over those that failed."""
        deadline = time.monotonic() + seconds
        with suppress(errors.UnknownError):  # raised when a batch is split, though its records go on
            self.flush(seconds)
        for send in sends:
            send.get(max(deadline - time.monotonic(), 0))

    def add_offsets(self, offsets: dict[Any, Any], membership: Any, seconds: float) -> None:
        self._await(self._transaction_manager.send_offsets_to_transaction(offsets, membership), seconds)

    def commit(self, seconds: float) -> None:
        """After a timeout, the transaction may yet have committed."""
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


def open_producer(settings: Settings, **options: Any) -> CheckedProducer:
    defaults = {
        "enable_idempotence": True,
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
        "batch_size": 256 * 1024,
        "retry_backoff_ms": 10,
        "max_block_ms": CONNECT_MS,
    }
    return _connect(CheckedProducer, settings, **defaults | options)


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
        "metadata_max_age_ms": 30_000,  # how soon added partitions are noticed
        "session_timeout_ms": int(settings.failover_seconds * 1000),
        "heartbeat_interval_ms": int(settings.failover_seconds * 100),
    }
    return _connect(KafkaConsumer, settings, **defaults | options)


def lag_of(consumer: Any) -> int:
    """Offsets between the consumer's positions and the ends that it last heard of. It makes no request."""
    states = list(consumer._subscription.assignment.values())
    return sum(
        max(each.highwater - each.position.offset, 0) for each in states if each.highwater and each.position
    )


def must_rejoin(consumer: Any) -> bool:
    """Whether its next poll would end this generation of the group. It makes no request."""
    return bool(consumer._coordinator.need_rejoin())


def open_admin(settings: Settings) -> "closing[Any]":
    return closing(_connect(KafkaAdminClient, settings))


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turn the library's errors into a ServerError that has the broker's address, and no secret."""
    where = f"Kafka at {settings.kafka}"
    try:
        yield
    except errors.SaslAuthenticationFailedError:
        raise ServerError(
            f"{where} refused the {settings.kafka_sasl} login of '{settings.kafka_username}'. "
            "Check kafka_username, kafka_password and kafka_sasl."
        ) from None
    except (errors.KafkaTimeoutError, errors.KafkaConnectionError) as error:
        if _TLS_FAILED in str(error):
            cause = str(error).partition(_TLS_FAILED)[2]
            raise ServerError(
                f"TLS with {where} failed ({cause}). Check kafka_tls and kafka_ca_file."
            ) from error
        raise ServerError(
            f"Cannot reach {where}. Check FEEDLABEL_KAFKA and any TLS or SASL settings, "
            "or start local servers with `feedlabel stack`."
        ) from error
    except errors.KafkaError as error:
        raise ServerError(f"{where} refused a request: {error}") from error


def open_redis(settings: Settings, timeout: float) -> redis.Redis:
    """With redis-py's own retries, one request to a frozen server blocks for a minute."""
    url = settings.redis.get_secret_value()
    files = {
        "ssl_ca_certs": settings.redis_ca_file,
        "ssl_certfile": settings.redis_cert_file,
        "ssl_keyfile": settings.redis_key_file,
    }
    return redis.Redis.from_url(
        url,
        password=settings.secret("redis_password"),
        socket_timeout=timeout,
        socket_connect_timeout=timeout,
        retry=Retry(NoBackoff(), 0),
        **{name: str(path) for name, path in files.items() if path},
    )


def redis_address(settings: Settings) -> str:
    """Fit for a message: it has no password."""
    url = urlsplit(settings.redis.get_secret_value())
    return url.netloc.rpartition("@")[2] or url.path
