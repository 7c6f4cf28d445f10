"""Commands that apply a recipe to unlabelled text: inspect, train summarize and train pretrain."""

import json
from pathlib import Path
from typing import Annotated

import typer

from feedlabel.cli.options import Input, LabelledInput, Overrides, RecipeName
from feedlabel.cli.output import BadRows, check_output, write_json_line
from feedlabel.errors import ModelError
from feedlabel.terminal import note, progress, spinner

Files = Annotated[list[str], typer.Argument(help="Files of items, or - for standard input.")]


def inspect(files: Files, *, recipe: RecipeName = "default", reading: Input, overrides: Overrides) -> None:
    """Show the tokens that a model reads of each item, without padding.

    Example: feedlabel inspect articles.jsonl --recipe multi-cls
    """
    from feedlabel.producer import read

    rows, bad = read(files, reading.options()), BadRows()
    with spinner("Loading the model"):
        from feedlabel.model.base import load_base
        from feedlabel.model.summarisers import load_summariser
        from feedlabel.training.disk_cache import DiskCache

        _, route = load_base(overrides.recipe(recipe))
        route.summariser = load_summariser(route.recipe.summary, overrides.chosen_device().where)
    for row in bad.good(rows):
        document = route.document(row.item)
        windows = [] if document.is_empty else route.encode([document], DiskCache())[0].windows
        tokens = [list(map(route.tokenizer.id_to_token, window.ids)) for window in windows]
        write_json_line(json.dumps({"id": row.item.id, "windows": tokens}, ensure_ascii=False))
    bad.exit_if_any()


def summarize(
    files: Files,
    *,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    recipe: RecipeName = "extractive",
    reading: LabelledInput,
    overrides: Overrides,
) -> None:
    """Write each item with its summary as its text. Summaries are cached for training.

    Example: feedlabel train summarize articles.jsonl --recipe abstractive --out summaries.jsonl
    """
    from feedlabel.producer import in_chunks, read

    rows, bad = read(files, reading.options()), BadRows()
    check_output(out, files, "--out")
    with spinner("Loading the summariser"):
        from feedlabel.model.preprocessor import summarise
        from feedlabel.model.summarisers import load_summariser
        from feedlabel.model.text import document_of
        from feedlabel.training.disk_cache import DiskCache

        chosen = overrides.recipe(recipe)
        summariser = load_summariser(chosen.summary, overrides.chosen_device().where)
    if summariser is None:
        raise ModelError(
            f"The recipe {recipe} has no summariser. Add one with --set summary.method=simsents."
        )
    with out.open("w", encoding="utf-8") as file, progress("Summarising") as advance:
        for chunk in in_chunks(bad.good(rows), 16):
            summaries = summarise(summariser, [document_of(row.item, chosen) for row in chunk], DiskCache())
            for row, summary in zip(chunk, summaries, strict=True):
                fields = row.item.model_dump(mode="json", exclude_none=True) | {"text": summary.body}
                kept = {"label": row.label, reading.group_column: row.group}
                file.write(json.dumps({name: v for name, v in kept.items() if name and v} | fields) + "\n")
            advance(len(chunk))
    note(f"Wrote {out}.")
    bad.exit_if_any()


def pretrain(
    files: Files,
    *,
    out: Annotated[Path, typer.Option(help="A folder for --base. Run the command again to resume.")],
    recipe: RecipeName = "default",
    samples: Annotated[int | None, typer.Option(help="How many to train on; default 30,000.")] = None,
    simsents: Annotated[
        bool, typer.Option("--simsents", help="Sort sentences by likeness to the title.")
    ] = False,
    evaluate: Annotated[
        Path | None, typer.Option(help="Report the loss on this file, before and after.")
    ] = None,
    reading: Input,
    overrides: Overrides,
) -> None:
    """Adapt a base model to your text with masked-LM training. Under torchrun it uses every process.

    Example: feedlabel train pretrain corpus.jsonl --out my-base --samples 30000
    """
    from feedlabel.producer import read

    read([*files, *filter(None, [evaluate])])  # refuses a missing file before torch loads
    with spinner("Adapting the base model"):
        from feedlabel.training import pretraining
        from feedlabel.training.corpus import read_items
        from feedlabel.training.team import join_team

        changes = ({"samples": samples} if samples is not None else {}) | (
            {"corpus": "simsents"} if simsents else {}
        )
        chosen, options = overrides.recipe(recipe).merge({"pretraining": changes}), reading.options()
        with join_team(overrides.chosen_device()) as team:
            evaluation = read_items([evaluate], options) if evaluate else None
            record = pretraining.pretrain(
                read_items(files, options), out, chosen, team, evaluation=evaluation
            )
    if team.leads:
        write_json_line(record.model_dump_json())
        note(f"Wrote {out}. Use it with --base {out}.")
