"""Metrics, probes, logs, dead letters, changing models and the doctor."""

import json
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from itertools import islice

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from support import (
    FEEDLABEL,
    cli,
    environment,
    eventually,
    examples,
    frozen,
    json_lines,
    outcomes,
    produce,
    send_raw,
    worker_with,
)

from feedlabel.cli.watch import LiveTable
from feedlabel.client import Client
from feedlabel.dead_letters import replay
from feedlabel.doctor import examine
from feedlabel.local.server import free_ports
from feedlabel.model import Classifier
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.settings import Settings
from feedlabel.training import Example, fit
from feedlabel.worker import Worker
from feedlabel.worker.endpoints import listening
from feedlabel.worker.priority import RightOfWay


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


@pytest.fixture(scope="module")
def contrary_bundle(tmp_path_factory, tiny_recipe):
    """It calls weather `climate`."""
    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    fit(
        [Example(each.item, each.label.replace("weather", "climate")) for each in examples()],
        folder,
        tiny_recipe,
    )
    return folder


def test_a_worker_serves_metrics_on_loopback_logs_json_with_no_text_and_idles_quietly(settings):
    produce(settings, [Item(id=str(number), text="private rain and snow") for number in range(3)])
    send_raw(settings, [(b"k", b'{"id": "1", "text": ["private"]}')])
    command, variables = [*FEEDLABEL, "worker", "--listen", "127.0.0.1:0"], environment(settings)
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            outcomes(settings, 4)
            watched = psutil.Process(process.pid)
            [listener] = [each.laddr for each in watched.net_connections() if each.status == "LISTEN"]
            url = f"http://{listener.ip}:{listener.port}"
            eventually(lambda: get(f"{url}/ready")[0] == 200)
            assert (get(f"{url}/live")[0], get(f"{url}/other")[0]) == (200, 404)
            assert watched.cpu_percent(interval=2) < 15
            families = text_string_to_metric_families(get(f"{url}/metrics")[1])
        finally:
            process.send_signal(signal.SIGTERM)
        logs = [json.loads(line) for line in process.stderr]
    tweets = {
        s.name: s.value for family in families for s in family.samples if s.labels.get("lane") == "tweets"
    }
    expected = {
        "records_total": 4,
        "results_total": 3,
        "cache_hits_total": 2,
        "dead_letters_total": 1,
        "lag_records": 0,
    }
    assert {name: tweets[f"feedlabel_{name}"] for name in expected} == expected
    assert tweets["feedlabel_latency_seconds_count"] == 4
    assert all({"time", "level", "message"} <= set(line) for line in logs)
    assert any("Dead letters: 1" in line["message"] for line in logs)
    assert "private" not in json.dumps(logs)
    assert process.returncode == 0


def test_a_fleet_labels_each_record_once_and_stops_as_one(settings):
    command = [*FEEDLABEL, "worker", "--processes", "2", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=environment(settings), stderr=subprocess.PIPE, text=True) as leader:
        try:
            # Both must be up, since one that is still loading ends without a word.
            assert len(list(islice((line for line in leader.stderr if "Metrics are at" in line), 2))) == 2
            produce(settings, [each.item for each in examples(60)])
            results, _ = outcomes(settings, 60)
        finally:
            leader.terminate()
        log = leader.stderr.read()  # it ends once the last process has
    assert (leader.returncode, len(results), log.count("Stopped.")) == (0, 60, 2), log


def test_the_default_listener_is_loopback_and_makes_way_for_another_worker(settings):
    [port] = free_ports(1)
    assert Settings().listen.startswith("127.0.0.1:")
    unasked = Settings.model_construct(_fields_set=set(), listen=f"127.0.0.1:{port}")
    with listening(unasked, None, {}) as first, listening(unasked, None, {}) as second:
        assert first == port != second


