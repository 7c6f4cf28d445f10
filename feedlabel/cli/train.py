"""The `train` commands that read labels."""

import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from feedlabel.cli.options import Config, Hardware, Json, LabelledInput, Overrides, RecipeName
from feedlabel.cli.output import BadRows, check_output, print_table, wants_json, write_json_line
from feedlabel.cli.spreadsheet import spreadsheet_safe
from feedlabel.errors import InputError
from feedlabel.terminal import note, printable, spinner

if TYPE_CHECKING:
    from feedlabel.producer.examples import Example
    from feedlabel.training.calibrating import Trust
    from feedlabel.training.metrics import Metric, Scores

Data = Annotated[list[str], typer.Argument(help="Labelled files.")]
External = Annotated[
    list[str] | None, typer.Option(help="Text for a recipe that pre-trains on an external corpus.")
]
Related = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Other labelled files to learn from first. Repeat it."),
]
Only = Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Use only this label. Repeat it.")]
First = Annotated[int | None, typer.Option(min=1, help="Run only this many of the folds.")]
MostPerLabel = Annotated[int | None, typer.Option(min=1, help="Use a random so many of each label.")]


def fit(
    data: Data,
    *,
    out: Annotated[Path, typer.Option(help="The bundle's folder. A bundle that is there is replaced.")],
    recipe: RecipeName = "default",
    held_out: Annotated[float, typer.Option(min=0, max=0.5, help="The share kept back for scores.")] = 0.1,
    only: Only = None,
    most_per_label: MostPerLabel = None,
    external: External = None,
    related: Related = None,
    as_json: Json = False,
    reading: LabelledInput,
    overrides: Overrides,
) -> None:
    """Fine-tune a model on your own labels, and write a bundle that the worker serves.

    Example: feedlabel train fit labelled.csv --out my-bundle
    """
    with spinner("Fitting"):
        examples, others = _examples(data, reading, only, most_per_label), _related(related, reading)
        from feedlabel import training

        chosen, device = overrides.recipe(recipe), overrides.chosen_device()
        card = training.fit(
            examples, out, chosen, held_out=held_out, device=device, external=external or (), related=others
        )
    if wants_json(as_json):
        write_json_line(card.model_dump_json())
    elif card.held_out:
        _print_scores({"held out": card.held_out}, card.trust)
    note(f"Wrote {card.model} to {out}.")


def cv(
    data: Data,
    *,
    out: Annotated[Path, typer.Option(help="The report's folder. Run the command again to resume.")],
    recipe: RecipeName = "default",
    folds: Annotated[int, typer.Option(min=2)] = 5,
    first: First = None,
    protocol: Annotated[
        Literal["default", "paper"],
        typer.Option(help="paper splits near-duplicates, and lets pre-training read held-out text."),
    ] = "default",
    only: Only = None,
    most_per_label: MostPerLabel = None,
    external: External = None,
    related: Related = None,
    as_json: Json = False,
    reading: LabelledInput,
    overrides: Overrides,
) -> None:
    """Cross-validate a recipe, beside a TF-IDF baseline.

    Example: feedlabel train cv labelled.csv --recipe multi-cls --folds 10 --out runs/multi
    """
    with spinner("Cross-validating"):
        examples, others = _examples(data, reading, only, most_per_label), _related(related, reading)
        from feedlabel.training import Plan, cross_validate

        plan, device = Plan(folds=folds, first=first, protocol=protocol), overrides.chosen_device()
        chosen = overrides.recipe(recipe)
        report = cross_validate(
            examples, out, chosen, plan, device=device, external=external or (), related=others
        )
    if wants_json(as_json):
        write_json_line(
            report.model_dump_json(include={"scores", "baseline", "trust", "fold_means", "warnings"})
        )
    else:
        _print_scores({"this recipe": report.scores, "TF-IDF": report.baseline}, report.trust)
    note(f"Open {out / 'report.html'} for the report.")


def grid(
    data: Data,
    *,
    grid: Annotated[str, typer.Option(help="A built-in grid, or a TOML file.")],
    out: Annotated[Path, typer.Option(help="The runs' folder. Run the command again to resume.")],
    pick: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this row or column. Repeat it.")
    ] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="In place of the grid's own.")] = None,
    first: First = None,
    only: Only = None,
    most_per_label: MostPerLabel = None,
    external: External = None,
    as_json: Json = False,
    reading: LabelledInput,
    overrides: Overrides,
) -> None:
    """Cross-validate each recipe of a matrix, and print one table.

    Example: feedlabel train grid articles.jsonl --grid hartl --out runs/hartl
    """
    with spinner("Running the grid"):
        examples = _examples(data, reading, only, most_per_label)
        from feedlabel.training.grid import Grid, as_table, run_grid

        chosen, device = Grid.load(grid).narrowed(pick or [], folds, first), overrides.chosen_device()
        cells = run_grid(
            chosen, examples, out, last=overrides.changes(), device=device, external=external or ()
        )
    if wants_json(as_json):
        for cell in cells:
            write_json_line(cell.model_dump_json())
    else:
        print_table(as_table(chosen, cells))
    note(f"Scores are {chosen.metric}, as the mean over folds. Each cell's report is under {out}.")


