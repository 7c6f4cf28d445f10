"""Where each platform keeps a post's id and full text. Each reader returns None for another's payload."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from feedlabel.producer.markup import html_to_text
from feedlabel.schemas import Kind, parse_json

Payload = Mapping[str, Any]


@dataclass(frozen=True)
class Post:
    id: Any
    fields: Payload | None = None  # None for a deletion
    kind: Kind | None = "tweet"
    original: Payload | None = None


_BLUESKY_POST = "app.bsky.feed.post"
_TWITTER_NOTICES = {
    "limit",
    "scrub_geo",
    "status_withheld",
    "user_withheld",
    "disconnect",
    "warning",
    "friends",
}
_X_FIELDS = {"edit_history_tweet_ids", "referenced_tweets", "note_tweet", "note_post", "conversation_id"}


def bluesky(event: Payload) -> list[Post] | None:
    """Jetstream. Version 1 nests a commit's fields, and version 2 has them beside the DID, in an envelope."""
    if event.get("$type") in ("message", "error"):
        event = commit = event.get("payload") or {}
    elif "did" in event and "kind" in event:
        commit = event.get("commit") or {}
    else:
        return None
    if commit.get("collection") != _BLUESKY_POST:
        return []
    uri = f"at://{event['did']}/{_BLUESKY_POST}/{commit['rkey']}"
    if commit["operation"] == "delete":
        return [Post(uri)]
    record = commit["record"]
    embed = record.get("embed") or {}
    card = (embed.get("media") or embed).get("external") or {}
    fields = {
        "text": record.get("text", "").strip() or card.get("title", ""),
        "source": event["did"],
        "lang": next(iter(record.get("langs") or ()), None),
        "created_at": record.get("createdAt"),
    }
    return [Post(uri, fields)]


def mastodon(payload: Payload) -> list[Post] | None:
    if "event" in payload and ("payload" in payload or "stream" in payload) and "text" not in payload:
        if payload["event"] == "delete":
            return [Post(payload["payload"])]
        if payload["event"] not in ("update", "status.update"):
            return []
        payload = (
            parse_json(payload["payload"]) if isinstance(payload["payload"], str) else payload["payload"]
        )
    elif not (isinstance(payload.get("account"), dict) and "content" in payload):
        return None
    status = payload.get("reblog") or payload
    fields = {
        "text": "\n".join(filter(None, [status.get("spoiler_text"), html_to_text(status["content"] or "")])),
        "source": payload["account"].get("acct"),
        "url": payload.get("url"),
        "lang": status.get("language"),
        "created_at": payload.get("created_at"),
    }
    return [Post(payload["id"], fields, original=payload)]


def twitter_v1(payload: Payload) -> list[Post] | None:
    if len(payload) == 1 and isinstance(payload.get("tweet"), dict):  # an account's archive
        payload = payload["tweet"]
    if len(payload) == 1 and "delete" in payload:
        return [Post(status["id_str"]) for status in [payload["delete"].get("status")] if status]
    if payload and set(payload) <= _TWITTER_NOTICES:
        return []
    if isinstance(payload.get("statuses"), list):
        return [post for status in payload["statuses"] for post in _v1_tweet(status)]
    has_text = "text" in payload or "full_text" in payload
    return list(_v1_tweet(payload)) if "id_str" in payload and has_text else None


def x_v2(payload: Payload) -> list[Post] | None:
    """A page, a line of a stream, or a tweet on its own with what it refers to flattened into it."""
    if "text" in payload:
        return list(_v2_tweet(payload, {})) if _X_FIELDS & set(payload) and "title" not in payload else None
    if not isinstance(data := payload.get("data"), list | dict):
        return [] if payload and set(payload) <= {"errors", "meta", "__twarc"} else None
    if isinstance(data, dict) and "text" not in data:  # the compliance stream
        return [Post(data["delete"]["tweet"]["id"], kind=None)] if "delete" in data else None
    tweets = data if isinstance(data, list) else [data]
    if not all(
        isinstance(each, dict) and {"id", "text"} <= set(each) and "title" not in each for each in tweets
    ):
        return None
    includes = payload.get("includes") or {}
    included = {each["id"]: each for each in includes.get("tweets") or includes.get("posts") or ()}
    return [post for tweet in tweets for post in _v2_tweet(tweet, included)]


READERS = {"Bluesky": bluesky, "Mastodon": mastodon, "Twitter": twitter_v1, "X": x_v2}


def _v1_tweet(tweet: Payload) -> Iterator[Post]:
    # A retweet's own text is cut short, even where `truncated` is false.
    source = tweet.get("retweeted_status") or tweet
    text = (source.get("extended_tweet") or {}).get("full_text") or source.get("full_text") or source["text"]
    author = tweet["user"].get("screen_name") if isinstance(tweet.get("user"), dict) else None
    history = (tweet.get("edit_history") or {}).get("edit_tweet_ids") or []
    yield from (Post(earlier) for earlier in _before(tweet["id_str"], history))
    yield Post(tweet["id_str"], _tweet_fields(tweet, text, author), original=tweet)


def _v2_tweet(tweet: Payload, included: Payload) -> Iterator[Post]:
    source = tweet
    for reference in tweet.get("referenced_tweets") or ():
        if reference["type"] == "retweeted":
            source = included.get(reference["id"]) or (reference if "text" in reference else tweet)
    text = (source.get("note_tweet") or source.get("note_post") or source)["text"]
    # A long post is an article. An edit has a new id, so an id still keeps its kind.
    yield from (
        Post(old, kind=None) for old in _before(tweet["id"], tweet.get("edit_history_tweet_ids") or [])
    )
    yield Post(tweet["id"], _tweet_fields(tweet, text, tweet.get("author_id")), kind=None, original=tweet)


def _tweet_fields(tweet: Payload, text: str, author: object) -> Payload:
    return {
        "text": html.unescape(text),
        "source": author,
        "lang": tweet.get("lang"),
        "created_at": tweet.get("created_at"),
    }


def _before(current: str, history: list[str]) -> list[str]:
    return history[: history.index(current)] if current in history else []
