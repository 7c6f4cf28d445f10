import json

import jsonschema
import pytest
from support import cli

from feedlabel.errors import FeedlabelError
from feedlabel.schemas import DeadLetter, Item, Result
from feedlabel.settings import Settings

MESSAGES = {
    "item": Item(id="1", text="a", created_at="2027-01-02T15:00:00Z"),
    "result": Result(id="1", kind="tweet", status="labelled", label="a", scores={"a": 1.0}),
    "dead-letter": DeadLetter(
        reason="r", topic="t", partition=0, offset=1, key=None, value=b"\xff", whole=True
    ),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_messages_meet_their_json_schema_and_survive_a_round_trip(name):
    schema, message = json.loads(cli("schema", name).stdout), MESSAGES[name]
    jsonschema.validate(json.loads(message.model_dump_json()), schema)
    assert type(message).model_validate_json(message.model_dump_json()) == message
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({}, schema)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"text": "short"}, "tweet"),
        ({"text": "short", "title": " "}, "tweet"),
        ({"text": "short", "title": "A title"}, "article"),
        ({"text": "long " * 300}, "article"),
    ],
)
def test_an_items_shape_decides_its_kind(fields, kind):
    assert Item.from_fields({"id": 1, "unknown": True, **fields}).kind == kind


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "feedlabel.toml").write_text('kafka = "file:1"\nprefix = "file"\ndevice = "cpu"\n')
    monkeypatch.setenv("FEEDLABEL_KAFKA", "variable:1")
    monkeypatch.setenv("FEEDLABEL_PREFIX", "variable")
    settings = Settings.load(prefix="flag", kafka=None)
    assert (settings.prefix, settings.kafka, settings.device) == ("flag", "variable:1", "cpu")


def test_an_unknown_setting_is_an_error_with_a_suggestion(monkeypatch):
    monkeypatch.setenv("FEEDLABEL_KAKFA", "a:1")
    with pytest.raises(FeedlabelError, match=r"FEEDLABEL_KAKFA.*kafka"):
        Settings.load()


def test_a_bad_redis_url_is_refused_without_showing_its_password():
    with pytest.raises(FeedlabelError, match="redis") as raised:
        Settings.load(redis="redis://:hunter2/x@host")
    assert "hunter2" not in str(raised.value)
