"""`feedlabel train` and its commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from feedlabel.cli.options import Config, Hardware, Json, LabelledInput
from feedlabel.cli.output import write_json_line
from feedlabel.terminal import note, printable

if TYPE_CHECKING:
    from feedlabel.training.metrics import Scores


def fit(
    data: Annotated[list[str], typer.Argument(help="Labelled JSON Lines or CSV files.")],
    *,
    out: Annotated[Path, typer.Option(help="The bundle's folder. A bundle that is there is replaced.")],
    recipe: Annotated[str, typer.Option(help="A built-in recipe, or a TOML file.")] = "default",
    base: Annotated[str | None, typer.Option(help="The base model: a Hugging Face name or a folder.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data; default: the recipe's.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the recipe's.")] = None,
    held_out: Annotated[float, typer.Option(min=0, max=0.5, help="The share kept back for scores.")] = 0.1,
    as_json: Json = False,
    reading: LabelledInput,
    hardware: Hardware,
    config: Config,
) -> None:
    """Fine-tune a model on your own labels, and write a bundle that the worker serves.

    Example: feedlabel train fit labelled.csv --out my-bundle
    """
    from feedlabel.producer import read

    settings = config.settings(hardware)
    read(data)  # refuses a missing file before torch loads

    from feedlabel import training
    from feedlabel.model import Recipe
    from feedlabel.model.device import Device

    chosen = Recipe.load(recipe).replace(base=base, epochs=epochs, seed=seed)
    device = Device.choose(settings.device, settings.precision)
    card = training.fit(
        training.read_examples(data, reading.options()), out, chosen, held_out=held_out, device=device
    )
    if as_json or not sys.stdout.isatty():
        write_json_line(card.model_dump_json())
    elif card.held_out:
        _print_scores(card.held_out)
    note(f"Wrote {card.model} to {out}.")


def _print_scores(scores: "Scores") -> None:
    from rich.table import Table

    table = Table("label", "precision", "recall", "F1", "items", box=None)
    for label, row in scores.labels.items():
        figures = (f"{figure:.3f}" for figure in (row.precision, row.recall, row.f1))
        table.add_row(Text(printable(label)), *figures, str(row.support))
    Console().print(table)
    print(
        f"On {scores.items:,} held-out items: accuracy {scores.accuracy:.3f}, "
        f"weighted F1 {scores.weighted_f1:.3f}, macro F1 {scores.macro_f1:.3f}"
    )
