"""The `feedlabel` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import logging
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from feedlabel.cli import feed, operate, recipes, results, servers, train
from feedlabel.cli.options import with_option_groups
from feedlabel.errors import FeedlabelError
from feedlabel.terminal import note


def _group(help: str, *commands: Callable[..., None], prefix: str = "") -> typer.Typer:
    # Locals in a traceback would show posts and passwords.
    group = typer.Typer(help=help, no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
    group.callback()(lambda: None)  # keeps a group of one command a group
    for command in commands:
        group.command(command.__name__.removeprefix(prefix))(with_option_groups(command))
    return group


app = _group(
    "Label a live feed of tweets and articles. Start with `feedlabel run`.",
    feed.run,
    feed.classify,
    feed.produce,
    feed.delete,
    servers.worker,
    servers.stack,
    results.tail,
    results.lookup,
    results.schema,
    recipes.inspect,
    operate.doctor,
    operate.compare,
)
app.add_typer(_group("Topics on a cluster of your own.", servers.create), name="topics")
app.add_typer(
    _group(
        "Train models on your own labels.",
        train.fit,
        train.cv,
        train.grid,
        train.evaluate,
        recipes.pretrain,
        recipes.summarize,
    ),
    name="train",
)
app.add_typer(
    _group("Records that could not be labelled.", operate.dead_list, operate.dead_replay, prefix="dead_"),
    name="dead",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"feedlabel {version('feedlabel')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a post may hold what the terminal's encoding cannot
    logging.getLogger("feedlabel").addHandler(_Notes())
    # kafka-python logs every retry, and what matters of it reaches the user as an error of ours.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        app(prog_name="feedlabel")
    except (FeedlabelError, OSError) as error:
        path = getattr(error, "filename", None)
        note(f"Error: {f'Cannot use {path}: {error.args[-1]}' if path else error}", style="red")
        sys.exit(1)
