import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from payloads import bluesky, event, rss, status, tweet_v1, tweet_v2, uri
from support import SHARED, cli, eventually, json_lines, needs_shared, outcomes, send_raw

from feedlabel.client import Client
from feedlabel.connections import open_admin, open_producer, open_redis
from feedlabel.dead_letters import replay
from feedlabel.producer import BadRow, Deletion, PassedOver, Row, read, read_record
from feedlabel.worker import Worker

LINK = '<a href="x"><span class="invisible">https://</span><span>example.org/a</span></a>'
CUT = "RT @sam: the whole\u2026"
RETWEETED = [{"type": "retweeted", "id": "1"}]
CASES = {
    "v1": (tweet_v1(2**60 + 1, "R&amp;D &amp;lt;"), [(str(2**60 + 1), "R&D &lt;")]),
    "v1 retweet cut short": (
        tweet_v1(
            2,
            CUT,
            truncated=False,
            retweeted_status=tweet_v1(1, "the", extended_tweet={"full_text": "whole"}),
        ),
        [("2", "whole")],
    ),
    "v1 search": (
        {"statuses": [tweet_v1(1, "a"), tweet_v1(2, "cut", full_text="b")]},
        [("1", "a"), ("2", "b")],
    ),
    "v1 deletion": ({"delete": {"status": {"id": 1, "id_str": "1"}}}, [("1", None)]),
    "v1 notice": ({"limit": {"track": 5}}, []),
    "v2 page": (
        {
            "data": [tweet_v2(2, CUT, referenced_tweets=RETWEETED)],
            "includes": {"tweets": [tweet_v2(1, "whole")]},
        },
        [("2", "whole")],
    ),
    "v2 flattened": (
        tweet_v2(2, CUT, referenced_tweets=[RETWEETED[0] | {"text": "whole"}]),
        [("2", "whole")],
    ),
    "v2 note": ({"data": tweet_v2(1, "cut", note_tweet={"text": "long"})}, [("1", "long")]),
    "v2 note_post": ({"data": tweet_v2(1, "cut", note_post={"text": "long"})}, [("1", "long")]),
    "v2 edit": (
        tweet_v2(3, "new", edit_history_tweet_ids=["1", "2", "3"]),
        [("1", None), ("2", None), ("3", "new")],
    ),
    "v2 deletion": ({"data": {"delete": {"tweet": {"id": "1"}}}}, [("1", None)]),
    "v2 error": ({"errors": [{"title": "operational-disconnect"}]}, []),
    **{
        f"bluesky {version} {name}": case
        for version in (1, 2)
        for name, case in {
            "post": (bluesky("a", "R&amp;D", version), [(uri("a"), "R&amp;D")]),
            "card": (
                bluesky("a", "", version, embed={"external": {"title": "Headline"}}),
                [(uri("a"), "Headline")],
            ),
            "deletion": (bluesky("a", None, version), [(uri("a"), None)]),
            "like": (bluesky("a", "", version, collection="app.bsky.feed.like"), []),
        }.items()
    },
    "mastodon": (
        status(1, f"<p>a &amp; b<br>see {LINK}</p><p>c</p>"),
        [("1", "a & b\nsee https://example.org/a\nc")],
    ),
    "mastodon boost": (status(2, "", reblog=status(1, "<p>a</p>", spoiler_text="cw")), [("2", "cw\na")]),
    "mastodon edit": (event("status.update", status(1, "<p>new</p>")), [("1", "new")]),
    "mastodon deletion": (event("delete", "1"), [("1", None)]),
    "mastodon notification": (event("notification", {}), []),
    "an export": (
        {"status": "ok", "articles": [{"id": 1, "title": "T", "content": "a", "source": {}}]},
        [("1", "a")],
    ),
}


def seen(entries):
    kept = [each for each in entries if not isinstance(each, PassedOver)]
    return [(each.item.id, each.item.text) if isinstance(each, Row) else (each.id, None) for each in kept]


@pytest.mark.parametrize("name", CASES)
def test_a_payload_reads_alike_as_a_line_a_document_and_a_kafka_record(rows, name):
    payload, expected = CASES[name]
    assert seen(read_record("", json.dumps(payload).encode())) == expected
    for saved in (
        json.dumps(payload),
        json.dumps(payload, indent=2),
        json.dumps([payload]),
        json.dumps([payload], indent=1),
    ):
        assert seen(rows(saved, "saved")) == expected


def test_a_mastodon_stream_saved_by_curl_is_read(rows):
    saved = (
        f":)\nevent: update\ndata: {json.dumps(status(1, '<p>a</p>'))}\n\n:thump\nevent: delete\ndata: 1\n\n"
    )
    assert seen(rows(saved, "saved")) == [("1", "a"), ("1", None)]


def test_feeds_give_articles_without_markup_and_say_when_they_are_cut_off(rows):
    feed = rss({"a": html.escape("<p>Rain &amp; snow</p><script>x()</script>"), "b": "Soup"})
    assert (
        seen(rows(feed, "feed"))
        == seen(read_record("", feed.encode()))
        == [("a", "Rain & snow"), ("b", "Soup")]
    )
    assert "cut off" in rows(feed[:-40], "feed")[-1].cause


