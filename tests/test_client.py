from contextlib import closing
from itertools import islice

import pytest
from support import cli, examples, json_lines

from feedlabel.client import Client
from feedlabel.connections import open_admin
from feedlabel.errors import InputError, ServerError
from feedlabel.local.server import free_ports
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.settings import Settings
from feedlabel.worker import Worker


@pytest.fixture
def client(settings):
    with Worker(settings), Client(settings) as opened:
        yield opened


def label(client, *ids):
    with Producer(client.settings) as producer:
        for item_id in ids:
            producer.send(Item(id=item_id, text="rain and snow"))
    return [client.wait(item_id) for item_id in ids]


def test_lookups_from_python_and_the_command_line(client):
    [result] = label(client, "1")
    assert client.lookup_many(["1", "2"]) == {"1": result, "2": None}
    with pytest.raises(TimeoutError, match="'2'"):
        client.wait("2", timeout=0.1)
    shown = json_lines(cli("lookup", "1", "2", settings=client.settings))
    assert shown == [result.model_dump(mode="json"), {"id": "2", "status": "missing"}]


def test_results_start_now_or_at_the_start_and_a_group_resumes(client):
    label(client, "old")
    with closing(client.results()) as live:
        label(client, "new")
        assert next(live).id == "new"
    assert {each.id for each in islice(client.results(from_start=True), 2)} == {"old", "new"}
    assert len(json_lines(cli("tail", "--from-start", "--count", 2, settings=client.settings))) == 2
    group = f"{client.settings.prefix}.reader"
    assert {each.id for each in client.results(group=group, idle_timeout=2)} == {"old", "new"}
    label(client, "later")
    assert [each.id for each in client.results(group=group, idle_timeout=2)] == ["later"]


def test_produce_sends_the_good_rows_and_says_that_some_failed(client):
    lines = f'{{"id": "1", "text": "rain"}}\nnot json\n{{"id": "big", "text": "{"x" * 1_100_000}"}}\n'
    done = cli("produce", "-", stdin=lines, settings=client.settings)
    assert done.returncode == 3
    assert "line 2: not valid JSON" in done.stderr
    assert "line 3: the item is 1,100,022 bytes" in done.stderr
    assert client.wait("1").label == "weather"


def test_the_producer_fails_when_the_broker_refuses_a_record(settings):
    topic = f"{settings.prefix}-small.tweets"
    with open_admin(settings) as admin:
        topics = {topic: {"configs": {"max.message.bytes": "200"}}, f"{settings.prefix}-small.articles": {}}
        admin.create_topics(topics, wait_for_metadata=True)
    small = settings.model_copy(update={"prefix": f"{settings.prefix}-small"})
    with pytest.raises(ServerError, match="did not acknowledge"), Producer(small) as producer:
        producer.send(examples(1, sentences=14)[0].item, "tweet")


def test_the_producer_names_missing_topics_and_oversized_items(settings):
    with pytest.raises(ServerError, match="topics create"):
        Producer(settings.model_copy(update={"prefix": "absent"}))
    with Producer(settings) as producer, pytest.raises(InputError, match="limit"):
        producer.send(Item(id="1", text="x" * 1_000_000))


def test_an_unreachable_redis_is_named_without_its_password():
    [port] = free_ports(1)
    with pytest.raises(ServerError, match=f"127.0.0.1:{port}") as raised:
        Client(Settings(redis=f"redis://:hunter2@127.0.0.1:{port}")).lookup("1")
    assert "hunter2" not in str(raised.value)
