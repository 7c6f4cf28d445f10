"""The manual's commands, programs and links."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import httpx2
import openpyxl
import pytest
import typer
from support import ROOT, TINY, cli, environment, eventually, examples, json_lines, produce

from feedlabel.cli import app
from feedlabel.producer import Producer
from feedlabel.schemas import Item, Result
from feedlabel.settings import Settings
from feedlabel.worker import Worker

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ROOT_COMMAND = typer.main.get_command(app)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def commands(text):
    found = re.findall(r"(?:^|[ /])feedlabel ((?:[a-z-]).*)", text, re.M)
    return [shlex.split(line, comments=True) for line in found]


def parse(arguments):
    command = ROOT_COMMAND
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("feedlabel", arguments)
    return command


def leaves(command):
    if not hasattr(command, "commands"):
        return [command]
    return [leaf for each in command.commands.values() for leaf in leaves(each)]


def test_every_command_in_the_manual_is_accepted():
    found = [each for page in PAGES for block in blocks(page, "sh") for each in commands(block)]
    assert len([parse(each) for each in found]) > 50


def test_the_help_of_each_command_has_an_example_of_it():
    for command in leaves(ROOT_COMMAND):
        [example] = commands(command.help.partition("Example:")[2])
        assert parse(example) is command


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((\S+?)\)", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
                assert anchor in slugs, (page.name, path, anchor)


@pytest.mark.parametrize("page", ["docs/settings.md", "docs/walkthroughs/operator.md"])
def test_settings_files_name_real_settings(page):
    names = {name for each in blocks(page, "toml") for name in tomllib.loads(each)}
    assert names and names <= set(Settings.model_fields)


def test_the_researchers_walkthrough_with_a_tiny_base(tmp_path, settings):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *((each.item.text, each.label) for each in examples(300))]:
        book.active.append(row)
    book.save(tmp_path / "labelled.xlsx")
    (tmp_path / "posts.csv").write_text("text\n" + "".join(f"{e.item.text}\n" for e in examples(200, seed=1)))
    for arguments in commands("".join(blocks("docs/walkthroughs/researcher.md", "sh"))):
        if arguments[1] in ("cv", "pretrain", "fit"):
            arguments += [] if "--base" in arguments else ["--base", TINY]
            arguments += ["--set", "training.learning_rate=1e-3"]
        if "--samples" in arguments:
            arguments += ["--samples", "32"]
        done = cli(*arguments, settings=settings, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert {result["model"].split("@")[0] for result in json_lines(done)} == {"mine-fast"}
    assert (tmp_path / "runs/first/report.html").exists() and (tmp_path / "labelled-posts.csv").exists()


def test_the_python_for_producers_and_consumers_runs(settings):
    program = "\n".join(blocks("docs/input.md", "python") + blocks("docs/consuming.md", "python"))
    with Worker(settings):
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment(settings), capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    assert "41 retracted None" in done.stdout


@contextmanager
def flagged_service(settings, database):
    """Killed at the end, as the worst kind of stop."""
    command = [sys.executable, ROOT / "examples/flagged_service.py", database, "--port", "0"]
    with subprocess.Popen(command, env=environment(settings), stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1].removesuffix("/flagged")
            with httpx2.Client(base_url=address, trust_env=False) as http:
                yield http
        finally:
            process.kill()


def test_the_example_service_follows_looks_up_retracts_and_resumes(
    settings, tmp_path, classifier, monkeypatch
):
    monkeypatch.setitem(vars(classifier.bundle), "labels", ["fake", "satire", "real"])  # food, sport, weather
    settings = settings.model_copy(update={"failover_seconds": 2})

    def flagged(http):
        return {each["id"] for each in http.get("/flagged").json()}

    with Worker(settings, {"tweet": classifier}):
        produce(settings, [Item(id=name, text="bread and soup") for name in ("a/1", "b", "c")])
        with flagged_service(settings, tmp_path / "db") as http:
            eventually(lambda: flagged(http) == {"a/1", "b", "c"})
            assert eventually(lambda: http.get("/items/a%2F1").json().get("label")) == "fake"
            assert http.get("/items/none").status_code == 404
        with Producer(settings) as producer:
            producer.delete("b", "tweet")
            producer.send(Item(id="c", text="rain and snow"))
            producer.send(Item(id="d", text="goal and referee"))
        with flagged_service(settings, tmp_path / "db") as http:
            eventually(lambda: flagged(http) == {"a/1", "d"})
            eventually(lambda: http.get("/items/b").status_code == 410)


def test_the_sample_result_is_a_result():
    assert Result.model_validate(json.loads(blocks("docs/consuming.md", "json")[0])).label == "satire"