def test_liveness_fails_only_while_there_is_work_and_no_progress(settings, bundle):
    going = threading.Event()
    going.set()
    worker = worker_with(
        settings.model_copy(update={"stall_seconds": 1.5}), bundle, lambda e, run: going.wait() and run(e)
    )
    assert not worker.is_ready()
    with worker:
        eventually(worker.is_ready)
        time.sleep(2)
        assert worker.is_live()
        going.clear()
        produce(settings, [Item(id="1", text="rain and snow")])
        try:
            eventually(lambda: not worker.is_live(), 10)
            assert worker.metrics.registry.get_sample_value("feedlabel_lag_seconds", {"lane": "tweets"}) > 0.5
        finally:
            going.set()
        eventually(worker.is_live, 10)
    with (console := Console(width=120)).capture() as shown:
        console.print(LiveTable(worker.metrics.registry))
    assert "weather 100%" in shown.get()


def test_tweets_go_on_while_an_article_is_stuck(settings, bundle, classifier):
    going, slow = threading.Event(), Classifier.load(bundle)
    classify = slow.classify
    slow.classify = lambda *given: going.wait() and classify(*given)
    produce(settings, [Item(id="article", title="Rain", text="And snow.")])
    with Worker(settings, {"tweet": classifier, "article": slow}) as worker, Client(settings) as client:
        try:
            eventually(worker.is_ready)
            produce(settings, [Item(id="tweet", text="soup and bread")])
            assert (client.wait("tweet").label, client.lookup("article")) == ("food", None)
        finally:
            going.set()
        assert client.wait("article").label == "weather"


def test_a_batch_always_slower_than_the_poll_interval_still_commits_once(settings, bundle):
    [port] = free_ports(1)  # with no Redis to remember the scores
    slow = settings.model_copy(update={"poll_interval_seconds": 1, "failover_seconds": 2})
    slow = slow.model_copy(update={"redis": Settings(redis=f"redis://127.0.0.1:{port}").redis})
    produce(settings, [Item(id="1", text="rain and snow")])
    with worker_with(
        slow, bundle, lambda encoded, run: time.sleep(2 * (encoded[0].tokens < 99)) or run(encoded)
    ) as worker:
        results, _ = outcomes(settings, 1)
    assert len(results) == 1
    assert worker.metrics.registry.get_sample_value("feedlabel_kafka_failures_total", {"lane": "tweets"}) >= 1


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_compressed_topics_are_read(settings, classifier, codec):
    records = [(b"k", json.dumps({"id": n, "text": "rain and snow " * 20}).encode()) for n in range(50)]
    send_raw(settings, records, **{"compression.type": codec, "linger.ms": 100})
    with Worker(settings, {"tweet": classifier}):
        assert [each["label"] for each in outcomes(settings, 50)[0]] == ["weather"] * 50


def test_dead_letters_are_listed_and_replayed_once_but_never_over_a_deletion(settings, bundle):
    texts = {"retry": "rain and snow", "deleted": "soup and bread", "huge": "goal " * 160_000}
    produce(settings, [Item(id=name, text=text) for name, text in texts.items()], "tweet")
    picky = Classifier.load(bundle)
    picky.classify = lambda *_: 1 / 0
    with Worker(settings, {"tweet": picky}):
        outcomes(settings, 3)
    letters = json_lines(cli("dead", "list", settings=settings))
    assert sorted(letter["whole"] for letter in letters) == [False, True, True]
    with Producer(settings) as producer:
        producer.delete("deleted", "tweet")

    assert len(list(replay(settings, dry_run=True))) == 3
    verdicts = sorted(line["outcome"] for line in json_lines(cli("dead", "replay", settings=settings)))
    assert verdicts == ["edited or deleted since", "replayed", "replayed"]
    assert sorted(verdict for _, verdict in replay(settings))[:2] == ["already replayed"] * 2
    with Worker(settings):
        results, _ = outcomes(settings, 6)
    assert {each["id"]: each["label"] for each in results} == {
        "retry": "weather",
        "deleted": None,
        "huge": "sport",
    }


