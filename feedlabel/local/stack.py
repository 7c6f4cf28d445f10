"""Kafka and Redis together, with the topics created."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import platformdirs
from filelock import FileLock, Timeout
from pydantic import SecretStr

from feedlabel.errors import ServerError
from feedlabel.local import programs
from feedlabel.local.kafka_server import KafkaServer
from feedlabel.local.redis_server import RedisServer
from feedlabel.local.server import HOST, free_ports, require_free
from feedlabel.settings import Settings
from feedlabel.terminal import step
from feedlabel.topics import create_topics


def default_folder() -> Path:
    return platformdirs.user_data_path("feedlabel") / "stack"


class Stack:
    """Runs within a `with` block. Without a folder its data is temporary; port 0 is any free one."""

    def __init__(
        self,
        settings: Settings | None = None,
        folder: Path | None = None,
        kafka_port: int = 0,
        redis_port: int = 0,
    ) -> None:
        spare_kafka, spare_redis, self._controller_port = free_ports(3)
        self._kafka_port, self._redis_port = kafka_port or spare_kafka, redis_port or spare_redis
        self._folder = folder
        addresses = {
            "kafka": f"{HOST}:{self._kafka_port}",
            "redis": SecretStr(f"redis://{HOST}:{self._redis_port}"),
        }
        # Another cluster's passwords and certificates do not apply to these servers.
        given = settings or Settings()
        kept = {
            name: getattr(given, name)
            for name in given.model_fields_set
            if not name.startswith(("kafka", "redis"))
        }
        self.settings = Settings.model_validate(kept | addresses)

    def __enter__(self) -> Self:
        if self._kafka_port == self._redis_port:
            raise ServerError(f"Kafka and Redis cannot share port {self._kafka_port}.")
        require_free(self._kafka_port, KafkaServer.name)
        require_free(self._redis_port, RedisServer.name)
        programs.java(), programs.kafka_jars(), programs.redis_server()
        with ExitStack() as cleanup, step("Starting Kafka and Redis"):
            folder = self._claim_folder(cleanup)
            self.kafka = KafkaServer(folder / "kafka", self._kafka_port, self._controller_port)
            self.redis = RedisServer(folder / "redis", self._redis_port)
            for server in (self.redis, self.kafka):
                cleanup.callback(server.stop, keep_data=self._folder is not None)
                server.start()
                server.wait_until_ready()
            create_topics(self.settings)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def check(self) -> None:
        """Raise ServerError if either server has ended."""
        self.kafka.check()
        self.redis.check()

    def _claim_folder(self, cleanup: ExitStack) -> Path:
        if self._folder is None:
            return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="feedlabel-")))
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            cleanup.enter_context(FileLock(self._folder / "stack.lock", timeout=0))
        except Timeout:
            raise ServerError(
                f"Another stack is using {self._folder}. Stop it, or choose another --dir."
            ) from None
        return self._folder.resolve()
