"""Commands for consumers: tail, lookup and schema."""

import json
from contextlib import closing
from itertools import islice
from typing import Annotated, Literal

import typer

from feedlabel.cli.options import Json, Servers, Shadow
from feedlabel.cli.output import ResultWriter
from feedlabel.cli.signals import stop_when_stdout_closes


def tail(
    *,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest result.")] = False,
    count: Annotated[int | None, typer.Option(min=0, help="Stop after this many results.")] = None,
    as_json: Json = False,
    shadow: Shadow = None,
    servers: Servers,
) -> None:
    """Follow results on Kafka as they are committed.

    Example: feedlabel tail --from-start --count 10
    """
    from feedlabel.client import Client

    writer = ResultWriter(as_json)
    stop_when_stdout_closes()
    with (
        Client(servers.settings(shadow=shadow)) as client,
        closing(client.results(from_start=from_start)) as results,
    ):
        for result in islice(results, count):
            writer.write(result)


def lookup(
    ids: Annotated[list[str], typer.Argument(help="Items' ids.")], *, as_json: Json = False, servers: Servers
) -> None:
    """Show the latest result for each id, from Redis.

    Example: feedlabel lookup 42 43
    """
    from feedlabel.client import Client

    writer = ResultWriter(as_json)
    with Client(servers.settings()) as client:
        found = client.lookup_many(ids)
    for item_id in ids:
        result = found[item_id]
        writer.write(result) if result else writer.write_missing(item_id)


def schema(message: Annotated[Literal["item", "result", "dead-letter"], typer.Argument()]) -> None:
    """Print a message's JSON Schema, for producers and consumers in other languages.

    Example: feedlabel schema result
    """
    from feedlabel.schemas import DeadLetter, Item, Result

    if message == "item":
        document = Item.model_json_schema()
    else:
        document = (Result if message == "result" else DeadLetter).model_json_schema(mode="serialization")
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **document}, indent=2))
