import base64
import json
import signal
import subprocess
import threading

import pytest
import torch
from support import (
    FEEDLABEL,
    committed,
    environment,
    eventually,
    examples,
    outcomes,
    produce,
    send_raw,
    worker_with,
)

from feedlabel.client import Client
from feedlabel.connections import open_redis
from feedlabel.errors import ModelError
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.worker import Worker

BAD_VALUES = {
    b"\xff\xfe not utf-8": "not UTF-8",
    b"": "empty",
    b"null": "not a JSON object",
    b"[]": "not a JSON object",
    b'{"id":"1","text":null}': "text: Input should be a valid string",
    b'{"id":"1","text":"cut o': "not valid JSON",
    b"[" * 100_000: "nested too deeply",
    b'{"text":"no id"}': "id: Field required",
    b"x" * 900_000: "not valid JSON",
}


def test_the_worker_gives_the_labels_that_classify_gives_once_each(settings, classifier):
    items = [each.item for each in examples(300, seed=2)]
    items += [
        each.item.model_copy(update={"id": f"a{each.item.id}"}) for each in examples(30, 9, titled=True)
    ]
    produce(settings, items)
    with Worker(settings):
        results, dead = outcomes(settings, len(items))
    assert (len(results), dead) == (len(items), [])
    by_id = {result["id"]: result for result in results}
    for expected in classifier.classify(items):
        result = by_id[expected.id]
        assert (result["label"], result["kind"], result["model"]) == (
            expected.label,
            expected.kind,
            expected.model,
        )
        assert result["scores"] == pytest.approx(expected.scores, abs=0.02)


def test_bad_records_become_dead_letters_and_their_neighbours_go_on(settings):
    good = b'{"id": 9007199254740993, "text": "rain\\ud83d and snow"}'
    send_raw(settings, [(b"k", value) for bad in BAD_VALUES for value in (good, bad)] + [(b"k", good)])
    with Worker(settings):
        results, dead = outcomes(settings, 2 * len(BAD_VALUES) + 1)
    assert [(each["id"], each["label"]) for each in results] == [("9007199254740993", "weather")] * 10
    dead.sort(key=lambda letter: letter["offset"])
    for number, (letter, (value, cause)) in enumerate(zip(dead, BAD_VALUES.items(), strict=True)):
        assert cause in letter["reason"]
        assert (letter["topic"], letter["offset"]) == (settings.names.input_topic("tweet"), 2 * number + 1)
        assert base64.urlsafe_b64decode(letter["value"]) == value if letter["whole"] else len(value) > 740_000


def test_a_restarted_worker_resumes_and_serves_repeats_from_redis(settings, bundle):
    produce(settings, [Item(id="first", text="rain and snow")])
    with Worker(settings):
        outcomes(settings, 1)
    produce(settings, [Item(id="second", text="rain and snow")])
    short_texts = []
    spy = lambda encoded, run: short_texts.extend(e for e in encoded if e.tokens < 99) or run(encoded)  # noqa: E731
    with worker_with(settings, bundle, spy):
        results, _ = outcomes(settings, 2)
    assert sorted((each["id"], each["cached"]) for each in results) == [("first", False), ("second", True)]
    assert results[0]["scores"] == results[1]["scores"]
    assert short_texts == []


def test_an_edit_replaces_the_result_and_a_deletion_clears_redis(settings):
    redis = open_redis(settings, 5)
    with Worker(settings), Client(settings) as client:
        produce(settings, [Item(id="1", text="rain and snow")])
        assert client.wait("1").label == "weather"
        produce(settings, [Item(id="1", text="soup and bread")])
        eventually(lambda: client.lookup("1").label == "food")
        assert len(redis.keys(f"{settings.prefix}:scores:*")) == 2
        assert all(redis.ttl(key) > 0 for key in redis.keys(f"{settings.prefix}:[rse]*"))
        with Producer(settings) as producer:
            producer.delete("1")
        eventually(lambda: client.lookup("1").status == "retracted")
    assert redis.keys(f"{settings.prefix}:scores:*") == []


def test_a_batch_that_runs_out_of_memory_is_split_and_a_lone_failure_is_a_dead_letter(settings, bundle):
    def forward(encoded, run):
        if len(encoded) > 4 or any(each.tokens == 42 for each in encoded):
            raise torch.OutOfMemoryError
        return run(encoded)

    produce(settings, [*(each.item for each in examples(40)), Item(id="poison", text="rain " * 40)])
    with worker_with(settings, bundle, forward):
        results, [letter] = outcomes(settings, 41)
    assert len(results) == 40
    assert "OutOfMemoryError" in letter["reason"]
    assert json.loads(base64.urlsafe_b64decode(letter["value"]))["id"] == "poison"


def test_a_broken_model_stops_the_worker_and_makes_no_dead_letters(settings, bundle):
    broken = threading.Event()
    worker = worker_with(settings, bundle, lambda encoded, run: run(encoded) / (0 if broken.is_set() else 1))
    with pytest.raises(ModelError, match="not numbers"), worker:
        worker.lanes[0].ready.wait(60)
        broken.set()
        produce(settings, [each.item for each in examples(20)])
        worker.stopping.wait(60)
    assert committed(settings, settings.names.dead_topic) == []


def test_stopping_during_a_batch_commits_that_batch(settings, bundle):
    def forward(encoded, run):
        if encoded[0].tokens < 99:
            worker.stop()
        return run(encoded)

    produce(settings, [Item(id="1", text="rain and snow")])
    worker = worker_with(settings, bundle, forward)
    worker.run()
    assert len(committed(settings, settings.names.labels_topic)) == 1


def test_sigterm_ends_the_worker_cleanly_and_the_next_one_does_the_rest(settings):
    items = [Item(id=str(number), text=f"rain number {number} " * 20) for number in range(4000)]
    produce(settings, items)
    with subprocess.Popen([*FEEDLABEL, "worker"], env=environment(settings)) as process:
        try:
            outcomes(settings, 1)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    with Worker(settings):
        results, _ = outcomes(settings, len(items))
    assert sorted(int(each["id"]) for each in results) == list(range(len(items)))


def test_a_worker_started_before_its_topics_says_what_it_waits_for(settings, caplog):
    from feedlabel.topics import create_topics

    early = settings.model_copy(update={"prefix": f"{settings.prefix}-early"})
    with Worker(early):
        eventually(lambda: f"Waiting for topics {early.prefix}.tweets" in caplog.text)
        create_topics(early, partitions=1)
        produce(early, [Item(id="1", text="rain and snow")])
        assert Client(early).wait("1").label == "weather"


def test_a_worker_without_its_raw_topic_names_the_setting(settings, caplog):
    with Worker(settings.model_copy(update={"raw_topic": "misspelt"})):
        assert eventually(lambda: "misspelt. Create it, or check raw_topic." in caplog.text)
