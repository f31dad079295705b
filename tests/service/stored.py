"""Puts runs into a server, and looks for text in its files."""

import shutil
import tempfile
from pathlib import Path

import duckdb

from tests.storage.records import batch, span


def put(server, *records):
    server.backend.store.write(batch(*records))


def turn(run, person=None, session=None, words="", **fields):
    named = {"user.id": person, "session.id": session, "spanreel.turn.user_text": words}
    return span(run, attributes={key: value for key, value in named.items() if value}, **fields)


def ids(server, **params):
    return sorted(run["id"] for run in server.get("/runs", limit=200, **params))


def all_text(folder):
    """Every byte, and every value of every table, since compression hides text from a search of bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, "copy")))
        found = [path.read_bytes().decode("latin-1") for path in copy.rglob("*") if path.is_file()]
        for path in list(copy.glob("*.duckdb")):
            with duckdb.connect(path) as file:
                for (table,) in file.execute("SHOW TABLES").fetchall():
                    found.append(str(file.execute(f"FROM {table}").fetchall()))
    return "".join(found)


def deleted_rows(path):
    """Rows that the file holds and no query shows."""
    with tempfile.TemporaryDirectory() as scratch, duckdb.connect(shutil.copy(path, scratch)) as file:
        sizes = file.execute("SELECT table_name, estimated_size FROM duckdb_tables()").fetchall()
        return sum(size - file.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name, size in sizes)
