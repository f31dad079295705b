"""The DuckDB store under kills, full disks, stalls and large spans."""

import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from benchmarks import bodies, faults
from benchmarks.traffic import Shape
from spanreel.model.errors import TryAgain
from spanreel.model.query import RunFilter
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.store import DuckDBStore
from spanreel.storage.group_commit import GroupCommit
from tests.storage.records import batch, span

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Uses Linux's limits and signals.")


@pytest.fixture
def store(tmp_path):
    with closing(DuckDBStore(tmp_path)) as store:
        yield store


def ids(store):
    return sorted(id for _, id in store.keys(RunFilter()))


@contextmanager
def no_file_can_grow():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.timeout(300)
def test_kills_lose_and_double_nothing():
    seen = faults.run(3, seed=1, scenes=("first start", "checkpoint", "erasure"))
    assert seen["spans acknowledged"] > 0


def test_a_kill_in_a_migration_leaves_the_version_before(tmp_path):
    path, first = tmp_path / "a.duckdb", "CREATE TABLE t AS SELECT 1 AS a"
    Database(path, [first]).close()
    endless = "DELETE FROM t; COPY t TO '{}/begun'; SELECT sum(hash(n)) FROM range(10000000000000) r(n)"
    program = """import pathlib, sys; from spanreel.storage.duckdb.database import Database
Database(pathlib.Path(sys.argv[1]), sys.argv[2:])"""
    with subprocess.Popen([sys.executable, "-c", program, path, first, endless.format(tmp_path)]) as process:
        try:
            faults.wait_until((tmp_path / "begun").exists, "the migration")
        finally:
            process.kill()
    with closing(Database(path, [first, "ALTER TABLE t ADD b INTEGER DEFAULT 2"])) as database:
        assert database.rows("FROM t") == [(1, 2)]


def test_a_full_disk_refuses_writes_answers_reads_and_recovers(store):
    with store._summaries.lock:
        store.write(batch(span("before")))
        with no_file_can_grow():
            for failing in (lambda: store.write(batch(span("refused"))), store.compact):
                with pytest.raises(TryAgain):
                    failing()
            assert ids(store) == ["before"]
            assert store.load(("p", "before"))[0].span_count == 1
    store.write(batch(span("after")))
    assert ids(store) == ["after", "before"]


def test_refused_writes_do_not_pile_up_in_memory(store):
    with store._summaries.lock:
        store.write(batch(span("before")))
        with no_file_can_grow():
            for request in range(12):
                with pytest.raises(TryAgain):
                    store.write(batch(*(span(f"r{request}", f"s{n}") for n in range(4096))))
            assert len(store._summaries._stale) <= 7


def test_a_failed_checkpoint_needs_no_restart(store, monkeypatch):
    monkeypatch.setattr("spanreel.storage.duckdb.database.log.disabled", True)
    store.write(batch(span("before")))
    with no_file_can_grow():
        with pytest.raises(TryAgain):
            store._database.rows("CHECKPOINT")
        assert ids(store) == ["before"]
    store.write(batch(span("after")))
    assert ids(store) == ["after", "before"]


def test_ingest_leaves_the_last_of_the_disk_for_deleting(store, monkeypatch):
    store.write(batch(span("a"), span("b")))
    monkeypatch.setattr(store._writer.room, "free_bytes", lambda: 4096)
    with pytest.raises(TryAgain, match="disk is full"):
        store.write(batch(span("c")))
    assert (store.delete([("p", "a")], forever=True), ids(store)) == (1, ["b"])


def test_a_server_starts_on_a_full_disk_and_recovers(serve, spawn):
    first = serve()
    first.post("/traces", {"trace_id": "before"})
    first.stop()
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    server = spawn(
        data_dir=first.data_dir,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard)),
    )
    refused = server.http.post("/api/v1/traces", json={"trace_id": "refused"})
    assert (refused.status_code, "Retry-After" in refused.headers) == (503, True)
    assert [run["id"] for run in server.get("/runs")] == ["before"]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    server.post("/traces", {"trace_id": "after"})
    assert [run["id"] for run in server.get("/runs")] == ["after", "before"]


def test_sigterm_under_load_and_compaction_leaves_no_process_and_loses_nothing(spawn, tmp_path):
    (tmp_path / "config.yml").write_text("service: {workers: 1}")
    server, acknowledged = spawn("--config", tmp_path / "config.yml"), []
    requests = list(bodies.protobuf(Shape(span_bytes=100_000, request_spans=48), 48))
    family = psutil.Process(server.process.pid).children

    def until_refused(call):
        with suppress(Exception):
            while True:
                acknowledged.append(call())

    with ThreadPoolExecutor() as pool:
        pool.submit(until_refused, lambda: server.send_otlp(requests[0]) and None)
        pool.submit(until_refused, lambda: server.post("/traces", {})["run"]["id"])
        pool.submit(until_refused, lambda: server.post("/compact") and None)
        try:
            faults.wait_until(lambda: family() and any(server.data_dir.glob("*.rewrite")), "a worker")
            workers = family()
        finally:
            server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
    faults.wait_until(lambda: all(map(faults.is_gone, workers)), "the workers to end")
    with closing(DuckDBStore(server.data_dir)) as store:
        assert set(filter(None, acknowledged)) <= set(ids(store))


def test_closing_releases_writers_that_wait_for_a_stalled_commit(store):
    with ThreadPoolExecutor() as pool, store._writer.commits.paused():
        writes = [pool.submit(store.write, batch(span(f"r{n}"))) for n in range(3)]
        faults.wait_until(lambda: store._writer.commits.depth == 3, "the writers")
        store.close()
        assert all("closed" in str(write.exception()) for write in writes)


def test_writers_get_a_turn_between_two_pauses():
    committed = []
    commits = GroupCommit(committed.extend)
    with commits.paused():
        threading.Thread(target=commits.submit, args=["waited"]).start()
        faults.wait_until(lambda: commits.depth, "the writer")
    with commits.paused():
        assert committed == ["waited"]


def test_a_thread_with_a_cursor_never_waits_for_one_that_waits_for_it(store):
    database = store._database
    with ThreadPoolExecutor() as pool:
        with database.cursor():
            database._broken = True
            reopening = pool.submit(database.read, "SELECT 1")
            faults.wait_until(lambda: database._cursors._owner, "the other thread")
            with database.cursor():
                time.sleep(0.01)
        assert reopening.result() == [(1,)]


def test_large_spans_stay_in_small_row_groups_through_restarts_and_compaction(tmp_path, monkeypatch):
    monkeypatch.setattr("spanreel.storage.duckdb.database._CHECKPOINT_THRESHOLD", "8MB")
    monkeypatch.setattr("spanreel.storage.duckdb.rewrite._STEP_BYTES", 8 * 2**20)
    groups = """SELECT max(rows) FROM (SELECT sum(count) AS rows FROM pragma_storage_info('records')
        WHERE column_name = 'seq' AND segment_type = 'BIGINT' GROUP BY row_group_id)"""
    for life in range(2):
        with closing(DuckDBStore(tmp_path, memory_limit="96MB")) as store:
            for n in range(30):
                store.write(batch(span("r", f"{life}.{n}", attributes={"text": f"{life}.{n:03} " * 333_333})))
            assert store._database.rows(groups)[0][0] <= 10
            store.compact()
            assert store._database.rows(groups)[0][0] <= 10
            assert len(store.load(("p", "r"))[1].spans) == 30 * (life + 1)
