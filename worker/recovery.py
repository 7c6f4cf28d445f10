"""The one answer to a Kafka failure: drop the clients, and start again from what was committed."""

import logging
import threading
from collections.abc import Callable

from kafka import errors

from feedlabel.connections import kafka_errors
from feedlabel.settings import Settings

log = logging.getLogger(__name__)

# Trying again cannot mend these.
_FATAL = (
    errors.AuthorizationError,
    errors.SaslAuthenticationFailedError,
    errors.IncompatibleBrokerVersion,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.UnsupportedCodecError,
)


def keep_trying(
    serve: Callable[[], None],
    settings: Settings,
    stopping: threading.Event,
    failed: Callable[[], None] | None = None,
) -> None:
    """Call `serve`, which makes its own clients, until stopped. Raises ServerError if waiting is no use."""
    with kafka_errors(settings):
        while not stopping.is_set():
            try:
                serve()
            except _FATAL:
                raise
            except errors.KafkaError as error:
                if isinstance(error, errors.CommitFailedError):
                    log.info("The group changed during a batch; resuming from the last commit.")
                else:
                    where = settings.kafka
                    log.warning("Kafka at %s failed (%s); resuming from the last commit.", where, error)
                if failed:
                    failed()
                stopping.wait(0.5)
