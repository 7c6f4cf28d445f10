import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedlabel.errors import InputError
from feedlabel.producer import Entry, Row, read

CLEAN = 'id,text\n007,"Caf\u00e9, \u201copen\u201d"\n9007199254740993,"two\nlines"\n'
EXPECTED = [("007", "Caf\u00e9, \u201copen\u201d"), ("9007199254740993", "two\nlines")]


def pairs(rows):
    return [(row.item.id, row.item.text) if isinstance(row, Row) else row.place.split()[-1] for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(',"', ';"').replace("id,", "id;"),
        CLEAN.replace(',"', '\t"').replace("id,", "id\t"),
        CLEAN.replace("id,text", " ID , Tweet"),
        f"Export of posts,\n\n{CLEAN},\n\n",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(rows, content):
    assert pairs(rows(content)) == EXPECTED


def test_json_lines_keep_every_digit_of_a_numeric_id(rows):
    assert pairs(rows('{"id": 9007199254740993, "text": "a"}\n', "a.jsonl")) == [("9007199254740993", "a")]


def test_half_an_emoji_is_replaced(rows):
    assert pairs(rows('{"id": "1", "text": "fine\\ud83d then"}', "a.jsonl")) == [("1", "fine\ufffd then")]


@pytest.mark.parametrize(
    "bad", ['{"id": "2", "te', "[]", '{"id": "2", "text": null}', '{"id": 2.5, "text": "a"}', "[" * 100_000]
)
def test_a_bad_json_line_is_named_and_its_neighbours_are_read(rows, bad):
    content = f'{{"id": "1", "text": "a"}}\n{bad}\n{{"id": "3", "text": "c"}}\n'
    assert pairs(rows(content, "a.jsonl")) == [("1", "a"), "2", ("3", "c")]


@pytest.mark.parametrize("bad", ['2,"never closed', "2,too,many", "2"])
def test_a_bad_csv_row_is_named_and_swallows_no_others(rows, bad):
    assert pairs(rows(f'id,text\n1,a\n{bad}\n3,c\n4,"d"\n')) == [("1", "a"), "3", ("3", "c"), ("4", "d")]


def test_an_item_with_no_id_gets_the_same_one_from_any_file(rows):
    first, second = rows("text\nhello, world\nother\n")
    [again] = rows('{"text": "hello, world"}', "a.jsonl")
    assert first.item.id == again.item.id != second.item.id


def test_an_ambiguous_text_column_is_refused_until_it_is_named(rows):
    with pytest.raises(InputError, match=r"body, content.*--text-column"):
        rows("id,body,content\n1,a,b\n")
    assert pairs(rows("id,body,content\n1,a,b\n", text_column="content")) == [("1", "b")]


def test_a_table_with_no_text_column_lists_those_it_has(rows):
    with pytest.raises(InputError, match="found who, said"):
        rows("who,said\nsam,hello\n")


def test_a_cut_off_gzip_file_is_an_error(rows):
    with pytest.raises(InputError, match="Cannot read"):
        rows(gzip.compress(CLEAN.encode() * 50)[:-20])


def test_a_missing_file_is_refused_before_any_row_is_read(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    with pytest.raises(InputError, match="No such file"):
        read([tmp_path / "a.csv", tmp_path / "b.csv"])


PROSE = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(' ,;"\n'), min_size=1)


@given(texts=st.lists(PROSE.map(lambda text: f"x{text}"), min_size=1), separator=st.sampled_from(",;\t|"))
def test_whatever_csv_and_json_write_is_read_back(rows, texts, separator):
    expected = [(str(number), text) for number, text in enumerate(texts)]
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("id", "text"), *expected])
    assert pairs(rows(table.getvalue().encode("utf-8-sig"))) == expected
    assert (
        pairs(rows("\n".join(json.dumps({"id": i, "text": t}) for i, t in expected), "a.jsonl")) == expected
    )


@given(start=st.sampled_from([b"", b"id,text\n", b'{"text": ']), noise=st.binary())
def test_noise_gives_rows_or_a_clear_error(rows, start, noise):
    try:
        assert all(isinstance(row, Entry) for row in rows(start + noise))
    except InputError as error:
        assert "Cannot read" in str(error)


def test_a_title_alone_will_do_but_not_beside_a_column_that_may_be_the_body(rows):
    assert rows("id,title\n1,a\n")[0].item.title == "a"
    with pytest.raises(InputError, match="found id, title, story"):
        rows("id,title,story\n1,a,b\n")
    assert pairs(rows("id,title,story\n1,a,b\n", text_column="story")) == [("1", "b")]


def test_utf_8_that_begins_long_after_the_start_is_read_as_such(rows, capsys):
    content = "id,text\n" + "1,plain words\n" * 30_000 + "2,caf\u00e9\n"
    assert pairs(rows(content))[-1] == ("2", "caf\u00e9")
    assert capsys.readouterr().err == ""


def test_a_missing_text_column_lists_the_header_and_not_a_row_with_bars(rows):
    with pytest.raises(InputError, match=r"found Post, Irony\."):
        rows("Post,Irony\nhello,a\none|two|three,b\n")
