"""`feedlabel train grid`: a cross-validation run for each cell of a table of recipes."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from feedlabel.errors import InputError, ModelError, describe
from feedlabel.files import write_atomically
from feedlabel.model.device import Device
from feedlabel.model.recipe import Pretraining, Recipe, Section, read_toml
from feedlabel.producer.examples import Example
from feedlabel.terminal import note
from feedlabel.training.cross_validation import Plan, cross_validate
from feedlabel.training.dataset import fingerprint
from feedlabel.training.metrics import Metric
from feedlabel.training.pretraining import check_external

BUILT_IN = Path(__file__).parent / "grids"

Changes = dict[str, Any]  # to a recipe


class Grid(Section):
    """A row for each combination of the `rows` axes, and a cell for each of its `columns`."""

    recipe: str = "default"
    options: Changes = Field({})
    plan: Plan = Plan()
    metric: Metric = "weighted_f1"
    rows: dict[str, dict[str, Changes]] = Field(min_length=1)
    columns: dict[str, Changes] = Field({"score": {}}, min_length=1)
    mean_of: list[str] = Field([])

    @classmethod
    def load(cls, name: str | Path) -> Self:
        try:
            grid = cls.model_validate(read_toml(name, BUILT_IN, "grid"))
        except ValidationError as error:
            raise ModelError(f"Grid {name}: {describe(error)}") from None
        if unknown := set(grid.mean_of) - set(grid.columns):
            raise ModelError(f"Grid {name}: mean_of names {', '.join(unknown)}, which is not a column.")
        return grid

    def narrowed(self, names: Sequence[str], folds: int | None = None, first: int | None = None) -> Self:
        """An axis that has none of the `names` stays whole."""
        known = [name for axis in (*self.rows.values(), self.columns) for name in axis]
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"The grid has no row or column '{unknown[0]}'. It has: {'; '.join(known)}.")

        def picked(axis: dict[str, Changes]) -> dict[str, Changes]:
            return {name: changes for name, changes in axis.items() if name in names} or axis

        changes = {
            "plan": self.plan.model_copy(
                update={"folds": folds or self.plan.folds, "first": first or self.plan.first}
            ),
            "rows": {title: picked(axis) for title, axis in self.rows.items()},
            "columns": picked(self.columns),
            "mean_of": self.mean_of if set(self.mean_of) <= set(picked(self.columns)) else [],
        }
        return self.model_copy(update=changes)

    def cells(self, last: Changes | None = None) -> dict[tuple[tuple[str, ...], str], Recipe]:
        """Each cell's recipe, by row and column. `last` is applied after the grid's own changes."""
        recipes, start = {}, Recipe.load(self.recipe).merge(self.options)
        for row in itertools.product(*(axis.items() for axis in self.rows.values())):
            for column, own in self.columns.items():
                recipe = start
                for changes in (*(changes for _, changes in row), own, last or {}):
                    recipe = recipe.merge(changes)
                if recipe.pretraining.corpus == "none":  # so that such cells share one run
                    recipe = recipe.model_copy(update={"pretraining": Pretraining()})
                recipes[tuple(name for name, _ in row), column] = recipe
        return recipes


class Cell(BaseModel):
    row: tuple[str, ...]
    column: str
    folder: str
    score: float  # the mean over folds, as the papers report it
    baseline: float
    ms_per_item: float


def run_grid(
    grid: Grid,
    examples: Sequence[Example],
    out: Path,
    *,
    last: Changes | None = None,
    device: Device | None = None,
    external: Sequence[str | Path] = (),
) -> list[Cell]:
    """Write grid.json, and a folder for each distinct recipe. The same call again resumes."""
    recipes, cells = grid.cells(last), []
    check_external(recipes.values(), external)
    own = grid.cells()
    for one, other in itertools.combinations(recipes, 2):
        if recipes[one] == recipes[other] and own[one] != own[other]:
            names = " and ".join(f"'{', '.join(row)}, {column}'" for row, column in (one, other))
            raise InputError(f"Your settings make the cells {names} the same. Choose cells with --pick.")
    for number, ((row, column), recipe) in enumerate(recipes.items(), start=1):
        note(f"Cell {number} of {len(recipes)}: {', '.join(row)}, {column}", style="bold")
        folder = fingerprint(recipe.model_dump(exclude_defaults=True))
        options: dict[str, Any] = {
            "device": device,
            "external": external if recipe.pretraining.corpus == "external" else (),
            "pretrained_folder": out / "pretrained",
        }
        report = cross_validate(examples, out / folder, recipe, grid.plan, **options)
        cells.append(
            Cell(
                row=row,
                column=column,
                folder=folder,
                score=report.fold_means[grid.metric],
                baseline=round(mean(getattr(fold.baseline, grid.metric) for fold in report.folds), 4),
                ms_per_item=round(mean(fold.ms_per_item for fold in report.folds), 1),
            )
        )
    write_atomically(
        out / "grid.json", "[\n" + ",\n".join(cell.model_dump_json() for cell in cells) + "\n]\n"
    )
    return cells


def as_table(grid: Grid, cells: Sequence[Cell]) -> list[list[str]]:
    """A heading and rows, in the shape of Low et al.'s Table 6, with the baseline and cost beside them."""
    rows: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        rows.setdefault(cell.row, []).append(cell)
    for cell in cells if len(grid.rows) > 1 else []:
        rows.setdefault(("(mean)", *cell.row[1:]), []).append(cell)
    spans = [[column] for column in grid.columns] + ([grid.mean_of] if grid.mean_of else [])
    table = [[*grid.rows, *grid.columns, *(["mean"] if grid.mean_of else []), "TF-IDF", "ms per item"]]
    for names, own in rows.items():
        scores = [mean(cell.score for cell in own if cell.column in span) for span in spans]
        figures = [f"{figure:.4f}" for figure in (*scores, mean(cell.baseline for cell in own))]
        table.append([*names, *figures, f"{mean(cell.ms_per_item for cell in own):.1f}"])
    return table
