"""Commands for operators: doctor, compare, dead list and dead replay."""

import json
from collections import Counter
from typing import Annotated

import typer

from feedlabel.cli.options import Json, Models, Servers, Shadow
from feedlabel.cli.output import print_table, wants_json, write_json_line
from feedlabel.terminal import note, spinner, step

_DISAGREEMENTS_SHOWN = 20


def doctor(*, as_json: Json = False, shadow: Shadow = None, models: Models, servers: Servers) -> None:
    """Check the broker, topics, Redis, device and models, and say how to fix each.

    Example: feedlabel doctor --kafka broker:9092
    """
    from feedlabel.doctor import examine

    settings = servers.settings(models, shadow=shadow)
    with step("Checking"):
        findings = list(examine(settings))
    if wants_json(as_json):
        for finding in findings:
            write_json_line(finding.model_dump_json())
    else:
        rows = [(each.check, "ok" if each.ok else "FAILED", each.detail) for each in findings]
        print_table([("check", "result", ""), *rows])
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


def compare(
    *,
    shadow: Annotated[str, typer.Option(metavar="NAME", help="The name that the shadow worker was given.")],
    as_json: Json = False,
    servers: Servers,
) -> None:
    """Report where a shadow worker's labels differ from the live ones.

    Example: feedlabel compare --shadow candidate
    """
    from feedlabel import shadow as shadows

    with step("Reading both topics"):
        found = shadows.compare(servers.settings(shadow=shadow))
    if wants_json(as_json):
        for each in found.disagreements:
            write_json_line(each.model_dump_json())
    elif found.pairs:
        print_table(
            [("live", "shadow", "results"), *((*pair, f"{n:,}") for pair, n in found.pairs.most_common())]
        )
        surest = sorted(
            found.disagreements, key=lambda each: -min(each.live_score or 0, each.shadow_score or 0)
        )
        rows = [
            (
                each.id,
                f"{each.live} {each.live_score or 0:.2f}",
                f"{each.shadow} {each.shadow_score or 0:.2f}",
            )
            for each in surest[:_DISAGREEMENTS_SHOWN]
        ]
        if rows:
            print("\nThe surest disagreements; --json lists them all.")
            print_table([("id", "live", "shadow"), *rows])
    total, differing = found.pairs.total(), len(found.disagreements)
    share = f" ({differing / total:.1%})" if total else ""
    note(f"{differing:,} of {total:,} results differ{share}. {found.unmatched:,} more are on one side only.")


def dead_list(*, as_json: Json = False, shadow: Shadow = None, servers: Servers) -> None:
    """Show the records that could not be labelled, and why.

    Example: feedlabel dead list --json
    """
    from feedlabel.dead_letters import list_letters

    rows, count = [("origin", "failed at", "key", "reason")], 0
    for letter in list_letters(servers.settings(shadow=shadow)):
        count += 1
        if wants_json(as_json):
            write_json_line(json.dumps({"origin": str(letter.origin), **letter.model_dump(mode="json")}))
        else:
            key = (letter.key or b"")[:40].decode(errors="replace")
            rows.append((str(letter.origin), f"{letter.failed_at:%Y-%m-%d %H:%M:%S}", key, letter.reason))
    if rows[1:]:
        print_table(rows)
    note(f"Dead letters: {count:,}.")


def dead_replay(
    origins: Annotated[
        list[str] | None, typer.Argument(help="As topic:partition:offset. Default: all.")
    ] = None,
    *,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be sent, and send nothing.")
    ] = False,
    as_json: Json = False,
    servers: Servers,
) -> None:
    """Send dead letters' records again, but not those since replayed, edited or deleted.

    Example: feedlabel dead replay feedlabel.tweets:3:1042
    """
    from feedlabel.dead_letters import replay

    settings = servers.settings().model_copy(update={"shadow": None})
    with spinner("Reading the topics"):
        rows = [
            (str(letter.origin), "would be replayed" if dry_run and verdict == "replayed" else verdict)
            for letter, verdict in replay(settings, origins or (), dry_run)
        ]
    if wants_json(as_json):
        for origin, verdict in rows:
            write_json_line(json.dumps({"origin": origin, "outcome": verdict}))
    elif rows:
        print_table([("origin", "outcome"), *rows])
    counts = Counter(verdict for _, verdict in rows)
    note(f"Dead letters: {', '.join(f'{count:,} {verdict}' for verdict, count in counts.items()) or 'none'}.")
