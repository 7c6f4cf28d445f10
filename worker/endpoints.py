"""The worker's HTTP listener: /metrics, /ready and /live."""

import errno
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler

from feedlabel.errors import ServerError
from feedlabel.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def listening(
    settings: Settings, metrics: CollectorRegistry, probes: dict[str, Callable[[], bool]]
) -> Iterator[int]:
    """Serve in the background, and yield the port."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            else:
                self.send_response(404 if path not in probes else 200 if probes[path]() else 503)
                self.send_header("Content-Length", "0")
                self.end_headers()

    host, _, port = settings.listen.rpartition(":")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up is not worth a traceback."""

    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except OSError as error:
        # Workers on one host share their settings, so only a port that was asked for is insisted on.
        if error.errno != errno.EADDRINUSE or "listen" in settings.model_fields_set:
            raise ServerError(
                f"Cannot listen on {settings.listen}: {error.strerror}. Change --listen."
            ) from None
        server = Server((host, 0), Handler)
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    log.info("Metrics are at http://%s:%d/metrics", host, server.server_port)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
