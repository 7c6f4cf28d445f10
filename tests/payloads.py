"""Invented posts, in the shapes that each platform's documentation gives."""

import json

DID = "did:plc:invented"


def bluesky(key, text=None, version=1, cursor=1, collection="app.bsky.feed.post", **record):
    commit = {"operation": "delete" if text is None else "create", "collection": collection, "rkey": key}
    commit |= (
        {} if text is None else {"record": {"text": text, "createdAt": "2027-01-02T10:00:00Z", **record}}
    )
    if version == 1:
        return {"did": DID, "time_us": cursor, "kind": "commit", "commit": commit}
    kind = "network.bsky.jetstream.subscribeEvents#commit"
    return {"$type": "message", "payload": {"$type": kind, "seq": cursor, "did": DID, **commit}}


def uri(key):
    return f"at://{DID}/app.bsky.feed.post/{key}"


def status(number, html, **fields):
    return {
        "id": str(number),
        "account": {"acct": "sam"},
        "content": html,
        "spoiler_text": "",
        "reblog": None,
    } | fields


def event(name, payload):
    return {
        "stream": ["public"],
        "event": name,
        "payload": payload if isinstance(payload, str) else json.dumps(payload),
    }


def tweet_v1(number, text, **fields):
    created = "Sat Jan 02 10:00:00 +0000 2027"
    return {
        "id": number,
        "id_str": str(number),
        "text": text,
        "user": {"screen_name": "sam"},
        "created_at": created,
    } | fields


def tweet_v2(number, text, **fields):
    return {"id": str(number), "text": text, "edit_history_tweet_ids": [str(number)]} | fields


def rss(entries):
    items = "".join(
        f"<item><guid>{key}</guid><title>News</title><description>{text}</description></item>"
        for key, text in entries.items()
    )
    return f"<?xml version='1.0'?><rss version='2.0'><channel><title>A</title>{items}</channel></rss>"
