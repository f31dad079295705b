"""Users' SQL on ClickHouse reaches the views, and nothing else."""

from contextlib import closing

import pytest

from spanreel.model.batch import Declaration, Event, LooseEvent, Resource, Scope
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.storage.clickhouse.store import ClickHouseStore
from spanreel.storage.duckdb.store import DuckDBStore
from spanreel.storage.views import VIEW_NAMES
from tests.storage.engines import SERVER_URL, new_database
from tests.storage.records import batch, call, span, tool


def records():
    source = {"resource": Resource({"env": "prod"}), "scope": Scope("lib")}
    return batch(
        span("r", attributes={"session.id": "s", "user.id": "ann"}, status_message="m", **source),
        call("r", said="private é", response="x", events=[Event("inner", 5000, {"k": 1})]),
        call("twin", parent=None, response="x"),
        tool("n", "t", "fetch", parent=None),
        span("n", "u"),
        Declaration("p", "n", "d", status="ok", attributes={"branch": "main"}),
        LooseEvent("p", "n", None, Event("loose", 6000, id="e", body={"b": [1]})),
        span("elsewhere", project="q"),
    )


@pytest.fixture(scope="module")
def store():
    with new_database(SERVER_URL) as address, closing(ClickHouseStore(address)) as store:
        store.write(records())
        yield store


def sql(store, text, projects=None, hidden=()):
    return store.query(text, projects=projects, hidden_projects=hidden, max_rows=50, timeout_seconds=30)


def test_the_views_are_those_of_duckdb(store, tmp_path):
    with closing(DuckDBStore(tmp_path)) as duckdb:
        duckdb.write(records())
        for view in VIEW_NAMES:
            ours, theirs = (sql(engine, f"SELECT * FROM {view}") for engine in (store, duckdb))
            assert ours.columns == theirs.columns
            assert sorted(ours.rows, key=str) == sorted(theirs.rows, key=str)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM DB.records",
        "SELECT * FROM system.tables",
        "SELECT * FROM file('notes.csv')",
        "SELECT * FROM 'notes.csv'",
        "SELECT * FROM merge(DB, '.*')",
        "SELECT * FROM numbers((SELECT count() FROM DB.records))",
        "SELECT * FROM (EXPLAIN SELECT 1)",
        "SELECT 1 IN DB.erased_runs",
        "SELECT 1 IN DB.erased_runs LIMIT 0",
        "SELECT globalNotIn(1, DB.erased_runs)",
        "WITH DB.erased_runs AS t SELECT 1 IN (t)",
        "SELECT 1 AS `a\n         Literal 1` IN DB.erased_runs",
        "SELECT file('notes.csv')",
        "SELECT arrayMap(file, ['notes.csv'])",
        "SELECT * APPLY file FROM (SELECT 'notes.csv')",
        "SELECT * REPLACE (file(a) AS a) FROM (SELECT 'notes.csv' AS a)",
        "SELECT count() OVER (ORDER BY hostName())",
        "SELECT count() OVER w FROM runs WINDOW w AS (ORDER BY hostName())",
        "SELECT number FROM numbers(2) ORDER BY number WITH FILL TO length(hostName())",
        "SELECT * FROM runs a JOIN runs b ON a.id = b.id AND a.id = hostName()",
        "SELECT quantile(uptime())(1)",
        "SELECT getSetting('max_threads')",
        "SELECT sleep(1)",
        "SELECT 1 SETTINGS max_execution_time = 0",
        "SELECT * FROM (SELECT * FROM runs SETTINGS prefer_column_name_to_alias = 0)",
        "SELECT 1 INTO OUTFILE 'out.csv'",
        "SELECT 1) UNION ALL (SELECT 2",
        "SELECT * FROM `runs (alias x)`",
        "WITH a AS (SELECT 1) INSERT INTO DB.erased_runs SELECT * FROM a",
        "SELECT 1 PARALLEL WITH DROP TABLE DB.copied",
        "SHOW TABLES",
        "DROP DATABASE DB",
    ],
)
def test_sql_reaches_nothing_but_the_views(store, text):
    with pytest.raises(BadInput) as refusal:
        sql(store, text.replace("DB", store.database.name))
    assert "has a mistake" not in str(refusal.value) or "SYNTAX_ERROR" in str(refusal.value)


