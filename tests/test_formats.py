"""Spreadsheets, databases, plain text, folders, dates, limits, and CSV output."""

import csv
import gzip
import io
import json
import resource
import sqlite3
import subprocess
import sys
import zipfile
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from payloads import rss, status
from pyarrow import parquet
from support import SHARED, cli, needs_shared

from feedlabel.errors import InputError
from feedlabel.producer import BadRow, ReadOptions, Row, read
from feedlabel.training import read_examples

TABLE = [("ID", "Tweet", "Our Rating"), ("007", "Caf\u00e9", "FALSE"), ("9007199254740993", "=1+1", "NA")]


def fields(entries):
    return [
        (each.item.id, each.item.text, each.label) if isinstance(each, Row) else each.cause
        for each in entries
    ]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
            cell.number_format = "000" if cell.value == 7 else cell.number_format
    book.save(file)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def as_parquet():
    parquet.write_table(
        pyarrow.table({column[0]: column[1:] for column in zip(*TABLE, strict=True)}), file := io.BytesIO()
    )
    return file.getvalue()


TSV = "".join("\t".join(row) + "\r\n" for row in TABLE)
RECORDS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
SAVED = {
    "a.xlsx": workbook(posts=[("Export",), (), *TABLE, ()]),
    "a.xlsx.gz": gzip.compress(workbook(posts=TABLE)),
    "a.parquet": as_parquet(),
    "a.txt": TSV.encode("utf-16"),
    "a.json": json.dumps(RECORDS, indent=1).encode(),
    "a.json.gz": gzip.compress(json.dumps(RECORDS).encode()),
    "a.jsonl": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "a.zip": zipped({"export/a.tsv": TSV, "README.txt": "About"}),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_table_reads_alike_in_every_format(rows, name):
    assert fields(rows(SAVED[name], name)) == TABLE[1:]


def test_excel_numbers_keep_their_zeros_and_a_rounded_id_is_refused(rows):
    found = fields(rows(workbook(posts=[("id", "text"), (7, 42), (1234567890123456789, "a")]), "a.xlsx"))
    assert found[0] == ("007", "42", None)
    assert "rounded" in found[1]
    assert "rounded" in fields(rows("id,text\n1.23457E+18,a\n"))[0]


def test_two_sheets_with_text_need_one_to_be_named(rows):
    with pytest.raises(InputError, match=r"first, second.*--table"):
        rows(workbook(first=TABLE, second=TABLE[:2]), "a.xlsx")
    assert len(rows(workbook(first=TABLE, second=TABLE[:2]), "a.xlsx", table="Second")) == 1


def test_nela_gt_is_read_from_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "nela.db")) as database, database:
        database.execute("CREATE TABLE newsdata (id, date, source, title, content)")
        database.execute("INSERT INTO newsdata VALUES ('a', '2019-01-01', 's', 'Title', 'Body')")
    [row] = read([tmp_path / "nela.db"])
    assert (row.item.title, row.item.text, row.item.source) == ("Title", "Body", "s")


def test_plain_text_is_an_item_on_each_line_and_a_table_is_not_taken_for_it(rows):
    lines = ["Well, hello", '"Quoted", she said', "[deleted]", "content"]
    assert [row.item.text for row in rows("\n\n".join(lines), "posts.txt")] == lines
    with pytest.raises(InputError, match=r"who, said.*--plain"):
        rows("who,said\nsam,hello\n", "posts.txt")
    assert len(rows("who,said\nsam,hello\n", "posts.txt", plain=True)) == 2


