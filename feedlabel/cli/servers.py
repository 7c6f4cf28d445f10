"""Commands that run or prepare servers: stack, topics create and worker."""

import atexit
import gc
import logging
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from feedlabel.cli.options import Config, Models, Servers, Shadow
from feedlabel.cli.output import reporting_errors
from feedlabel.cli.signals import on_stop_signal
from feedlabel.errors import needs_extra
from feedlabel.terminal import note, stderr, step

if TYPE_CHECKING:
    from feedlabel.settings import Settings

log = logging.getLogger("feedlabel")


def stack(
    *,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Where data is kept. Default: your user data folder.")
    ] = None,
    kafka_port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 9092,
    redis_port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 6379,
    prefix: Annotated[str | None, typer.Option(help="Of the topics; default feedlabel.")] = None,
    config: Config,
) -> None:
    """Run Kafka and Redis on loopback until stopped, with the topics created.

    Example: feedlabel stack --dir data --redis-port 6380
    """
    from feedlabel.local import Stack, default_folder

    folder = folder or default_folder()
    stopping = threading.Event()
    with Stack(config.settings(prefix=prefix), folder, kafka_port, redis_port) as running:
        on_stop_signal(stopping.set)
        print(f"FEEDLABEL_KAFKA={running.settings.kafka}")
        print(f"FEEDLABEL_REDIS={running.settings.redis.get_secret_value()}", flush=True)
        note(f"Ready, with data in {folder}. Ctrl-C stops both servers.")
        while not stopping.wait(0.5):
            running.check()
        note("Stopping Kafka and Redis...")


def create(
    *,
    partitions: Annotated[int, typer.Option(min=1, help="The most workers that can share a topic.")] = 6,
    replicas: Annotated[int | None, typer.Option(min=1, help="Default: 3, or every broker if fewer.")] = None,
    retention_days: Annotated[int, typer.Option(min=1, help="How long Kafka keeps records.")] = 7,
    shadow: Shadow = None,
    servers: Servers,
) -> None:
    """Create the four topics. Those that exist are left as they are.

    Example: feedlabel topics create --kafka broker:9092 --partitions 24
    """
    from feedlabel.schemas import KINDS
    from feedlabel.topics import create_topics, partition_counts

    settings = servers.settings(shadow=shadow)
    created = create_topics(settings, partitions, replicas, retention_days)
    borrowed = [settings.names.input_topic(kind) for kind in KINDS] if settings.shadow else []
    for topic, count in sorted(partition_counts(settings).items()):
        if topic in created or topic in borrowed or count == partitions:
            note(f"{topic}: {'created' if topic in created else 'already exists'}")
        else:
            note(f"{topic}: already exists, and its partitions stay at {count}, not {partitions}", "yellow")


def worker(
    *,
    shadow: Shadow = None,
    raw_topic: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Also label the platform payloads on this topic.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For metrics and probes; default 127.0.0.1:9464.")
    ] = None,
    processes: Annotated[
        int, typer.Option(min=1, max=256, help="Run so many workers, as one GPU needs several.")
    ] = 1,
    models: Models,
    servers: Servers,
) -> None:
    """Label tweets and articles until stopped. Start more workers to label faster.

    Ctrl-C or SIGTERM finishes the batch first. Example: feedlabel worker --tweet-model my-bundle
    """
    settings = servers.settings(models, shadow=shadow, listen=listen, raw_topic=raw_topic)
    if processes == 1:
        _serve(settings, watched=stderr.is_terminal)
    else:
        from feedlabel.cli.fleet import run_fleet

        run_fleet(_serve_in_fleet, settings, processes)


def _serve_in_fleet(settings: "Settings") -> None:
    with reporting_errors():
        _serve(settings, watched=False)


def _serve(settings: "Settings", watched: bool) -> None:
    with needs_extra("model"):
        from rich.live import Live

        from feedlabel.cli.watch import LiveTable, log_as_json

    log.setLevel(logging.INFO)
    # A model's thread wants the GIL between each two operations, and by default would wait 5 ms for it.
    sys.setswitchinterval(0.0002)
    if not watched:
        log_as_json()
        log.info("Loading the models...")
    with step("Loading the models") if watched else nullcontext():
        from feedlabel.worker import Worker
        from feedlabel.worker.endpoints import listening

        running = Worker(settings)
    gc.collect()
    gc.freeze()  # what is left lasts as long as the process, so no later collection need pause for it
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaked
    on_stop_signal(running.stop)
    view = Live(LiveTable(running.metrics.registry), console=stderr, refresh_per_second=1)
    with (
        listening(settings, running.metrics.registry, {"/ready": running.is_ready, "/live": running.is_live}),
        view if watched else nullcontext(),
    ):
        running.run()
    log.info("Stopped.")
