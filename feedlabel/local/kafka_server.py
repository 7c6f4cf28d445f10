"""One Apache Kafka node, as both broker and KRaft controller."""

import base64
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path

from feedlabel.errors import ServerError
from feedlabel.local import programs
from feedlabel.local.server import HOST, Server

_JAVA_OPTIONS = (
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # starts in half the time, and still outruns a worker by far
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class KafkaServer(Server):
    name = "Kafka"

    def __init__(
        self,
        folder: Path,
        port: int,
        controller_port: int,
        overrides: Mapping[str, object] | None = None,
        cluster_id: str | None = None,
    ) -> None:
        super().__init__(folder, port)
        self.cluster_id = cluster_id or new_cluster_id()
        self.properties = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            # A static quorum stores no address, so the ports may change between starts.
            "controller.quorum.voters": f"1@{HOST}:{controller_port}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 16 * 1024 * 1024,
            **(overrides or {}),
        }

    def command(self) -> list[str | Path]:
        lines = (f"{name}={value}\n" for name, value in self.properties.items())
        (self.folder / "server.properties").write_text("".join(lines))
        if not (self.folder / "data" / "meta.properties").exists():
            self._format()
        return self._java("kafka.Kafka", "server.properties")

    def is_ready(self) -> bool:
        return b"Kafka Server started" in self.log.read_bytes()

    def _format(self) -> None:
        options = ("format", f"--cluster-id={self.cluster_id}", "--config=server.properties")
        command = self._java("kafka.tools.StorageTool", *options)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise ServerError(f"Kafka could not prepare {self.folder}: {(done.stderr or done.stdout)[:600]}")

    def _java(self, *arguments: str) -> list[str | Path]:
        return [programs.java(), *_JAVA_OPTIONS, "-cp", programs.kafka_jars() / "*", *arguments]
