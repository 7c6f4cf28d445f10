"""Live sources, against local servers that behave as each service's documentation says."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from urllib.parse import parse_qs, urlsplit

import pytest
from payloads import bluesky, rss, status, uri
from pydantic import SecretStr
from support import SHARED, cli, committed, needs_shared
from websockets.sync.server import serve

from feedlabel.errors import ServerError
from feedlabel.producer import BadRow, Deletion, Producer, Row
from feedlabel.producer.live import relay


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(import_module("feedlabel.producer.live.relay"), "FIRST_PAUSE_SECONDS", 0.05)


@contextmanager
def http_server(answer):
    """`answer(path, query, headers)` gives the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            code, headers, body = answer(
                url.path, {k: v[0] for k, v in parse_qs(url.query).items()}, self.headers
            )
            self.send_response(code)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def jetstream(events, per_connection, queries, port=0):
    """Replays from the cursor, inclusive, and hangs up after so many events."""

    def cursor_of(event):
        return event.get("time_us") or event["payload"]["seq"]

    def handler(socket):
        queries.append(parse_qs(urlsplit(socket.request.path).query))
        first = int(queries[-1].get("cursor", [0])[0])
        for event in [each for each in events if cursor_of(each) >= first][:per_connection]:
            socket.send(json.dumps(event))

    with serve(handler, "127.0.0.1", port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def take(settings, url, state, count, every=1):
    stopping, taken = threading.Event(), []
    with Producer(settings) as producer:
        for entry in relay([url], producer, state, stopping, every):
            if isinstance(entry, Row | Deletion):
                producer.send_entry(entry)
                taken.append(entry.item.id if isinstance(entry, Row) else f"-{entry.id}")
            elif isinstance(entry, BadRow):
                taken.append(entry.cause)
            if len(taken) >= count:
                stopping.set()
    return taken


@pytest.mark.parametrize(
    ("version", "path", "filter_name"),
    [
        (1, "/subscribe", "wantedCollections"),
        (2, "/xrpc/network.bsky.jetstream.subscribeEvents", "collections"),
    ],
)
def test_jetstream_reconnects_and_resumes_with_no_gap_or_repeat(
    settings, tmp_path, version, path, filter_name
):
    events, queries = [bluesky(str(n), "rain", version, cursor=(1 + n) * 4_000_000) for n in range(10)], []
    with jetstream(events, 3, queries) as url:
        taken = take(settings, url + path, tmp_path, 4)
        taken += take(settings, url + path, tmp_path, 10 - len(taken))
    assert taken == [uri(n) for n in range(10)]
    assert queries[0] == {filter_name: ["app.bsky.feed.post"]}
    assert len(committed(settings, settings.names.input_topic("tweet"))) == 10


@needs_shared
def test_jetstream_replaying_the_real_sample_gives_its_posts_and_deletion(settings, tmp_path):
    events = [
        json.loads(line) for line in (SHARED / "feeds/bluesky/expected_v1.jsonl").read_text().splitlines()
    ]
    with jetstream(events[:51], 51, []) as url:  # its times step backwards, past this break too
        taken = take(settings, f"{url}/subscribe", tmp_path, 5)
    with jetstream(events, len(events), [], port=urlsplit(url).port) as url:
        taken += take(settings, f"{url}/subscribe", tmp_path, 18 - len(taken))
    assert (len(set(taken)), sum(name.startswith("-") for name in taken)) == (18, 1)


def test_no_position_is_saved_for_what_kafka_has_not_acknowledged(settings, tmp_path, monkeypatch):
    def refuse(_):
        raise ServerError("not acknowledged")

    monkeypatch.setattr(Producer, "flush", refuse)
    with jetstream([bluesky("a", "rain")], 1, []) as url, pytest.raises(ServerError):
        take(settings, url, tmp_path, 1)
    assert list(tmp_path.glob("*.json")) == []


def test_mastodon_fills_a_gap_from_the_timeline_and_waits_when_told_to(settings, tmp_path):
    def events(*pairs):
        body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n:thump\n" for name, data in pairs)
        return 200, {"Content-Type": "text/event-stream"}, body

    post = {number: status(number, "<p>rain</p>") for number in (9, 10, 11, 12)}
    streams = [
        events(("update", post[9])),
        (429, {"Retry-After": "1"}, ""),
        events(("update", post[11]), ("update", post[12]), ("delete", 9)),
    ]
    connected = []

    def answer(path, query, headers):
        if path == "/api/v2/instance":
            return 404, {}, ""
        assert headers["Authorization"] == "Bearer secret"
        if path == "/api/v1/timelines/tag/news":
            return 200, {}, json.dumps([post[n] for n in (11, 10) if n > int(query["min_id"])])
        assert query == {"tag": "news"}
        connected.append(time.monotonic())
        return streams.pop(0) if streams else events()

    with http_server(answer) as url:
        own = settings.model_copy(update={"mastodon_token": SecretStr("secret")})
        assert take(own, f"{url}/api/v1/streaming/hashtag?tag=news", tmp_path, 5) == [
            "9",
            "10",
            "11",
            "12",
            "-9",
        ]
    assert connected[2] - connected[1] >= 1


def test_a_refused_stream_is_a_clear_error_that_hides_the_query(settings, tmp_path):
    with http_server(lambda *_: (401, {}, "")) as url:
        done = cli(
            "produce",
            f"{url}/api/v1/streaming/public?access_token=hunter2",
            "--state",
            tmp_path,
            settings=settings,
        )
    assert done.returncode == 3
    assert "FEEDLABEL_MASTODON_TOKEN" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_feed_is_polled_conditionally_and_only_changes_are_sent(settings, tmp_path):
    served, asked = {"b": "Soup", "a": "Rain"}, []

    def answer(_, __, headers):
        asked.append(headers["If-None-Match"])
        tag = f'"{len(served)}"'
        if len(asked) == 1:
            return 503, {}, ""
        return (304, {}, "") if asked[-1] == tag else (200, {"ETag": tag}, rss(served))

    with http_server(answer) as url:
        assert take(settings, url, tmp_path, 99, every=None) == ["a", "b"]
        assert take(settings, url, tmp_path, 99, every=None) == []
        served = {"c": "Goal", "b": "Soup", "a": "Rain, corrected"}
        assert take(settings, url, tmp_path, 2, every=0.05) == ["a", "c"]
    assert asked[:4] == [None, None, '"2"', '"2"']