def evaluate(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a starter.")],
    data: Data,
    *,
    predictions: Annotated[Path | None, typer.Option(help="Also write a CheckThat!-style CSV file.")] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="The files have no labels: only write --predictions.")
    ] = False,
    only: Only = None,
    as_json: Json = False,
    reading: LabelledInput,
    hardware: Hardware,
    config: Config,
) -> None:
    """Score a bundle on labelled files.

    Example: feedlabel train evaluate my-bundle test.csv --predictions run.csv
    """
    if unlabelled and (only or not predictions):
        raise InputError("--unlabelled needs --predictions, and has no labels for --only to choose by.")
    with spinner("Evaluating"):
        settings = config.settings(hardware)
        examples = _with_any_labels(data, reading) if unlabelled else _examples(data, reading, only, None)
        check_output(predictions, data, "--predictions")
        from feedlabel.model import Classifier
        from feedlabel.training import evaluation

        classifier = Classifier.load(bundle, settings.device, settings.precision)
        judged = None if unlabelled else evaluation.evaluate(classifier, examples)
        predicted = judged.predicted if judged else evaluation.predict(classifier, [e.item for e in examples])
    if judged and wants_json(as_json):
        trust = judged.trust and judged.trust.model_dump()
        write_json_line(json.dumps(judged.scores.model_dump() | {"trust": trust}))
    elif judged:
        _print_scores({bundle: judged.scores}, judged.trust)
    if predictions:
        rows = [
            ("public_id", "predicted_rating"),
            *zip((e.item.id for e in examples), predicted, strict=True),
        ]
        with predictions.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(spreadsheet_safe, row) for row in rows)
        note(f"Wrote {len(predicted):,} predictions to {predictions}.")


def check(
    data: Data,
    *,
    recipe: RecipeName = "default",
    only: Only = None,
    reading: LabelledInput,
    overrides: Overrides,
) -> None:
    """Look for what nearly gives the label away: source, length, a token, duplicates. fit and cv do it too.

    Example: feedlabel train check labelled.csv
    """
    with spinner("Checking"):
        examples = _examples(data, reading, only, None)
        from feedlabel.training.dataset import Dataset
        from feedlabel.training.shortcuts import LEAST_EXAMPLES, find_shortcuts

        prepared = Dataset.prepare(examples, overrides.recipe(recipe))
        if len(prepared) < LEAST_EXAMPLES:
            raise InputError(f"The check needs {LEAST_EXAMPLES} examples, and there are {len(prepared)}.")
        shortcuts = find_shortcuts(prepared)
    for shortcut in shortcuts or ["No shortcut was found."]:
        print(printable(shortcut))


def accelerate(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a starter.")],
    data: Annotated[list[str], typer.Argument(help="Text like the feed's, with or without labels.")],
    *,
    out: Annotated[Path, typer.Option(help="The faster bundle's folder.")],
    budget: Annotated[
        float, typer.Option(min=0.01, max=20, help="The points of accuracy that it may cost.")
    ] = 0.3,
    as_json: Json = False,
    reading: LabelledInput,
    hardware: Hardware,
    config: Config,
) -> None:
    """Put cheap stages in front of a model, so that only unsure items get all of its work.

    Example: feedlabel train accelerate my-bundle labelled.csv --out my-fast-bundle
    """
    with spinner("Accelerating"):
        settings, examples = config.settings(hardware), _with_any_labels(data, reading)
        from feedlabel import training
        from feedlabel.model.device import Device

        device = Device.choose(settings.device, settings.precision)
        report = training.accelerate(bundle, examples, out, budget=budget, device=device)
    if wants_json(as_json):
        write_json_line(report.model_dump_json())
    else:
        table = [
            (
                f"{each.budget:g}{' (chosen)' if each is report.chosen else ''}",
                ", ".join(stage.name for stage in each.stages) or "none",
                f"{each.settled:.1%}",
                f"{each.agreement:.1%}",
                f"{each.points_lost:.2f}",
                f"{each.speed_up:g}",
            )
            for each in sorted([report.chosen, *report.others], key=lambda each: each.budget)
        ]
        heading = ("budget", "stages", "settled early", "agreement", "points lost", "model speed-up")
        print_table([heading, *table])
    measure = "accuracy" if report.labelled else "agreement, as there are no labels,"
    note(f"Points are of {measure} on {report.tuned_on:,} texts that no stage was trained on.")
    note(f"Wrote {report.model} to {out}.")


def _examples(
    data: list[str], reading: LabelledInput, only: list[str] | None, most: int | None
) -> "list[Example]":
    from feedlabel.producer.examples import read_examples, select

    return select(read_examples(data, reading.options()), only or [], most)


def _with_any_labels(data: list[str], reading: LabelledInput) -> "list[Example]":
    from feedlabel.producer import read
    from feedlabel.producer.examples import Example

    bad = BadRows()
    examples = [Example(row.item, row.label or "") for row in bad.good(read(data, reading.options()))]
    bad.exit_if_any()
    return examples


def _related(files: list[str] | None, reading: LabelledInput) -> "list[Example]":
    """Other sets have their own columns, so of the reading options only the groups' applies."""
    return _examples(files, LabelledInput(group_column=reading.group_column), None, None) if files else []


def _print_scores(named: "dict[str, Scores]", trust: "Trust | None") -> None:
    """Each label's scores for the first, then the totals for all."""
    first = next(iter(named.values()))
    rare = trust.precision_if_rare if trust else {}
    by_label = [
        (label, *map(_figure, (row.precision, row.recall, row.f1, rare.get(label))), str(row.support))
        for label, row in first.labels.items()
    ]
    print_table([("label", "precision", "recall", "F1", "precision at 1%", "items"), *by_label])
    print()
    shown: tuple[Metric, ...] = ("accuracy", "weighted_f1", "macro_f1")
    totals = [
        (name, *("{:.3f} ({:.2f}-{:.2f})".format(getattr(each, m), *each.intervals[m]) for m in shown))
        for name, each in named.items()
    ]
    print_table([("(95% interval)", "accuracy", "weighted F1", "macro F1"), *totals])
    if trust:
        print(
            f"\nSure of {trust.labelled:.1%}, with accuracy {_figure(trust.labelled_accuracy)} on those. "
            f"Calibration error {trust.calibration_error:.3f}."
        )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
