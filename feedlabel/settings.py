"""Settings: flags first, then `FEEDLABEL_*` variables, then a TOML file. An unknown one is an error."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from feedlabel.errors import FeedlabelError, describe
from feedlabel.schemas import Kind, Names

Precision = Literal["auto", "float32", "bfloat16"]

_VARIABLE_PREFIX = "FEEDLABEL_"
_DEFAULT_FILE = Path("feedlabel.toml")


class Settings(BaseModel):
    """`Settings(...)` takes its arguments alone; `Settings.load(...)` also reads variables and the file."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    kafka: str = "localhost:9092"
    redis: SecretStr = SecretStr("redis://localhost:6379")
    prefix: str = Field("feedlabel", pattern=r"^[A-Za-z0-9._-]+$", max_length=150)
    shadow: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$", max_length=50)
    raw_topic: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]+$", max_length=249)

    kafka_tls: bool | None = None
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_key_password: SecretStr | None = None
    kafka_key_password_file: FilePath | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_password_file: FilePath | None = None
    redis_password: SecretStr | None = None
    redis_password_file: FilePath | None = None
    redis_ca_file: FilePath | None = None
    redis_cert_file: FilePath | None = None
    redis_key_file: FilePath | None = None
    mastodon_token: SecretStr | None = None
    mastodon_token_file: FilePath | None = None

    tweet_model: str = "tweets"
    article_model: str = "news"
    device: str = "auto"
    precision: Precision = "auto"

    listen: str = "127.0.0.1:9464"
    batch_wait_ms: int = Field(10, ge=0, le=5000)
    failover_seconds: float = Field(10, ge=1, le=600)
    poll_interval_seconds: float = Field(300, ge=1, le=86_400)
    stall_seconds: float = Field(300, ge=1)
    result_ttl_seconds: int = Field(7 * 86_400, ge=1, le=10**9)
    score_ttl_seconds: int = Field(86_400, ge=1, le=10**9)

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
            raise ValueError("write auto, cpu, cuda or cuda:N")
        return name

    @field_validator("listen")
    @classmethod
    def _one_address(cls, address: str) -> str:
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65_535:
            raise ValueError("write host:port")
        return address

    @field_validator("kafka")
    @classmethod
    def _host_and_port(cls, servers: str) -> str:
        addresses = [server.strip() for server in servers.split(",")]
        for host, _, port in (address.rpartition(":") for address in addresses):
            if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65_536:
                raise ValueError("write host:port, or several with commas between")
        return ",".join(addresses)

    @field_validator("redis")
    @classmethod
    def _url(cls, secret: SecretStr) -> SecretStr:
        try:
            url = urlsplit(secret.get_secret_value())
            valid = url.scheme == "unix" or (
                url.scheme in ("redis", "rediss") and url.hostname and url.port != 0
            )
        except ValueError:  # its message would quote part of the URL, perhaps of the password
            valid = False
        if not valid:
            raise ValueError("write a URL such as redis://host:6379, with any password percent-encoded")
        return secret

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        """A security setting that had no effect would leave a connection less safe than it seems."""
        for name in ("kafka_password", "kafka_key_password", "redis_password", "mastodon_token"):
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"{name}: give it or {name}_file, not both")
        login = [self.kafka_sasl, self.kafka_username, self.kafka_password or self.kafka_password_file]
        if any(login) and not all(login):
            raise ValueError("kafka_sasl, kafka_username and kafka_password go together")
        if self.kafka_tls is False and (self.kafka_ca_file or self.kafka_cert_file):
            raise ValueError("kafka_tls is false, but a certificate is given")
        if (self.kafka_key_file and not self.kafka_cert_file) or (
            self.redis_key_file and not self.redis_cert_file
        ):
            raise ValueError("a key file needs its cert file")
        if (self.redis_ca_file or self.redis_cert_file) and not self.redis.get_secret_value().startswith(
            "rediss:"
        ):
            raise ValueError("redis: a certificate is given, so the URL must begin rediss://")
        if self.raw_topic in self.names.topics:
            raise ValueError("raw_topic: it cannot be one of feedlabel's own topics")
        return self

    @property
    def uses_kafka_tls(self) -> bool:
        """A password goes over plain text only if `kafka_tls` is set to false."""
        implied = self.kafka_sasl or self.kafka_ca_file or self.kafka_cert_file
        return bool(implied) if self.kafka_tls is None else self.kafka_tls

    def secret(self, name: str) -> str | None:
        """A file is read each time, so that a new connection has a rotated password."""
        if path := getattr(self, f"{name}_file"):
            return str(path.read_text(encoding="utf-8-sig")).rstrip("\r\n")
        return value.get_secret_value() if (value := getattr(self, name)) else None

    @property
    def names(self) -> Names:
        return Names(self.prefix, self.shadow)

    def model_for(self, kind: Kind) -> str:
        return self.tweet_model if kind == "tweet" else self.article_model

    @classmethod
    def load(cls, config: Path | None = None, **flags: Any) -> Self:
        """A flag that is None and a variable that is empty count as not given."""
        variables = {
            name.removeprefix(_VARIABLE_PREFIX).lower(): value
            for name, value in os.environ.items()
            if name.startswith(_VARIABLE_PREFIX) and value
        }
        named = variables.pop("config", None)
        path = config or (Path(named) if named else _DEFAULT_FILE if _DEFAULT_FILE.exists() else None)
        from_file = _read_toml(path) if path else {}
        for name in variables:
            cls._require_known(name, f"{_VARIABLE_PREFIX}{name.upper()}")
        for name in from_file:
            cls._require_known(name, f"'{name}' in {path}")
        given = {name: value for name, value in flags.items() if value is not None}
        try:
            return cls.model_validate(from_file | variables | given)
        except ValidationError as error:
            raise FeedlabelError(f"Bad settings. {describe(error)}") from None

    @classmethod
    def _require_known(cls, name: str, written: str) -> None:
        if name not in cls.model_fields:
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
            raise FeedlabelError(f"Unknown setting {written}. {hint}")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FeedlabelError(f"Cannot read the settings file {path}: {error.strerror}") from None
    except ValueError as error:
        raise FeedlabelError(f"The settings file {path} is not valid TOML: {error}") from None
