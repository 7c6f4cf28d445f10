"""Commands that take a feed in: run, classify, produce and delete."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from feedlabel.cli.options import Config, Input, Json, KindFlag, Models, OneModel, Servers
from feedlabel.cli.output import BadRows, ResultWriter, check_output
from feedlabel.cli.signals import on_stop_signal
from feedlabel.cli.spreadsheet import as_cells, input_columns, write_csv
from feedlabel.errors import ServerError, needs_extra
from feedlabel.terminal import note, progress, step

if TYPE_CHECKING:
    from feedlabel.producer import BadRow, Deletion, Entry, Row
    from feedlabel.schemas import Result

    Labelled = tuple[Row | Deletion, Result]

SAMPLE = Path(__file__).parents[1] / "sample.jsonl"
_FILES_HELP = "Files, folders, or - for standard input."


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
    from feedlabel.pipeline import label_entries
    from feedlabel.producer import read
    from feedlabel.topics import create_topics, has_workers

    settings = servers.settings(models)
    entries = _started(read(files or [SAMPLE], reading.options()))
    if not files:
        note("Labelling the bundled sample. Its posts and articles are invented.")
    with ExitStack() as running:
        if "kafka" in settings.model_fields_set:
            create_topics(settings)
        else:
            with needs_extra("all"):
                from feedlabel.local import Stack

            settings = running.enter_context(Stack(settings.model_copy(update={"raw_topic": None}))).settings
        # A worker of ours would take partitions from theirs, and label their feed with our models.
        if has_workers(settings):
            if models.tweet_model or models.article_model:
                raise ServerError(
                    "Workers are already running here, with their own models. Use another --prefix."
                )
            note("Workers are already running here, so their models give the labels.")
            check: Callable[[], None] | None = None
        else:
            with step("Loading the models"):
                from feedlabel.worker import Worker

                check = running.enter_context(Worker(settings)).check
        outcomes = running.enter_context(closing(label_entries(entries, settings, kind, check)))
        writer, bad = ResultWriter(as_json), BadRows()
        for entry, result in _tally(outcomes, writer, bad):
            writer.write(result, getattr(entry, "item", None))
    bad.exit_if_any()


def classify(
    files: Annotated[list[str], typer.Argument(help=_FILES_HELP)],
    *,
    model: OneModel = None,
    kind: KindFlag = None,
    as_json: Json = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write CSV instead; - is stdout.")] = None,
    keep_columns: Annotated[
        bool, typer.Option("--keep-columns", help="Copy the input's into the CSV.")
    ] = False,
    reading: Input,
    models: Models,
    config: Config,
) -> None:
    """Give the labels that the worker would, in input order, with no servers.

    Example: feedlabel classify posts.xlsx --csv labelled.csv --keep-columns
    """
    from feedlabel.producer import read

    if (keep_columns and not csv) or (csv and as_json):
        raise typer.BadParameter("--keep-columns needs --csv, and --json cannot go with it")
    check_output(csv, files, "--csv")
    settings, entries = config.settings(models.with_default(model)), _started(read(files, reading.options()))
    with step("Loading the models"):
        from feedlabel.offline import classify_entries

        outcomes = classify_entries(entries, settings, kind)
    writer, bad = ResultWriter(as_json or csv is not None), BadRows()
    if csv:
        target = sys.stdout.fileno() if str(csv) == "-" else csv
        with open(target, "w", encoding="utf-8", newline="", closefd=str(csv) != "-") as file:
            labelled = _tally(outcomes, writer, bad)
            write_csv(
                (as_cells(r, input_columns(entry) if keep_columns else {}) for entry, r in labelled), file
            )
    else:
        for entry, result in _tally(outcomes, writer, bad):
            writer.write(result, getattr(entry, "item", None))
    bad.exit_if_any()


def produce(
    sources: Annotated[
        list[str], typer.Argument(help=f"{_FILES_HELP} Or URLs: Jetstream, Mastodon, RSS, Atom.")
    ],
    *,
    kind: KindFlag = None,
    every: Annotated[float, typer.Option(min=1, help="Seconds between polls of an RSS or Atom feed.")] = 300,
    once: Annotated[bool, typer.Option("--once", help="Poll each RSS or Atom feed once, and exit.")] = False,
    state: Annotated[
        Path | None, typer.Option(help="The folder in which live sources' positions are kept.")
    ] = None,
    reading: Input,
    servers: Servers,
) -> None:
    """Put items on the topics, and return once Kafka has acknowledged them all.

    A URL is followed until Ctrl-C, and resumes where it stopped. Example: feedlabel produce posts.jsonl
    """
    from feedlabel.producer import BadRow, PassedOver, Producer, read

    settings, bad, passed = servers.settings(), BadRows(), 0
    urls = [
        source for source in sources if source.lower().startswith(("http://", "https://", "ws://", "wss://"))
    ]
    entries: Iterable[Entry | PassedOver] = _started(
        read([s for s in sources if s not in urls], reading.options())
    )
    with Producer(settings) as producer, progress("Producing") as advance:
        if urls:
            import platformdirs

            from feedlabel.producer.live import relay

            stopping = threading.Event()
            state = state or platformdirs.user_state_path("feedlabel") / "positions"
            on_stop_signal(stopping.set)
            entries = chain(entries, relay(urls, producer, state, stopping, None if once else every))
        for entry in entries:
            if isinstance(entry, PassedOver):
                passed += 1
            elif isinstance(entry, BadRow):
                bad.report(entry)
            else:
                producer.send_entry(entry, kind)
                advance(1)
    also = f" Passed over {passed:,} events that are not posts." if passed else ""
    noun = "record" if producer.acknowledged == 1 else "records"
    note(f"Kafka acknowledged {producer.acknowledged:,} {noun}.{also}")
    bad.exit_if_any()


def delete(
    ids: Annotated[list[str], typer.Argument(help="Items' ids.")], *, kind: KindFlag = None, servers: Servers
) -> None:
    """Retract items: a worker publishes `retracted`, and Redis forgets their scores.

    Example: feedlabel delete 42 43
    """
    from feedlabel.producer import Producer

    with Producer(servers.settings()) as producer:
        for item_id in ids:
            producer.delete(item_id, kind)
    note(f"Kafka acknowledged the deletion of {len(ids):,} {'id' if len(ids) == 1 else 'ids'}.")


def _started(entries: "Iterator[Entry]") -> "Iterator[Entry]":
    """Read the first entry now, so that an unreadable file is refused before anything slow starts."""
    return chain(list(islice(entries, 1)), entries)


def _tally(
    outcomes: "Iterable[Labelled | BadRow]", writer: ResultWriter, bad: BadRows
) -> "Iterator[Labelled]":
    """The results, with bad rows reported, progress shown, and a summary at the end."""
    with progress("Labelling", hidden=writer.table is not None) as advance:
        for outcome in outcomes:
            if isinstance(outcome, tuple):
                writer.count(outcome[1])
                yield outcome
            else:
                bad.report(outcome)
            advance(1)
    writer.summarise()