def test_a_folder_and_its_zip_give_a_label_for_each_subfolder(rows, tmp_path):
    files = {
        "set/Real/1.txt": "Caf\u00e9 \u201copen\u201d\r\nhttps://example.org/1\r\nBody".encode("cp1252"),
        "set/Fake/kept/1.txt": b"Title\nBody",
        "set/Fake/rejected/2.txt": b"No",
        "set/notes.pdf": b"",
        "__MACOSX/set/Real/._1.txt": b"\0",
    }
    for name, content in files.items():
        (tmp_path / "folder" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / name).write_bytes(content)
    options = {"exclude": ("Rejected",), "titles": "first-line"}
    for found in (
        rows(zipped(files), "set.zip", **options),
        list(read([tmp_path / "folder"], ReadOptions(**options))),
    ):
        assert fields(found) == [("Fake/kept/1", "Body", "Fake"), ("Real/1", "Body", "Real")]
        assert (found[1].item.title, found[1].item.url) == (
            "Caf\u00e9 \u201copen\u201d",
            "https://example.org/1",
        )


def test_titles_may_be_in_a_sibling_folder(rows):
    files = {"a/1.txt": "Body", "a_titles/1.txt": "Title", "b/1.txt": "Body"}
    titled, missing = rows(zipped(files), "set.zip", titles="*_titles")
    assert (titled.item.title, titled.label) == ("Title", "a")
    assert "b_titles/1.txt, is missing" in missing.cause


@needs_shared
@pytest.mark.parametrize(
    ("published", "options", "cleaned"),
    [
        (
            "golbeck-FakeNewsData.zip",
            {"exclude": ("rejected", "ditched"), "titles": "first-line"},
            "articles/golbeck.jsonl",
        ),
        (
            "Horne2017_FakeNewsData.zip",
            {"include": ("Random*",), "titles": "*_titles"},
            "articles/horne.jsonl",
        ),
        ("Constraint_Val.csv", {}, "tweets/constraint.val.jsonl"),
    ],
)
def test_the_published_sets_load_as_their_authors_released_them(published, options, cleaned):
    def contents(examples):
        return Counter(
            (e.label.lower(), *(" ".join((t or "").split()) for t in (e.item.title, e.item.text)))
            for e in examples
        )

    found = contents(read_examples([SHARED / "data/published" / published], ReadOptions(**options)))
    assert list(found - contents(expected := read_examples([SHARED / "data" / cleaned]))) == []
    assert found.total() == len(expected)


@pytest.mark.parametrize(
    ("written", "order"),
    [
        *(
            (each, None)
            for each in (
                "2027-01-02",
                "2027-01-02T01:00:00+01:00",
                "2 January 2027",
                "Jan 2, 2027",
                "2027/01/02",
            )
        ),
        *(
            (each, None)
            for each in ("Sat Jan 02 00:00:00 +0000 2027", "1798848000", "1798848000000", "46389")
        ),
        ("02.01.2027", "day-first"),
        ("1/2/27", "month-first"),
        ("2027-01-01 16:00 PST", None),
    ],
)
def test_dates_are_read_in_any_common_spelling(rows, written, order):
    assert rows(f'text,date\na,"{written}"', dates=order)[0].item.created_at == datetime(
        2027, 1, 2, tzinfo=UTC
    )


def test_an_ambiguous_date_is_not_guessed_and_costs_no_item(rows):
    assert [row.item.created_at for row in rows("text,date\na,01/02/2027\nb,soon")] == [None, None]


@given(
    name=st.sampled_from([*SAVED, "a.rss"]),
    changes=st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), max_size=4),
)
def test_a_damaged_file_gives_entries_or_a_clear_error(rows, name, changes):
    content = bytearray(SAVED.get(name) or rss({"a": "b"}).encode())
    for where, replacement in changes:
        content[int(where * len(content)) : int(where * len(content)) + 2] = replacement
    with suppress(InputError):
        assert all(isinstance(entry, Row | BadRow) for entry in rows(bytes(content), name))


