"""The trace store on one DuckDB file.

Locks are taken in this order: `_maintenance`, the summaries' lock, the pause of commits, then a cursor.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Meter
from spanreel.model.errors import TryAgain
from spanreel.model.query import Table
from spanreel.model.run import Run
from spanreel.model.settings import Limits
from spanreel.storage import run_rows
from spanreel.storage.dialect import Statement
from spanreel.storage.duckdb import pack_sql, packs, user_sql
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement, execute_with, insert
from spanreel.storage.duckdb.rewrite import Rewrite
from spanreel.storage.duckdb.schema import MIGRATIONS
from spanreel.storage.duckdb.summaries import Summaries, delete_by_seq
from spanreel.storage.duckdb.writer import Writer
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import SPAN, RunRecords, digest, key_digest, table_of
from spanreel.storage.sql_store import SqlStore, rederived_outlines

FILE_NAME = "traces.duckdb"
DEFAULT_MEMORY_LIMIT = "640MB"

_KEYS = pa.schema([("project_id", pa.string()), ("run_id", pa.string()), ("key_hash", pa.int64())])
_OUTLINES = pa.schema([("seq", pa.int64()), ("outline", pa.string())])
_LARGE_RUN = 512
_STEP_SPANS = 4096
"""How much of a long job is done at a time, between which other work gets its turn."""


class DuckDBStore(SqlStore):
    prepare = staticmethod(packs.prepare_packed)

    def __init__(
        self,
        folder: Path,
        limits: Limits = Limits(),
        meter: Meter = Meter(),
        memory_limit: str = DEFAULT_MEMORY_LIMIT,
        requests_in_progress: Callable[[], int] = int,
    ) -> None:
        self._database = Database(folder / FILE_NAME, MIGRATIONS, memory_limit, pack_sql.add_functions)
        self._summaries = Summaries(self._database, self._outlines, limits.max_spans_per_run // 2)
        self._writer = Writer(
            self._database, self._summaries, limits.max_spans_per_run, meter, requests_in_progress
        )
        self._twinless_seq: int | None = 0
        self._maintenance = threading.Lock()

    def close(self) -> None:
        """Waiting writers are sent away, and a compaction or backup that is under way is cut short."""
        self._writer.commits.close()
        self._database.close()
        self._summaries.close()
        # A rewrite removes its half-made file as it ends, which must be while the folder is still ours.
        if self._maintenance.acquire(timeout=0.5):
            self._maintenance.release()

    def statement(self) -> Statement:
        sql = DuckDBStatement()
        sql.runs = self._summaries.table
        return sql

    def rows(self, sql: Statement, text: str) -> list[tuple[Any, ...]]:
        return self._database.read(text, sql.used_in(text))

    def whole_rows(self, sql: Statement, columns: Sequence[str], source: str) -> list[tuple[Any, ...]]:
        return self._database.read_with(partial(pack_sql.whole_rows, columns, source, sql.used_in(source)))

    def settle(self) -> None:
        self._summaries.catch_up()

    def may_have_twins(self) -> bool:
        """Looks only at the calls of runs that have changed since it last found none."""
        checked, settled = self._twinless_seq, self._summaries.settled_seq
        if checked is None or self._summaries.table != "runs":
            return True
        if checked < settled:
            calls = "SELECT unnest(twins) AS twin FROM runs"
            if self._database.read(
                f"""SELECT 1 FROM ({calls}) WHERE twin IN ({calls} WHERE last_seq > {checked})
                GROUP BY twin HAVING count(*) > 1 LIMIT 1""",
                None,
            ):
                self._twinless_seq = None
            elif self._twinless_seq == checked:
                self._twinless_seq = settled
        return self._twinless_seq is None

    def origins(self, digests: set[int]) -> dict[int, Any]:
        found = super().origins(digests)
        if digests - found.keys() - {0}:
            raise TryAgain("The run was changed or deleted while it was being read. Try again.")
        return found

    def narrow(self, keys: Collection[RunKey]) -> str:
        return self._summaries.seq_range(keys)

    def current_summary(self, key: RunKey, records: RunRecords) -> Run | None:
        if len(records.latest) < _LARGE_RUN:
            return None
        text = f"SELECT summary, {', '.join(run_rows.TEXTS)} FROM runs WHERE last_seq = {records.last_seq:d}"
        return next((run_rows.decode_run(*row) for row in self._database.read(text)), None)

    def _outlines(self, keys: Collection[RunKey], narrow: str) -> dict[RunKey, RunRecords]:
        return self.read_records(keys, payloads=False, narrow=narrow)

    def commit(self, *prepared: Prepared) -> None:
        self._writer.commit(*prepared)

    def locate(self, run_ids: Collection[str]) -> list[RunKey]:
        wanted = set(run_ids)
        unsettled = self._summaries.unsettled(wanted)
        return sorted(unsettled.union(self._summaries.stored(wanted)))

    def query(
        self,
        sql: str,
        *,
        projects: Collection[str] | None,
        hidden_projects: Collection[str],
        max_rows: int,
        timeout_seconds: float,
    ) -> Table:
        self._summaries.settle(everything=True)
        with self._database.cursor(pooled=False) as cursor:
            return user_sql.run(cursor, sql, projects, hidden_projects, max_rows, timeout_seconds)

    def rederive(self, derive: Callable[[Batch], None]) -> Iterator[tuple[int, int]]:
        self._summaries.settle(everything=True)
        sizes = self._database.rows("SELECT project_id, id, span_count + 1 FROM runs ORDER BY first_seq")
        step: list[RunKey] = []
        spans = 0
        yield 0, len(sizes)
        for done, (project_id, run_id, size) in enumerate(sizes, 1):
            step.append((project_id, run_id))
            spans += size
            if spans >= _STEP_SPANS or done == len(sizes):
                self._rederive(step, derive)
                step, spans = [], 0
                yield done, len(sizes)

    def _rederive(self, keys: list[RunKey], derive: Callable[[Batch], None]) -> None:
        with self._maintenance, self._summaries.lock:
            self._summaries.settle(everything=True)
            stored = self._summaries.stored(run_id for _, run_id in keys)
            rows = [stored[key] for key in keys if key in stored]
            if not rows:
                return
            # Records that arrive from now on are summarised later, as usual.
            within = f"seq BETWEEN {min(r.first_seq for r in rows)} AND {self._summaries.settled_seq}"
            runs = self.read_records(keys, payloads=True, narrow=f"{within} AND {self.narrow(keys)}")
            changed = [change for run in runs.values() for change in rederived_outlines(run, derive)]
            summaries = table_of(run_rows.rows_of(runs), run_rows.SCHEMA)
            with self._database.transaction() as cursor:
                if changed:
                    text = f"""UPDATE records SET outline = incoming.outline FROM incoming
                        WHERE records.seq = incoming.seq AND type <> {packs.PACK}
                            AND records.seq BETWEEN {min(changed)[0]} AND {max(changed)[0]}"""
                    execute_with(cursor, text, table_of(changed, _OUTLINES))
                delete_by_seq(cursor, "runs", "last_seq", [stored[key].last_seq for key in runs])
                insert(cursor, "runs", summaries)
            self._twinless_seq = None  # New rules may find twins among runs that were checked.

    def delete(self, keys: Collection[RunKey], *, forever: bool) -> int:
        listed = list(keys)
        return sum(
            self._delete(listed[at : at + _STEP_SPANS], forever) for at in range(0, len(listed), _STEP_SPANS)
        )

    def _delete(self, keys: list[RunKey], forever: bool) -> int:
        doomed = table_of([(*key, key_digest(key)) for key in keys], _KEYS)
        sql = DuckDBStatement()
        hashed = sql.one_of("run_hash", [digest(run_id) for _, run_id in keys])
        with self._maintenance, self._summaries.lock, self._writer.commits.paused():
            within = self.narrow(keys)
            with self._database.transaction() as cursor:
                execute_with(cursor, "CREATE TEMP TABLE doomed AS SELECT * FROM incoming", doomed)
                named = "IN (SELECT project_id, run_id FROM doomed)"
                records = f"FROM records WHERE {within} AND {hashed} AND (project_id, run_id) {named}"
                count = f"SELECT count(DISTINCT (project_id, run_id, id)) {records} AND type = {SPAN}"
                [(spans,)] = cursor.execute(count, sql.parameters).fetchall()
                cursor.execute(f"DELETE {records}", sql.parameters)
                cursor.execute(
                    f"DELETE FROM runs WHERE {hashed} AND (project_id, id) {named}", sql.parameters
                )
                cursor.execute(f"DELETE FROM stale_runs WHERE (project_id, id) {named}")
                if forever:
                    cursor.execute("INSERT INTO erased_runs SELECT key_hash, false FROM doomed")
                cursor.execute("DROP TABLE doomed")
            self._summaries.forget(keys)
            if forever:
                self._writer.erased.update(map(key_digest, keys))
        return int(spans)

    def erased(self, keys: Collection[RunKey]) -> set[RunKey]:
        return self._writer.erased_among(keys)

    def holds_erased_bytes(self) -> bool:
        return bool(self._database.rows("SELECT 1 FROM erased_runs WHERE NOT purged LIMIT 1"))

    def size_bytes(self) -> int:
        database = self._database
        # The log is not compressed, so while it is long it says little about the space that its data needs.
        if database.block_bytes() / 10 < database.log_bytes() < self._writer.room.free_bytes():
            with suppress(TryAgain), self._summaries.lock, self._writer.commits.paused():
                database.rows("CHECKPOINT")
        blocks = database.block_bytes()
        return blocks + min(database.log_bytes(), blocks // 10)

    def compact(self) -> None:
        with self._maintenance:
            Rewrite(self._database, self._summaries, self._writer).compact()

    def backup(self, folder: Path) -> None:
        with self._maintenance:
            Rewrite(self._database, self._summaries, self._writer).back_up(folder / FILE_NAME)