def test_a_broken_payload_is_named():
    [bad] = read_record(
        "here", json.dumps(bluesky("a", "x") | {"commit": {"collection": "app.bsky.feed.post"}}).encode()
    )
    assert str(bad) == "here: not a whole Bluesky payload: it has no 'rkey'"


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1), st.integers(1, 2**64))
def test_any_text_and_id_survive_each_platforms_encoding(text, number):
    escaped = html.escape(text, quote=False)
    for payload in (
        tweet_v1(number, escaped),
        {"data": tweet_v2(number, escaped)},
        status(number, f"<p>{escaped}</p>"),
    ):
        assert seen(read_record("", json.dumps(payload).encode())) == [(str(number), text)]


@given(st.sampled_from(list(CASES)), st.data())
def test_a_payload_with_any_part_replaced_gives_entries_and_never_an_exception(name, data):
    payload = node = json.loads(json.dumps(CASES[name][0]))
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.booleans())):
            break
        node = node[key]
    node[key] = data.draw(
        st.sampled_from([None, True, 1.5, 7, "", "x", "\ud83d", [], [1], [{}], {}, {"text": 1}])
    )
    entries = read_record("", json.dumps(payload).encode())
    assert entries
    assert all(isinstance(each, Row | Deletion | BadRow | PassedOver) for each in entries)


@needs_shared
@pytest.mark.parametrize(
    ("file", "posts", "deletions", "bad"),
    [
        ("bluesky/expected_v1.jsonl", 17, 1, 0),
        ("mastodon/public_timeline.json", 20, 0, 0),
        ("mastodon/status_with_poll.json", 1, 0, 0),
        ("mastodon/status_with_previewcard.json", 1, 0, 0),
        ("rss/content-encoded.rss", 7, 0, 0),
        ("rss/encoding.rss", 40, 0, 0),
        ("rss/guardian.rss", 55, 0, 0),
        ("rss/heise.atom", 15, 0, 0),
        ("twitter-v1/retweet.json", 1, 0, 0),
        ("twitter-v1/extended_extended_14001.json", 1, 0, 0),
        ("twitter-v1-stream/original_format_examples.json", 25, 0, 0),
        ("twitter-v2/brexit.jsonl", 100, 0, 0),
        ("twitter-v2/edited.jsonl", 1, 1, 0),
        ("twitter-v2/streaming_output_with_error.jsonl", 7, 0, 1),
    ],
)
def test_real_samples_give_each_post_in_full(file, posts, deletions, bad):
    entries = list(read([SHARED / "feeds" / file]))
    assert [sum(isinstance(each, kind) for each in entries) for kind in (Row, Deletion, BadRow)] == [
        posts,
        deletions,
        bad,
    ]
    for text in (each.item.text for each in entries if isinstance(each, Row)):
        assert not (text.startswith("RT @") and text.endswith("\u2026"))
        assert not any(leftover in text for leftover in ("<p>", "&amp;", "\ufffd"))


def test_a_worker_pointed_at_a_raw_topic_gives_a_result_for_each_post(settings):
    raw = settings.model_copy(update={"raw_topic": f"{settings.prefix}-firehose"})
    with open_admin(raw) as admin:
        admin.create_topics({raw.raw_topic: {"num_partitions": 1}}, wait_for_metadata=True)
    page = {"data": [tweet_v2(1, "rain and snow"), tweet_v2(2, "soup and bread")]}
    payloads = [page, bluesky("a", "rain and hail"), CASES["bluesky 1 like"][0], bluesky("a")]
    producer = open_producer(raw)
    values = [
        *(json.dumps(each).encode() for each in payloads),
        b"{cut",
        rss({"r": "The team scored a goal"}).encode(),
    ]
    producer.confirm([producer.send(raw.raw_topic, value) for value in values], 10)
    producer.abandon()
    with Worker(raw) as worker:
        results, [letter] = outcomes(raw, 6)
    latest = {each["id"]: (each["kind"], each["label"] or each["status"]) for each in results}
    assert len(results) == 5
    assert latest == {
        "1": ("tweet", "weather"),
        "2": ("tweet", "food"),
        uri("a"): ("tweet", "retracted"),
        "r": ("article", "sport"),
    }
    assert (letter["topic"], letter["offset"]) == (raw.raw_topic, 4)
    assert worker.metrics.registry.get_sample_value("feedlabel_passed_over_total", {"lane": "raw"}) == 1
    assert [verdict for _, verdict in replay(raw)] == ["still unreadable"]


def test_run_and_classify_show_a_files_deletions_as_retracted(settings):
    stream = "\n".join(
        json.dumps(each) for each in (bluesky("a", "rain and snow"), bluesky("a"), CASES["v2 edit"][0])
    )
    for command in ("run", "classify"):
        shown = json_lines(cli(command, "-", stdin=stream, settings=settings))
        assert [each["status"] for each in shown] == ["labelled", *["retracted"] * 3, "labelled"]


def test_a_deletion_during_scoring_holds_and_still_does_after_redis_replays_the_topic(settings, bundle):
    from support import worker_with

    def forward(encoded, run):
        if encoded[0].tokens < 99:
            assert cli("delete", "1", "--kind", "tweet", settings=settings).returncode == 0
        return run(encoded)

    send_raw(settings, [(b"1", b'{"id": "1", "text": "rain and snow"}')])
    redis = open_redis(settings, 5)
    with worker_with(settings, bundle, forward), Client(settings) as client:
        for _ in range(2):
            eventually(lambda: getattr(client.lookup("1"), "status", None) == "retracted")
            assert redis.keys(f"{settings.prefix}:[se]*") == []
            redis.delete(*redis.keys(f"{settings.prefix}:*"))
