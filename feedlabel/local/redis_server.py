"""One Redis server."""

from collections.abc import Sequence
from pathlib import Path

from feedlabel.local import programs
from feedlabel.local.server import HOST, Server


class RedisServer(Server):
    name = "Redis"

    def __init__(self, folder: Path, port: int, options: Sequence[str] = ()) -> None:
        super().__init__(folder, port)
        self.options = options

    def command(self) -> list[str | Path]:
        return [
            programs.redis_server(),
            *("--bind", HOST, "--port", str(self.port), "--dir", "."),
            *("--maxmemory", "2gb", "--maxmemory-policy", "volatile-lru"),
            *self.options,
        ]

    def is_ready(self) -> bool:
        return b"Ready to accept connections" in self.log.read_bytes()
