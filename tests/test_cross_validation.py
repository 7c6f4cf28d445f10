import csv
import json
import random
from collections import Counter

import numpy as np
import pytest
from sklearn import metrics
from support import cli, examples, json_lines, write_examples
from test_fit import local_base

from feedlabel.errors import InputError
from feedlabel.model import Recipe
from feedlabel.schemas import Item
from feedlabel.training import Example, Plan, cross_validate, cross_validation, fit, pretraining, trainer
from feedlabel.training.grid import BUILT_IN, Grid, as_table, run_grid
from feedlabel.training.loop import Pair, oversampled
from feedlabel.training.metrics import Scores


def predictions(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text().splitlines()]


def with_twins(chosen):
    twins = [{"id": f"{each.item.id}-twin", "text": f"{each.item.text} Read more."} for each in chosen]
    return chosen + [Example(Item(**twin), each.label) for twin, each in zip(twins, chosen, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    chance = random.Random(seed)
    true, predicted = chance.choices("abc", [6, 3, 1], k=60), chance.choices("abd", k=60)
    scores = Scores.of(true, predicted, list("abcde"))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(true, predicted), abs=1e-4)
    for average in ("weighted", "macro", "micro"):
        figure, (low, high) = getattr(scores, f"{average}_f1"), scores.intervals[f"{average}_f1"]
        assert figure == pytest.approx(metrics.f1_score(true, predicted, average=average), abs=1e-4)
        assert low < figure < high


def test_a_run_scores_each_example_once_and_its_page_shows_text_as_text(tmp_path, tiny_recipe):
    hostile = Example(
        Item(id="odd", text="rain snow <script>alert(1)</script> storm"), "<rare>", None, "in/a.csv line 9"
    )
    report = cross_validate([*examples(90), hostile], tmp_path, tiny_recipe, Plan(folds=3))
    rows = predictions(tmp_path)
    assert len(rows) == len({row["id"] for row in rows}) == 91
    assert report.scores.accuracy == pytest.approx(
        np.mean([r["label"] == r["predicted"] for r in rows]), abs=1e-4
    )
    assert min(report.scores.accuracy, report.baseline.accuracy) > 0.9
    assert "'<rare>' has 1 examples for 3 folds" in report.warnings[0]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert ">a.csv line 9<" in page
    assert not any(part in page for part in ("<script", "<rare>", "://"))
    assert (
        "storm" not in (tmp_path / "report.json").read_text() + (tmp_path / "predictions.jsonl").read_text()
    )


@pytest.mark.parametrize("protocol", ["default", "paper"])
def test_only_the_papers_protocol_splits_twins_and_pretrains_on_held_out_text(
    tmp_path, tiny_recipe, monkeypatch, protocol
):
    corpora, spool = [], pretraining.spool
    monkeypatch.setattr(
        pretraining, "spool", lambda items, path: corpora.append({i.id for i in items}) or spool(items, path)
    )
    recipe = tiny_recipe.merge({"pretraining": {"corpus": "target", "samples": 4}}).replace(epochs=1)
    cross_validate(with_twins(examples(12, sentences=6)), tmp_path, recipe, Plan(folds=2, protocol=protocol))
    fold_of = {row["id"]: row["fold"] for row in predictions(tmp_path)}
    split = any(fold != fold_of[name.removesuffix("-twin")] for name, fold in fold_of.items())
    leaked = any(fold_of[name] == fold for fold, corpus in enumerate(corpora, start=1) for name in corpus)
    assert (split, leaked) == ((protocol == "paper",) * 2)
    assert len(list((tmp_path / "pretrained").iterdir())) == (1 if protocol == "paper" else 2)


def test_named_groups_stay_in_one_fold_from_the_command_line(tmp_path, tiny_recipe):
    rows = [f"{n},{each.item.text},{each.label},site{n % 7}" for n, each in enumerate(examples(42))]
    (tmp_path / "data.csv").write_text("\n".join(["id,text,label,outlet", *rows]))
    options = ("--folds", 3, "--group-column", "outlet", "--only", "food", "--only", "SPORT", "--epochs", 1)
    [shown] = json_lines(
        cli("train", "cv", "data.csv", "--out", "run", "--base", tiny_recipe.base, *options, cwd=tmp_path)
    )
    assert list(shown["scores"]["labels"]) == ["food", "sport"]
    assert len({(int(row["id"]) % 7, row["fold"]) for row in predictions(tmp_path / "run")}) == 7


def test_a_killed_run_resumes_by_fold_and_will_not_mix_settings(tmp_path, tiny_recipe, monkeypatch):
    folds_run, run_fold = [], cross_validation._run_fold

    def dies_once(identity, number, *rest):
        folds_run.append(number)
        if folds_run == [1, 2]:
            raise KeyboardInterrupt
        return run_fold(identity, number, *rest)

    monkeypatch.setattr(cross_validation, "_run_fold", dies_once)
    with pytest.raises(KeyboardInterrupt):
        cross_validate(examples(18), tmp_path, tiny_recipe, Plan(folds=3))
    with pytest.raises(InputError, match="other data or settings"):
        cross_validate(examples(18), tmp_path, tiny_recipe.replace(epochs=1), Plan(folds=3))
    reports = [cross_validate(examples(18), tmp_path, tiny_recipe, Plan(folds=3)) for _ in range(2)]
    assert (folds_run, reports[0]) == ([1, 2, 2, 3], reports[1])


def test_oversampling_keeps_every_example_and_levels_the_labels():
    pairs = [Pair(number, int(number < 3)) for number in range(10)]
    grown = oversampled(pairs, np.random.default_rng(0))
    assert (set(grown), Counter(pair.target for pair in grown)) == (set(pairs), {0: 7, 1: 7})


def test_search_and_best_checkpoint_go_by_a_validation_part_that_is_not_trained_on(
    tmp_path, tiny_recipe, monkeypatch
):
    parts, fine_tune = [], trainer.fine_tune
    monkeypatch.setattr(
        trainer, "fine_tune", lambda net, *rest: parts.append(rest[:2]) or fine_tune(net, *rest)
    )
    recipe = tiny_recipe.replace(
        checkpoint="best", balance="oversample", search={"learning_rate": [1e-7, 1e-3, 1e-6]}
    )
    card = fit(examples(90), tmp_path / "out", recipe)
    assert (
        json.loads((tmp_path / "out/bundle.json").read_text())["recipe"]["training"]["learning_rate"] == 1e-3
    )
    assert card.history.kept_epoch == np.argmin(card.history.validation_losses) + 1
    inner, validation = parts[0]
    assert len(inner) + len(validation) + card.held_out.items == 90
    assert not {id(pair) for pair in inner} & {id(pair) for pair in validation}


@pytest.mark.parametrize("name", [path.stem for path in BUILT_IN.glob("*.toml")])
def test_the_papers_grids_have_their_published_number_of_runs(name):
    runs = {"low-table-6": 42, "low-table-7": 8, "low-table-8": 4, "hartl": 8}
    assert len({recipe.model_dump_json() for recipe in Grid.load(name).cells().values()}) == runs[name]


def test_a_grid_has_the_shape_of_table_6_and_shares_pretraining(tmp_path, tiny_recipe):
    grid = Grid(
        options={"base": tiny_recipe.base, "training": {"epochs": 1}, "pretraining": {"samples": 2}},
        plan=Plan(folds=2, first=1, protocol="paper"),
        rows={"CLS": {"Multi": {"layout": "multi-cls"}, "Single": {}}, "Text": {"Body": {"fields": "body"}}},
        columns={"Target": {"pretraining": {"corpus": "target"}}, "None": {}},
        mean_of=["Target"],
    )
    table = as_table(grid, run_grid(grid, examples(12), tmp_path))
    assert table[0] == ["CLS", "Text", "Target", "None", "mean", "TF-IDF", "ms per item"]
    assert [row[:2] for row in table[1:]] == [["Multi", "Body"], ["Single", "Body"], ["(mean)", "Body"]]
    assert float(table[3][2]) == pytest.approx((float(table[1][2]) + float(table[2][2])) / 2, abs=1e-4)
    assert len(list((tmp_path / "pretrained").iterdir())) == 1


def test_evaluate_scores_a_bundle_and_writes_checkthat_predictions(tmp_path, bundle):
    chosen = [*examples(9, seed=5), Example(Item(id="=1+1", text="https://t.co/x"), "FOOD")]
    data = write_examples(tmp_path / "test.jsonl", chosen)
    [scores] = json_lines(cli("train", "evaluate", bundle, data, "--predictions", tmp_path / "run.csv"))
    assert (scores["accuracy"], scores["labels"]["food"]["support"]) == (0.9, 4)
    assert scores["macro_f1"] == pytest.approx((1 + 1 + 6 / 7) / 3, abs=1e-4)
    rows = list(csv.reader((tmp_path / "run.csv").read_text().splitlines()))
    assert (rows[0], rows[1], rows[-1]) == (
        ["public_id", "predicted_rating"],
        ["weather-0", "weather"],
        ["'=1+1", "(no text)"],
    )


def test_evaluate_predicts_for_a_file_without_labels(tmp_path, bundle):
    (tmp_path / "test.csv").write_text("public_id,text\na,rain and snow\nb,soup and bread\n")
    done = cli(
        "train", "evaluate", bundle, "test.csv", "--unlabelled", "--predictions", "run.csv", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run.csv").read_text().split() == ["public_id,predicted_rating", "a,weather", "b,food"]


def test_a_built_in_grid_can_be_cut_down():
    grid = Grid.load("low-table-6").narrowed(["NoPretrain", "TBCLS", "30K"], folds=3)
    assert list(grid.cells()) == [(("TBCLS", text, "30K"), "NoPretrain") for text in grid.rows["Text"]]
    assert (grid.plan, grid.mean_of) == (Plan(folds=3, protocol="paper"), [])
    with pytest.raises(InputError, match="no row or column 'Huge'"):
        grid.narrowed(["Huge"])


def test_settings_that_would_be_lost_or_would_merge_cells_are_refused(tmp_path, tiny_recipe):
    grid = Grid.load("low-table-7").narrowed(["NoPretrain"])
    with pytest.raises(InputError, match="'MultiCLS, Title, NoPretrain' and 'SingleCLS, Title, NoPretrain'"):
        run_grid(grid, examples(12), tmp_path, last={"layout": "tb-cls"})
    with pytest.raises(InputError, match="Nothing here reads --external"):
        cross_validate(examples(12), tmp_path, tiny_recipe, Plan(), external=["corpus.jsonl"])


@pytest.mark.parametrize("changed", ["base/config.json", "corpus.jsonl"])
def test_a_finished_run_is_not_passed_off_for_one_whose_files_have_changed(tmp_path, tiny_recipe, changed):
    base, corpus = local_base(tmp_path / "base", "bert"), tmp_path / "corpus.jsonl"
    recipe = tiny_recipe.replace(base=base, epochs=1, pretraining={"corpus": "external", "samples": 2})
    given = (examples(12), tmp_path / "run", recipe, Plan(folds=2, first=1))
    write_examples(corpus, examples(6, seed=1))
    assert cross_validate(*given, external=[corpus]) == cross_validate(*given, external=[corpus])
    (tmp_path / changed).write_text((tmp_path / changed).read_text() + "\n")
    with pytest.raises(InputError, match="other data or settings"):
        cross_validate(*given, external=[corpus])


def test_hartls_recipe_has_the_published_settings():
    training = Recipe.load("abstractive").training
    assert (training.batch_size, training.learning_rate, training.warmup, training.epochs) == (
        8,
        5e-5,
        500,
        3,
    )
