import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support import (
    FEEDLABEL,
    assert_one_clear_error,
    cli,
    environment,
    eventually,
    examples,
    json_lines,
    outcomes,
    write_examples,
)

from feedlabel.client import Client
from feedlabel.local.server import free_ports
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.settings import Settings
from feedlabel.worker import Worker


def start_stack(folder):
    arguments = ["stack", "--dir", folder, "--kafka-port", "0", "--redis-port", "0"]
    process = subprocess.Popen([*FEEDLABEL, *arguments], stdout=subprocess.PIPE, text=True)
    with process.stdout:
        printed = dict(process.stdout.readline().strip().split("=") for _ in range(2))
    settings = Settings(kafka=printed["FEEDLABEL_KAFKA"], redis=printed["FEEDLABEL_REDIS"])
    return process, psutil.Process(process.pid).children(), settings


def have_ended(processes):
    return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def test_run_labels_the_sample_with_the_starters_on_servers_of_its_own(tmp_path):
    done = cli("run", cwd=tmp_path, TMPDIR=str(tmp_path))
    results = json_lines(done)
    assert [result["id"] for result in results] == [f"invented-{number}" for number in range(1, 12)]
    assert {result["label"] for result in results} == {"real", "fake", "satire", "other"}
    assert {result["model"].split("@")[0] for result in results} == {"tweets", "news"}
    assert list(tmp_path.glob("feedlabel-*")) == []


def test_run_answers_each_row_in_order_as_classify_does_and_a_second_pass_is_cached(tmp_path, settings):
    chosen = examples(4500, seed=3) + examples(6, sentences=5, titled=True)  # some ids are repeated
    data = write_examples(tmp_path / "feed.jsonl", chosen)
    first, second = (json_lines(cli("run", data, settings=settings)) for _ in range(2))
    offline = json_lines(cli("classify", data, settings=settings))
    assert [result["id"] for result in first] == [example.item.id for example in chosen]
    assert [each["label"] for each in first] == [each["label"] for each in offline]
    assert sum(result["cached"] for result in first) < 100
    assert all(result["cached"] for result in second)
    assert Client(settings).lookup(chosen[4499].item.id).cached


def test_the_stack_keeps_its_data_and_stops_both_servers_however_it_is_stopped(tmp_path, classifier):
    for number, stop in enumerate([signal.SIGINT, signal.SIGTERM, signal.SIGKILL], start=1):
        process, servers, settings = start_stack(tmp_path)
        try:
            assert len(servers) == 2
            listening = [c for each in servers for c in each.net_connections() if c.status == "LISTEN"]
            assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
            if number == 1:
                again = cli("stack", "--dir", tmp_path, "--kafka-port", 0, "--redis-port", 0)
                assert_one_clear_error(again, "Another stack")
                with Worker(settings, {"tweet": classifier}), Producer(settings) as producer:
                    producer.send(Item(id="kept", text="rain and snow"))
                    Client(settings).wait("kept")
            assert Client(settings).lookup("kept").label == "weather"
            assert len(outcomes(settings, 1)[0]) == 1
        finally:
            process.send_signal(stop)
        assert process.wait(60) == (-9 if stop == signal.SIGKILL else 0)
        eventually(lambda servers=servers: have_ended(servers))


def test_a_taken_port_is_one_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("stack", "--dir", tmp_path, "--kafka-port", 0, "--redis-port", port)
    assert_one_clear_error(done, port, "taken", "--redis-port")


@pytest.mark.parametrize("command", [["run"], ["classify"], ["produce"], ["train", "fit", "--out", "x"]])
def test_a_missing_file_is_one_clear_error(tmp_path, command):
    assert_one_clear_error(cli(*command, "absent.csv", cwd=tmp_path), "No such file: absent.csv")


def test_an_unreachable_broker_is_one_clear_error_with_its_address(tmp_path):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    data = write_examples(tmp_path / "feed.jsonl", examples(3))
    processes = [
        subprocess.Popen([*FEEDLABEL, *command, "--kafka", address], stderr=subprocess.PIPE, text=True)
        for command in (["produce", data], ["run", data], ["tail"], ["worker"], ["topics", "create"])
    ]
    for process in processes:
        stderr = process.communicate()[1]
        assert_one_clear_error(subprocess.CompletedProcess([], process.returncode, "", stderr), address)


def test_a_wrong_column_is_refused_before_torch_loads(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nhello,a\n")
    command = [*FEEDLABEL, "train", "fit", "a.csv", "--label-column", "lable", "--out", "b"]
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, "no column 'lable'" in done.stderr, " torch\n" in done.stderr) == (
        1,
        True,
        False,
    )


def test_help_and_the_client_import_nothing_heavy():
    script = (
        "import sys, feedlabel.cli; assert not {'kafka', 'redis'} & set(sys.modules);"
        "import feedlabel.client, feedlabel.producer; assert not {'torch', 'numpy'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_terminal_gets_a_table_in_which_posts_are_only_text(tmp_path, bundle):
    (tmp_path / "a.jsonl").write_text('{"id": "[red]1", "text": "rain \\u001b]0;owned\\u0007 [blink]x"}')
    leader, follower = pty.openpty()
    command = [*FEEDLABEL, "classify", tmp_path / "a.jsonl", "--model", bundle]
    subprocess.run(command, stdout=follower, env=environment(COLUMNS="120"), check=True)
    os.close(follower)
    shown = b""
    with suppress(OSError), os.fdopen(leader, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert all(part in shown for part in (b"label", b"weather", b"[red]1", b"[blink]x"))
    assert b"\x1b]0" not in shown


def test_run_leaves_the_labelling_to_workers_that_are_already_running(settings, classifier, tmp_path):
    data = write_examples(tmp_path / "feed.jsonl", examples(3))
    with Worker(settings, {"tweet": classifier}) as worker:
        eventually(worker.is_ready)
        done = cli("run", data, settings=settings.model_copy(update={"tweet_model": "tweets"}))
        assert {result["model"] for result in json_lines(done)} == {classifier.model}
        assert "already running" in done.stderr
        assert_one_clear_error(cli("run", data, "--tweet-model", "tweets", settings=settings), "--prefix")
    tail = [*FEEDLABEL, "tail", "--from-start"]
    with subprocess.Popen(tail, env=environment(settings), stdout=subprocess.PIPE) as process:
        assert all(process.stdout.readline() for _ in range(3))
        process.stdout.close()
        assert process.wait(10) == 0
