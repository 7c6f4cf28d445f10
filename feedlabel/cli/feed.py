"""Commands that read a feed: run, classify and produce."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from feedlabel.cli.options import Config, Input, Json, KindFlag, Models, Servers
from feedlabel.cli.output import BadRows, ResultWriter
from feedlabel.errors import InputError, needs_extra
from feedlabel.terminal import note, progress, step

if TYPE_CHECKING:
    from feedlabel.producer import BadRow, Row
    from feedlabel.schemas import Result

SAMPLE = Path(__file__).parents[1] / "sample.jsonl"
_FILES_HELP = "JSON Lines or CSV files, or - for standard input."


def run(
    files: Annotated[list[str] | None, typer.Argument(help=f"{_FILES_HELP} Default: a sample.")] = None,
    *,
    kind: KindFlag = None,
    as_json: Json = False,
    reading: Input,
    models: Models,
    servers: Servers,
) -> None:
    """Label files through the whole pipeline: producer, Kafka, worker and Redis.

    Starts servers of its own unless FEEDLABEL_KAFKA is set. Example: feedlabel run posts.csv
    """
    from feedlabel.producer import read
    from feedlabel.topics import create_topics

    settings = servers.settings(models)
    rows = _started(read(files or [SAMPLE], reading.options()))
    if not files:
        note("Labelling the bundled sample. Its posts and articles are invented.")
    with ExitStack() as running:
        if "kafka" in settings.model_fields_set:
            create_topics(settings)
        else:
            with needs_extra("all"):
                from feedlabel.local import Stack

            settings = running.enter_context(Stack(settings)).settings
        with step("Loading the models"):
            from feedlabel.pipeline import label_rows
            from feedlabel.worker import Worker

            worker = running.enter_context(Worker(settings))
        _show(running.enter_context(closing(label_rows(rows, worker, kind))), as_json)


def classify(
    files: Annotated[list[str], typer.Argument(help=_FILES_HELP)],
    *,
    model: Annotated[str | None, typer.Option(help="One bundle for every item, of either kind.")] = None,
    kind: KindFlag = None,
    as_json: Json = False,
    reading: Input,
    models: Models,
    config: Config,
) -> None:
    """Give the labels that the worker would, in input order, with no servers.

    Example: feedlabel classify posts.csv --model my-bundle
    """
    from feedlabel.producer import read

    settings = config.settings(
        models, tweet_model=models.tweet_model or model, article_model=models.article_model or model
    )
    rows = _started(read(files, reading.options()))
    with step("Loading the models"):
        from feedlabel.offline import classify_rows

        outcomes = classify_rows(rows, settings, kind)
    _show(outcomes, as_json)


def produce(
    sources: Annotated[list[str], typer.Argument(help=_FILES_HELP)],
    *,
    kind: KindFlag = None,
    reading: Input,
    servers: Servers,
) -> None:
    """Put items on the topics, and return once Kafka has acknowledged them all.

    Example: feedlabel produce posts.jsonl articles.csv
    """
    from feedlabel.producer import BadRow, Producer, read

    settings, rows, bad = servers.settings(), _started(read(sources, reading.options())), BadRows()
    with Producer(settings) as producer, progress("Producing") as advance:
        for row in bad.good(rows):
            try:
                producer.send(row.item, kind)
            except InputError as error:
                bad.report(BadRow(row.place, str(error)))
            advance(1)
    note(f"Kafka acknowledged {producer.acknowledged:,} records.")
    bad.exit_if_any()


def _started(rows: "Iterator[Row | BadRow]") -> "Iterator[Row | BadRow]":
    """Read the first row now, so that an unreadable file is refused before anything slow starts."""
    return chain(list(islice(rows, 1)), rows)


def _show(outcomes: "Iterable[tuple[Row, Result] | BadRow]", as_json: bool) -> None:
    writer, bad = ResultWriter(as_json), BadRows()
    with progress("Labelling", hidden=sys.stdout.isatty()) as advance:
        for outcome in outcomes:
            writer.write(outcome[1], outcome[0].item) if isinstance(outcome, tuple) else bad.report(outcome)
            advance(1)
    writer.summarise()
    bad.exit_if_any()
