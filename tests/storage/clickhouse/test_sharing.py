"""Collectors that share one engine and no lock."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from spanreel.model.access import ContentPolicy
from spanreel.model.batch import Resource
from spanreel.model.errors import ConfigError
from spanreel.model.query import Page, RunFilter
from spanreel.storage import run_rows
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.duckdb.store import DuckDBStore
from tests.storage.records import NOW, SECOND, batch, call, derive, span


def runs(store):
    return [replace(run, created_ns=0, updated_ns=0) for run in store.find(RunFilter(), Page())[0]]


def before_insert(store, table, interruption):
    """Holds the store up just before its next insert into a table, while something else happens."""
    insert, waiting = store.database.insert, [interruption]

    def held_up(name, rows, **options):
        if name == table and waiting:
            waiting.pop()()
        insert(name, rows, **options)

    store.database.insert = held_up


def test_shuffled_and_repeated_halves_on_two_collectors_give_the_runs_of_one(collector, tmp_path):
    def spans():
        for run in range(6):
            yield span(f"r{run}", at=run, seconds=50)
            yield from (call(f"r{run}", f"c{n}", at=run + n + 1, response=f"{run}.{n}") for n in range(9))

    pick = random.Random(1)
    sent = [*spans(), *pick.sample(list(spans()), 20)]
    pick.shuffle(sent)

    def feed(half):
        store = collector()
        for at in range(0, len(half), 10):
            store.write(batch(*half[at : at + 10]))
            listed = [run.id for run in runs(store)]
            assert set(listed) >= {s.run_id for s in half[: at + 10]}
        return store

    with ThreadPoolExecutor(2) as pool, closing(DuckDBStore(tmp_path)) as one:
        stores = list(pool.map(feed, (sent[::2], sent[1::2])))
        one.write(batch(*spans()))
        assert runs(stores[0]) == runs(stores[1]) == runs(one)
    assert stores[0]._summaries._pending() == {}


def test_what_a_dead_collector_stored_is_read_on_another(collector):
    dead, other = collector(), collector()
    dead.write(batch(span("r"), call("r")))
    dead.close()
    assert other.locate(["r"]) == [("p", "r")]
    assert [run.input_tokens for run in runs(other)] == [100]


def test_a_later_copy_wins_over_one_from_a_clock_that_is_ahead(collector):
    ahead, other = collector(), collector()
    ahead._writer._next_seq = time.time_ns() + 3600 * SECOND
    ahead.write(batch(call("r", tokens=(1, 1))))
    other.write(batch(call("r", tokens=(2, 2))))
    assert [run.input_tokens for run in runs(ahead)] == [2]


@pytest.mark.parametrize("table", ["directory", "summaries"])
@pytest.mark.parametrize("dies", [False, True])
def test_a_summary_that_is_stored_late_neither_replaces_a_newer_one_nor_stands_beside_it(
    collector, table, dies
):
    slow, quick = collector(), collector()
    slow.write(batch(call("r", at=5)))

    def overtake():
        quick.write(batch(span("r", at=0, seconds=9)))
        runs(quick)
        if dies:
            slow._directory.deleted_since = None

    before_insert(slow, table, overtake)
    if dies:
        with pytest.raises(TypeError):
            runs(slow)
    assert [(run.span_count, run.start_ns) for run in runs(quick if dies else slow)] == [(2, NOW)]


def test_a_start_that_changes_and_changes_back_leaves_one_summary(collector):
    slow, quick = collector(), collector()
    slow.write(batch(span("r", at=5)))
    slow.write(batch(call("r", "root", "elsewhere", at=0)))
    before_insert(slow, "directory", lambda: (quick.write(batch(span("r", at=5))), runs(quick)))
    assert [run.start_ns for run in runs(slow)] == [NOW + 5 * SECOND]


@pytest.mark.parametrize("first", [span, call], ids=["claimed with its records", "claimed later"])
@pytest.mark.parametrize("again", [[], [span("r", at=5)]], ids=["for good", "sent again"])
def test_a_run_that_is_deleted_while_it_is_summarised_stays_gone(collector, first, again):
    slow, other = collector(), collector()
    slow.write(batch(first("r")))

    def meanwhile():
        other.delete([("p", "r")], forever=False)
        other.write(batch(*again))

    before_insert(slow, "directory" if first is call and not again else "summaries", meanwhile)
    runs(slow)
    assert [run.start_ns for run in runs(other)] == [root.start_ns for root in again]
    assert len(slow.locate(["r"])) == len(again)


def test_a_write_that_was_under_way_during_an_erasure_is_erased_too(collector):
    slow, other = collector(), collector()
    before_insert(slow, "records", lambda: other.delete([("p", "r")], forever=True))
    slow.write(batch(span("r")))
    assert (runs(other), other.load(("p", "r")), slow.erased([("p", "r")])) == ([], None, {("p", "r")})


def test_rederiving_undoes_neither_a_later_copy_nor_a_deletion(collector):
    slow, other = collector(), collector()
    slow.write(batch(call("sent again", tokens=(1, 1)), call("deleted")))

    def meanwhile():
        other.write(batch(call("sent again", tokens=(2, 2))))
        other.delete([("p", "deleted")], forever=False)

    before_insert(slow, "records", meanwhile)
    list(slow.rederive(lambda records: derive(records, 7)))
    assert [(run.id, run.input_tokens) for run in runs(other)] == [("sent again", 2)]


def test_a_policy_holds_on_every_collector_once_it_is_set(collector):
    one, other = collector(), collector()
    assert other.policies.all() == {}
    one.policies.set("p", ContentPolicy(store=False))
    assert other.policies.all() == {"p": ContentPolicy(store=False)}


def test_a_run_that_arrives_in_pieces_is_summarised_in_linear_time(collector, monkeypatch):
    summarised, summarize = [], run_rows.summarize
    monkeypatch.setattr(run_rows, "summarize", lambda b: summarised.append(len(b)) or summarize(b))
    monkeypatch.setattr("spanreel.storage.clickhouse.summaries._QUIET_SECONDS_PER_RECORD", 1)
    store = collector()
    for piece in range(12):
        store.write(batch(*(call("r", f"c{piece}.{n}") for n in range(130))))
        store._summaries.settle(everything=False)
    assert sum(summarised) < 3 * 1560
    assert [run.llm_calls for run in runs(store)] == [1560]


def test_pages_reach_past_the_recent_runs(collector, monkeypatch):
    monkeypatch.setattr("spanreel.storage.clickhouse.store._RECENT_RUNS", 3)
    store = collector()
    store.write(batch(*(span(f"r{n}", at=n // 2, status="ok" if n else "error") for n in range(8))))
    paged, after = [], None
    for _ in range(4):
        page, after = store.find(RunFilter(), Page(limit=2, after=after))
        paged += [run.id for run in page]
    assert (paged, after) == ([f"r{n}" for n in reversed(range(8))], None)
    assert [run.id for run in store.find(RunFilter(statuses=("failed",)), Page())[0]] == ["r0"]


def test_compaction_leaves_no_trace_of_an_erased_run_in_any_part(collector, address):
    store = collector()
    theirs = Resource({"owner": "Quillon"})
    store.write(batch(call("Quillon-1", said="I am Quillon", resource=theirs), span("kept")))
    runs(store)
    size = store.size_bytes()
    store.delete([("p", "Quillon-1")], forever=True)
    assert store.size_bytes() < size
    store.compact()
    for table in ("records", "summaries", "directory", "origins"):
        rows = store.database.rows(
            f"SELECT toString(tuple(*)) FROM {store.database.name}.{table} SETTINGS apply_deleted_mask = 0"
        )
        assert rows
        assert "quillon" not in str(rows).lower()
    here = f"database = '{address.database}'"
    assert "Quillon" not in str(store.database.rows(f"SELECT command FROM system.mutations WHERE {here}"))
    if address.folder:
        parts = dict(
            store.database.rows(f"SELECT path, active FROM system.parts WHERE {here} AND table = 'records'")
        )
        [folder] = {address.folder.joinpath(path).parent for path in parts}
        assert {f"{part}/" for part in folder.glob("*_*_*_*")} == set(parts)
        assert all(parts.values())


def test_migrations_run_in_order_and_a_newer_schema_is_refused(address):
    db = f"`{address.database}`"
    first = [f"CREATE TABLE IF NOT EXISTS {db}.schema_version (version UInt32) ENGINE MergeTree ORDER BY ()"]
    second = [f"ALTER TABLE {db}.schema_version ADD COLUMN IF NOT EXISTS note String ALIAS 'added'"]
    with closing(Database(address, [first])) as database:
        database.open()
    with closing(Database(address, [first, second])) as database:
        assert database.rows(f"SELECT max(version), any(note) FROM {db}.schema_version") == [(2, "added")]
    with (
        closing(Database(address, [first])) as database,
        pytest.raises(ConfigError, match="Upgrade Spanreel"),
    ):
        database.open()
