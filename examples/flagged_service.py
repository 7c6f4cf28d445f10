"""A review queue: the items now labelled fake or satire, kept in SQLite and served over HTTP.

    python examples/flagged_service.py flagged.db --port 8080

GET /flagged lists the newest 100, and GET /items/ID gives any item's latest result.
"""

import json
import sqlite3
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import typer

from feedlabel.client import Client, Result
from feedlabel.errors import FeedlabelError

FLAGGED = ("fake", "satire")
_TABLES = """
    pragma journal_mode = wal;
    create table if not exists flagged (id text primary key, label text, labelled_at text);
    create index if not exists newest on flagged (labelled_at);
    create table if not exists reader (name text);
"""


def follow(client: Client, database: Path) -> None:
    """Kafka keeps the position. It is filed under a name in the database, so a new database starts afresh."""
    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.execute("insert into reader select ? where not exists (select * from reader)", [uuid.uuid4().hex])
        [name] = db.execute("select name from reader").fetchone()
        with closing(client.results(group=f"{client.settings.prefix}.flagged.{name}")) as results:
            for result in results:
                apply(db, result)


def apply(db: sqlite3.Connection, result: Result) -> None:
    """The last result for an id decides, so those that a restart repeats do no harm."""
    if result.label in FLAGGED:
        row = (result.id, result.label, result.labelled_at.isoformat())
        db.execute("insert or replace into flagged values (?, ?, ?)", row)
    else:  # retracted, or edited into something else
        db.execute("delete from flagged where id = ?", [result.id])


def answer(client: Client, database: Path, path: str) -> tuple[int, object]:
    if path == "/flagged":
        with closing(sqlite3.connect(database)) as db:
            rows = db.execute("select id, label from flagged order by labelled_at desc limit 100")
            return 200, [{"id": item_id, "label": label} for item_id, label in rows]
    if path.startswith("/items/") and (result := client.lookup(unquote(path.removeprefix("/items/")))):
        return 410 if result.status == "retracted" else 200, result.model_dump(mode="json")
    return 404, {"error": "not found"}


def main(database: Path, port: int = 8080) -> None:
    with closing(sqlite3.connect(database)) as db:
        db.executescript(_TABLES)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                status, body = answer(client, database, self.path)
            except FeedlabelError as error:
                status, body = 503, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() + b"\n")

    with Client() as client:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"Serving http://127.0.0.1:{server.server_port}/flagged", flush=True)
        follow(client, database)


if __name__ == "__main__":
    try:
        typer.run(main)
    except (FeedlabelError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
