"""What is particular to the DuckDB engine."""

import stat
from contextlib import closing

import duckdb
import pytest

from spanreel.model.errors import BadInput, ConfigError
from spanreel.model.query import Page, RunFilter
from spanreel.storage import run_rows
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.store import DuckDBStore
from tests.storage.records import batch, call, span


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(DuckDBStore(tmp_path_factory.mktemp("store"))) as store:
        store.write(batch(span("r")))
        yield store


def sql(store, text):
    return store.query(text, projects=None, hidden_projects=(), max_rows=10, timeout_seconds=10)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM read_blob('traces.duckdb')",
        "SELECT * FROM 'notes.csv'",
        "SELECT * FROM live.records",
        "SELECT * FROM live.main.runs",
        "SELECT (SELECT count(*) FROM duckdb_tables)",
        "SELECT * FROM duckdb_settings()",
        "FROM checkpoint()",
        "FROM query('SELECT 1')",
        "FROM range((SELECT count(*) FROM glob('*')))",
        "SELECT current_setting('temp_directory')",
        "SELECT id.stats() FROM runs",
        "SELECT unpacked(1, 0)",
        "SELECT list_transform([1], lambda n: n.UNPACKED(0))",
        "SELECT found_in_pack('', '[]', true)",
        "SELECT pg_get_viewdef(1)",
        "SHOW ALL TABLES",
        "DESCRIBE live.records",
        "SET threads = 1",
        "PRAGMA database_list",
        "EXPLAIN ANALYZE DELETE FROM live.runs",
        "COMMIT; DELETE FROM live.runs",
        "COPY runs TO 'out.csv'",
        "ATTACH 'control.duckdb'",
        "WITH gone AS (DELETE FROM runs RETURNING *) SELECT * FROM gone",
        'WITH "a.csv" AS (SELECT * FROM "a.csv") SELECT * FROM "a.csv"',
        "SELECT * FROM (WITH duckdb_views AS (SELECT 1) SELECT 1), duckdb_views",
        "SELECT * FROM (WITH records AS (SELECT 1) SELECT 1), records",
        "SELECT * FROM (WITH cursor AS (SELECT 1) SELECT 1), cursor",
        "SELECT 1\0; DELETE FROM live.runs",
    ],
)
def test_sql_reaches_nothing_but_the_views(store, text):
    with pytest.raises(BadInput):
        sql(store, text)
    assert sql(store, "SELECT count(*) FROM runs").rows == [[1]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("SELECT 9223372036854775807", 9223372036854775807),
        ("SELECT sum(n) FROM range(4) t(n)", 6),
        ("SELECT 'nan'::DOUBLE", {"$double": "NaN"}),
        ("SELECT 1.5", 1.5),
        ("SELECT {'a': [1]}", {"a": [1]}),
        ("SELECT 'ab'::BLOB", {"$bytes": "YWI="}),
        ("SELECT TIMESTAMP '2027-01-02 03:04:05'", "2027-01-02T03:04:05.000000"),
        ("SELECT DATE '2027-01-02'", "2027-01-02"),
        ("SELECT count(*) FROM runs WHERE start_at > now() - INTERVAL 1 DAY -- today", 1),
        ("SELECT max(x) FROM unnest([1, 2]) t(x)", 2),
        (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) SELECT max(i) FROM n",
            3,
        ),
        ("SELECT count(*) > 20 FROM (DESCRIBE runs)", True),
    ],
)
def test_sql_answers_in_strict_json(store, text, value):
    assert sql(store, text).rows == [[value]]


def test_migrations_run_in_order_and_a_failed_one_leaves_nothing(tmp_path):
    path, first = tmp_path / "a.duckdb", "CREATE TABLE t AS SELECT 1 AS a"
    Database(path, [first]).close()
    with pytest.raises(ConfigError):
        Database(path, [first, "ALTER TABLE t ADD b INTEGER; SELECT error('no')"])
    with closing(Database(path, [first, "ALTER TABLE t ADD b INTEGER DEFAULT 2"])) as database:
        assert database.rows("SELECT * FROM t") == [(1, 2)]
    with pytest.raises(ConfigError, match="Upgrade Spanreel"):
        Database(path, [first])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "traces.duckdb").write_text("notes" * 4000)
    with pytest.raises(ConfigError, match=r"traces\.duckdb"):
        DuckDBStore(tmp_path)
    assert (tmp_path / "traces.duckdb").read_text() == "notes" * 4000


def test_a_run_that_arrives_in_pieces_is_summarised_in_linear_time(tmp_path, monkeypatch):
    summarised, summarize = [], run_rows.summarize
    monkeypatch.setattr(
        run_rows, "summarize", lambda records: summarised.append(len(records)) or summarize(records)
    )
    monkeypatch.setattr("spanreel.storage.duckdb.summaries._QUIET_SECONDS_PER_RECORD", 1)
    with closing(DuckDBStore(tmp_path)) as store:
        for piece in range(50):
            store.write(batch(*(call("r", f"c{piece}.{n}") for n in range(100))))
            store._summaries.settle(everything=False)
    assert sum(summarised) < 4 * 5000
    with closing(DuckDBStore(tmp_path)) as store:
        assert store.find(RunFilter(), Page())[0][0].llm_calls == 5000


def test_a_backup_holds_everything_written_before_it(store):
    folder = store._database.path.parent / "backup"
    folder.mkdir()
    store.backup(folder)
    with closing(DuckDBStore(folder)) as restored:
        assert restored.load(("p", "r")) == store.load(("p", "r"))
    with duckdb.connect(folder / "traces.duckdb", read_only=True) as plain:
        assert plain.execute("SELECT id FROM runs").fetchall() == [("r",)]


def test_an_answer_ends_before_the_row_that_passes_its_limit_in_bytes(store, monkeypatch):
    monkeypatch.setattr("spanreel.storage.cells.MAX_RESULT_BYTES", 3500)
    answer = sql(store, "SELECT repeat('a', 1000) FROM range(4)")
    assert (len(answer.rows), answer.truncated) == (3, True)
    assert not sql(store, "SELECT repeat('a', 1000) FROM range(3)").truncated


def test_a_large_run_loads_with_the_summary_of_all_its_records(tmp_path):
    with closing(DuckDBStore(tmp_path)) as store:
        store.write(batch(span("large"), *(call("large", str(n), said="Hi", at=n) for n in range(600))))
        [listed], _ = store.find(RunFilter(), Page())
        assert store.load(listed.key)[0] == listed
        store.write(batch(call("large", "late", at=700)))
        assert store.load(listed.key)[0].llm_calls == 601