OVER_THE_LIMIT = {
    "item.csv": (lambda: b"text\n" + b"x" * 1_100_000, "the limit is 1,000,000"),
    "line.jsonl": (lambda: b'{"text": "' + b"x" * 60_000_000, "limit of 8,000,000"),
    "value.json": (lambda: b'[{"text": "' + b"x" * 60_000_000, "over 8,000,000"),
    "nested.json": (lambda: b'[{"a":' * 1_000_000, "nested too deeply"),
    "bomb.csv.gz": (lambda: gzip.compress(b"text\n") + gzip.compress(b"x" * 10**7) * 2000, "200 times"),
    "bomb.zip": (lambda: zipped({"a/1.txt": b"x" * 50_000_000}), "200 times"),
    "entities.rss": (lambda: b'<?xml version="1.0"?><!DOCTYPE r [<!ENTITY a "b">]><rss/>', "entities"),
    "large.rss": (lambda: b"<rss>" + b" " * 40_000_000, "limit of 32,000,000"),
    "tags.jsonl": (lambda: json.dumps(status(1, "<div>" * 500_000)).encode(), "30,000 tags"),
}


@pytest.mark.parametrize("name", OVER_THE_LIMIT)
def test_input_past_a_limit_is_refused_within_500_mb_and_15_cpu_seconds(tmp_path, name):
    make, cause = OVER_THE_LIMIT[name]
    (tmp_path / name).write_bytes(make())

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    script = (
        "import sys; from feedlabel.producer import read; print(*(row.cause for row in read(sys.argv[1:])))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / name], preexec_fn=cap, capture_output=True, text=True
    )
    (tmp_path / name).unlink()
    assert cause in (done.stdout or done.stderr.splitlines()[-1])


def test_classify_writes_csv_in_which_posts_are_only_text_and_keeps_columns(tmp_path, bundle):
    texts = ["=HYPERLINK(1) rain", "@sam soup;=1", "goal \x1b[2J<script>"]
    lines = [{"id": f"0{n}", "text": text, "label": "theirs", "likes": -n} for n, text in enumerate(texts)]
    lines[2]["late"] = [1]
    arguments = ("classify", "-", "--model", bundle, "--csv", tmp_path / "out.csv", "--keep-columns")
    assert cli(*arguments, stdin="\n".join(map(json.dumps, lines))).returncode == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file))
    assert {row["decided_by"] for row in written} == {"transformer"}
    assert [row["text"] for row in written] == [
        "'=HYPERLINK(1) rain",
        "'@sam soup;=1",
        "goal \ufffd[2J<script>",
    ]
    assert [
        (row["id"], row["label"], row["input_label"], row["likes"], row["late"]) for row in written[1:]
    ] == [
        ("01", "food", "theirs", "-1", ""),
        ("02", "sport", "theirs", "-2", "[1]"),
    ]
    assert float(written[0]["score_weather"]) > 0.5


def test_a_note_that_begins_like_a_header_is_passed_over(rows):
    assert fields(rows("Title,My export\nDate,2027-01-02\n\nid,text\n1,hello\n")) == [("1", "hello", None)]


def test_quotes_in_a_tsv_file_swallow_no_rows(rows):
    found = rows('id\ttext\n1\t"open\n2\tplain\n3\tsize 5"\n', "a.tsv")
    assert [row.item.text for row in found] == ['"open', "plain", 'size 5"']


def test_an_export_with_a_title_and_a_twitter_archive_give_their_posts(rows):
    export = '{"title": "Mine", "posts": [{"id": 1, "text": "a", "title": NaN}]}'
    archive = 'window.YTD.tweets.part0 = [\n {"tweet": {"id_str": "1", "full_text": "a"}}\n]'
    for [row] in (rows(export, "a.json"), rows(archive, "tweets.js")):
        assert (row.item.id, row.item.text, row.item.title) == ("1", "a", None)


def test_nanoseconds_in_parquet_cost_no_row(rows):
    table = pyarrow.table(
        {"text": ["a"], "date": pyarrow.array([1798848000_000000789], pyarrow.timestamp("ns"))}
    )
    parquet.write_table(table, file := io.BytesIO())
    assert rows(file.getvalue(), "a.parquet")[0].item.created_at == datetime(2027, 1, 2, tzinfo=UTC)
