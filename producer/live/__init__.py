"""Live sources: Bluesky's Jetstream, a Mastodon stream, and polled RSS or Atom."""

from feedlabel.producer.live.relay import relay

__all__ = ["relay"]