@pytest.mark.parametrize(
    "prelude", ["", "WITH 'p' AS project_id", "WITH (a, b) -> 1 AS equals", "WITH calls AS (SELECT 1)"]
)
def test_no_alias_widens_a_view(store, prelude):
    assert sql(store, f"{prelude} SELECT id FROM runs", projects=["q"]).rows == [["elsewhere"]]
    assert sql(store, f"{prelude} SELECT max(user_text) FROM runs", hidden=["p"]).rows == [[None]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("SELECT 9223372036854775807", 9223372036854775807),
        ("SELECT sumIf(number, number > 1) FROM numbers(4)", 5),
        ("SELECT nan", {"$double": "NaN"}),
        ("SELECT map('a', [1.5])", {"a": [1.5]}),
        ("SELECT toDateTime('2027-01-02 03:04:05')", "2027-01-02T03:04:05.000000"),
        ("SELECT count(*) FROM runs WHERE start_at > now() - INTERVAL 1 DAY; -- today", 4),
        ("SELECT ' INSERT INTO {x:String} %s\\n' LIKE '%{x%'", 1),
        ("SELECT JSONExtractString(resource, 'env') FROM spans WHERE scope IN ('lib', 'x')", "prod"),
        ("SELECT CASE 1 WHEN 1 THEN arrayMap(x -> x + 1, [1]) END", [2]),
        ("WITH a AS (SELECT 1 AS n), b AS (SELECT 2 AS n) SELECT a.n + b.n FROM a, b", 3),
        ("WITH runs AS (SELECT 7 AS n) SELECT n FROM runs", 7),
        (
            "WITH RECURSIVE n AS (SELECT 1 i UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT max(i) FROM n",
            3,
        ),
        ("SELECT count(DISTINCT r.id) FROM runs r JOIN spans s ON s.run_id = r.id WHERE s.role = 'llm'", 2),
        ("SELECT row_number() OVER (ORDER BY id) FROM runs ORDER BY 1 DESC LIMIT 1", 4),
    ],
)
def test_sql_answers_in_strict_json(store, text, value):
    assert sql(store, text).rows == [[value]]


def test_a_cte_lends_its_name_to_no_file(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("1,2\n")
    with pytest.raises(BadInput):
        sql(store, "SELECT * FROM (WITH notes AS (SELECT 1) SELECT 1) AS a, notes")


@pytest.mark.parametrize("text", ["SELECT sumState(1)", "SELECT {name:String}", "SELECT 1 % 0"])
def test_what_cannot_be_answered_is_no_reason_to_retry(store, text):
    with pytest.raises(BadInput):
        sql(store, text)


@pytest.mark.parametrize("value", ["{}", "concat({}, toString(number))", "toLowCardinality({})"])
def test_a_repeated_value_counts_in_each_row_of_an_answer(store, monkeypatch, value):
    monkeypatch.setattr("spanreel.storage.clickhouse.user_sql.MAX_RESULT_BYTES", 10_500)
    text = value.format("repeat('a', 1000)")
    assert len(sql(store, f"SELECT {text} FROM numbers(10)").rows) == 10
    with pytest.raises(LimitExceeded, match="answer is larger"):
        sql(store, f"SELECT {text} FROM numbers(11)")


def test_an_empty_answer_has_its_columns_and_a_mistake_its_cause(store):
    assert sql(store, "SELECT id, name AS n FROM runs WHERE id = 'absent'").columns == ["id", "n"]
    with pytest.raises(BadInput, match="nothing") as mistake:
        sql(store, "SELECT nothing FROM runs")
    assert "summaries" not in str(mistake.value)