def test_a_new_bundle_under_the_same_name_serves_no_stale_score(settings, classifier, contrary_bundle):
    for number, model in enumerate([classifier, Classifier.load(contrary_bundle)], start=1):
        produce(settings, [Item(id="1", text="rain and snow")])
        with Worker(settings, {"tweet": model}):
            results, _ = outcomes(settings, number)
            eventually(lambda model=model: Client(settings).wait("1").model == model.model)
    assert [(each["label"], each["cached"]) for each in results] == [("weather", False), ("climate", False)]


def test_a_shadow_labels_the_same_feed_apart_and_compare_finds_the_differences(
    settings, classifier, contrary_bundle
):
    shadow = settings.model_copy(update={"shadow": "next"})
    created = cli("topics", "create", "--shadow", "next", "--partitions", 1, settings=settings)
    assert created.stderr.count(": created") == 2 and "partitions stay" not in created.stderr
    produce(settings, [each.item for each in examples(30, seed=4)])
    with Worker(settings, {"tweet": classifier}), Worker(shadow, {"tweet": Classifier.load(contrary_bundle)}):
        assert len(outcomes(settings, 30)[0]) == len(outcomes(shadow, 30)[0]) == 30
        assert Client(settings).wait("weather-0").label == "weather"
    done = cli("compare", "--shadow", "next", settings=settings)
    assert [(each["live"], each["shadow"]) for each in json_lines(done)] == [("weather", "climate")] * 10
    assert "10 of 30 results differ" in done.stderr


def test_the_doctor_passes_a_good_set_up_and_says_how_to_fix_a_bad_one(settings):
    assert [finding["ok"] for finding in json_lines(cli("doctor", settings=settings))] == [True] * 7
    faults = (
        "--prefix",
        "absent",
        "--redis",
        f"redis://127.0.0.1:{free_ports(1)[0]}",
        "--tweet-model",
        "nowhere",
    )
    done = cli("doctor", *faults, settings=settings)
    failed = {
        each["check"]: each["detail"] for each in map(json.loads, done.stdout.splitlines()) if not each["ok"]
    }
    assert (done.returncode, list(failed)) == (1, ["topics", "redis", "tweet model"])
    assert "topics create" in failed["topics"]
    assert "redis_ca_file" in failed["redis"]
    misspelt = examine(settings.model_copy(update={"raw_topic": "blueskyy"}))
    assert "no topic blueskyy" in next(each for each in misspelt if not each.ok).detail


def test_creating_topics_says_when_they_exist_with_other_partitions(settings):
    assert "stay at 3, not 12" in cli("topics", "create", "--partitions", 12, settings=settings).stderr


def test_an_articles_model_pauses_for_tweets_but_is_never_stopped(classifier):
    way, item = RightOfWay(), Item(id="1", text="rain and snow")
    with way.taken():
        classifier.classify([item])
        started = time.monotonic()
        with way.yielded_by(classifier.models):
            [result] = classifier.classify([item])
    assert result.label == "weather"
    assert time.monotonic() - started >= 0.75


def test_an_idle_worker_notices_a_frozen_broker_and_shows_redis_falling_behind(settings, stack, classifier):
    quick = settings.model_copy(update={"failover_seconds": 1.5, "stall_seconds": 3})
    with Worker(quick, {"tweet": classifier}) as worker:
        gauge = worker.metrics.registry.get_sample_value
        eventually(lambda: worker.is_ready() and gauge("feedlabel_redis_up"))
        with frozen(stack.redis):
            produce(settings, [each.item for each in examples(30)])
            eventually(
                lambda: gauge("feedlabel_redis_lag_records") >= 30 and not gauge("feedlabel_redis_up"), 20
            )
        eventually(lambda: gauge("feedlabel_redis_up") and not gauge("feedlabel_redis_lag_records"))
        with frozen(stack.kafka):
            eventually(lambda: not worker.is_ready() and not worker.is_live(), 20)
        eventually(lambda: worker.is_ready() and worker.is_live())


def test_replay_passes_over_a_record_with_no_key_and_no_value(settings, classifier):
    send_raw(settings, [(None, None)])
    with Worker(settings, {"tweet": classifier}):
        outcomes(settings, 1)
    assert [verdict for _, verdict in replay(settings)] == ["nothing new in it"]
