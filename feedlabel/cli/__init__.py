"""The `feedlabel` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from feedlabel.cli import explaining, feed, operate, recipes, results, servers, train
from feedlabel.cli.options import with_option_groups
from feedlabel.cli.output import reporting_errors
from feedlabel.cli.signals import leaving_quickly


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
    explaining.explain,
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
        train.check,
        train.accelerate,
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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a post may hold what the terminal's encoding cannot
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    # torch and transformers hold a million objects. By default they are all walked again and again: while
    # they are imported, and every few thousand records.
    gc.set_threshold(100_000, 10, 10)
    with leaving_quickly(), reporting_errors():
        app(prog_name="feedlabel")
