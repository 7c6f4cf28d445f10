"""A server as a child process that does not outlive us."""

import ctypes
import errno
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from feedlabel.errors import ServerError

HOST = "127.0.0.1"

_START_SECONDS = 120
_STOP_SECONDS = 30
_PR_SET_PDEATHSIG = 1


class Server(ABC):
    name: str

    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.log = folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self) -> list[str | Path]:
        """Prepare the folder, and return the command to run in it."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def start(self) -> None:
        """Call it from a thread that lives as long as the server should: Linux ties the two together."""
        require_free(self.port, self.name)
        self.folder.mkdir(parents=True, exist_ok=True)
        command = self.command()
        with self.log.open("wb") as log:
            # In a session of its own, Ctrl-C reaches only us, and the worker can finish before Kafka goes.
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_stop_with_parent(),
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self.is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise ServerError(f"{self.name} did not start in {_START_SECONDS} s. See {self.log}")
            time.sleep(0.05)

    def check(self) -> None:
        """Raise ServerError if the process has ended."""
        if self.process and (status := self.process.poll()) is not None:
            lines = self.log.read_text(errors="replace").splitlines()
            ending = " ".join([line for line in lines if not line.startswith("\t")][-3:])
            raise ServerError(f"{self.name} stopped with status {status}. {self.log} ends: {ending[-600:]}")

    def stop(self, keep_data: bool = True) -> None:
        if self.process is None:
            return
        try:
            if keep_data:
                self.process.terminate()
                self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.process.kill()
            self.process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def require_free(port: int, name: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = "is taken" if error.errno == errno.EADDRINUSE else "is not allowed"
        raise ServerError(
            f"Port {port} {cause}, so {name} cannot start. Choose another with --{name.lower()}-port."
        ) from None


def _stop_with_parent() -> Callable[[], object] | None:
    """On Linux, the child gets SIGTERM even if we are killed outright."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
