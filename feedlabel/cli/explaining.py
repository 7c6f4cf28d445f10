"""`feedlabel explain`, and how it shows its answer on a terminal and in a page."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from feedlabel.cli.options import Config, Input, Json, KindFlag, Models, OneModel
from feedlabel.cli.output import BadRows, check_output, wants_json, write_json_line
from feedlabel.errors import InputError
from feedlabel.terminal import note, printable, spinner, step

if TYPE_CHECKING:
    from feedlabel.model.explanation import Explanation

_FAINT = 0.15  # of the strongest weight in a text; a piece under it is left plain
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>feedlabel explanations</title>
<body style="font: 16px/1.6 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem">
<p>Orange moved a text toward its label, and blue away. The model judges style, and checks no facts.</p>
{}
</html>
"""


def explain(
    files: Annotated[
        list[str] | None, typer.Argument(help="Files of items, or - for standard input.")
    ] = None,
    *,
    text: Annotated[str | None, typer.Option(help="Explain this text instead of files.")] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="Only the item with this id. Repeat it.")
    ] = None,
    model: OneModel = None,
    kind: KindFlag = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page instead.")] = None,
    as_json: Json = False,
    reading: Input,
    models: Models,
    config: Config,
) -> None:
    """Show the sentences that moved each label.

    Example: feedlabel explain articles.jsonl --id 42 --html why.html
    """
    from feedlabel.producer import read
    from feedlabel.schemas import Item

    if bool(files) == (text is not None):
        raise typer.BadParameter("give files or --text, and not both")
    check_output(html, files or [], "--html")
    settings, bad = config.settings(models.with_default(model)), BadRows()
    rows = bad.good(read(files, reading.options())) if files else ()
    given = ((row.item, row.kind) for row in rows if not ids or row.item.id in ids)
    with step("Loading the models"):
        from feedlabel.model import classifiers_for, explanation

    classifier_of, sections, found = classifiers_for(settings), [], set()
    for item, own_kind in given if text is None else [(Item(id="your text", text=text), None)]:
        each = kind or own_kind or item.kind
        with spinner("Explaining"):
            answer = explanation.explain(classifier_of(each), item, each)
        found.add(item.id)
        if html:
            sections.append(_as_html(answer))
        elif wants_json(as_json):
            write_json_line(answer.model_dump_json())
        else:
            Console().print(_as_text(answer))
    if html and sections:
        html.write_text(_PAGE.format("\n".join(sections)), encoding="utf-8")
        note(f"Wrote {html}.")
    elif found and not wants_json(as_json):
        note("Yellow moved a text toward its label, and blue away.")
    if missing := [each for each in ids or [] if each not in found]:
        raise InputError(f"No item has the id {', '.join(missing)}.")
    bad.exit_if_any()


def _heading(answer: "Explanation") -> str:
    result = answer.result
    if not result.scores:
        return f"{result.id}: {result.status} ({result.reason})"
    top = max(result.scores, key=result.scores.__getitem__)
    heading = f"{result.id}: {result.label or f'uncertain, nearest to {top}'} {result.scores[top]:.2f}"
    return heading if top == answer.label else f"{heading}. Shown: why the full model says {answer.label}"


def _strengths(answer: "Explanation") -> list[float]:
    """Each piece's weight as a share of the strongest, or zero if it is faint."""
    strongest = max([1e-9, *(abs(piece.weight) for piece in answer.pieces)])
    return [piece.weight / strongest * (abs(piece.weight) >= _FAINT * strongest) for piece in answer.pieces]


def _as_text(answer: "Explanation") -> Text:
    lines = {"title": Text(style="underline"), "body": Text()}
    for piece, strength in zip(answer.pieces, _strengths(answer), strict=True):
        strong, faint = ("black on yellow", "yellow") if strength > 0 else ("white on blue", "blue")
        style = strong if abs(strength) >= 0.5 else faint if strength else None
        lines[piece.part].append(printable(piece.text), style).append(" ")
    return Text("\n").join([Text(printable(_heading(answer)), "bold"), *filter(None, lines.values()), Text()])


def _as_html(answer: "Explanation") -> str:
    parts: dict[str, list[str]] = {"title": [], "body": []}
    for piece, strength in zip(answer.pieces, _strengths(answer), strict=True):
        colour = f"rgb({'249 115 22' if strength > 0 else '37 99 235'} / {0.55 * abs(strength):.2f})"
        words = escape(printable(piece.text))
        parts[piece.part].append(
            f'<span style="background: {colour}" title="{piece.weight:+}">{words}</span>'
        )
    title, body = (" ".join(parts[part]) for part in ("title", "body"))
    return f"<h3>{escape(printable(_heading(answer)))}</h3>\n<p><b>{title}</b></p>\n<p>{body}</p>"
