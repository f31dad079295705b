"""Keeps the `runs` table in step with `records`.

A commit only appends records. Their runs are summarised soon after, many at once, and always before a read.
After a crash, the runs to summarise are those with records past the table's highest `last_seq`, and those in
`stale_runs`.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain
from spanreel.storage import run_rows
from spanreel.storage.duckdb.database import Cursor, Database
from spanreel.storage.duckdb.dialect import DuckDBStatement, execute_with, insert
from spanreel.storage.duckdb.packs import MOST_RECORDS, PACK
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import RunRecords, digest, table_of

log = logging.getLogger(__name__)

_ROUND_RECORDS = 8192
_ROUND_BYTES = 32 * 2**20
_ROUNDS_BEHIND = 3
"""When this many rounds are waiting, writers wait too, which bounds memory and the work left to a read."""
_IDLE_SECONDS = 1.0
_PATIENCE_SECONDS = 5
_SMALL_RUN = 128
_QUIET_SECONDS_PER_RECORD = 0.001
_STALE_RUNS = pa.schema([("project_id", pa.string()), ("id", pa.string()), ("first_seq", pa.int64())])
_WITH_UNSAVED = """(SELECT * FROM runs ANTI JOIN memory.unsaved_runs USING (project_id, id)
    UNION ALL SELECT * FROM memory.unsaved_runs)"""

ReadOutlines = Callable[[Collection[RunKey], str], dict[RunKey, RunRecords]]


class Stored(NamedTuple):
    """What the `runs` table says of a run."""

    first_seq: int
    last_seq: int
    size: int


class _Stale(NamedTuple):
    """A run with records that its row lacks."""

    first_seq: int
    last_seq: int
    records: int
    touched: float
    row: tuple[Any, ...] | None = None
    """Its row, unless the table turns out to know earlier records."""

    def can_wait(self, stored: Stored | None) -> bool:
        """A large run waits until it has grown by half or gone quiet, so that its pieces cost linear time."""
        if stored is None or stored.size < _SMALL_RUN or self.records >= stored.size / 2:
            return False
        return time.monotonic() - self.touched < stored.size * _QUIET_SECONDS_PER_RECORD


@dataclass
class Journal:
    """What summarising has changed, for a copy of the file that is being made meanwhile."""

    run_hashes: set[int] = field(default_factory=set)
    superseded: list[int] = field(default_factory=list)


class Summaries:
    def __init__(self, database: Database, read_outlines: ReadOutlines, large_run: int) -> None:
        self._database = database
        self._read_outlines = read_outlines
        self._large_run = large_run
        self.lock = threading.RLock()
        """Held by whoever changes the `runs` table."""
        self.journal: Journal | None = None
        self.table = "runs"
        """What to read runs from after `catch_up`."""
        self._state = threading.Lock()
        self._stale: dict[RunKey, _Stale] = {}
        self._rounds_waiting = 0.0
        self._recover()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._keep_up, name="summaries", daemon=True)
        self._thread.start()

    def _recover(self) -> None:
        rows = self._database.rows
        [(settled,)] = rows("SELECT coalesce(max(last_seq), 0) FROM runs")
        # A pack keeps the numbers of its deleted records, which new ones must not take.
        [(newest,)] = rows(
            f"""SELECT greatest(max(CASE WHEN type = {PACK} THEN seq + flags - 1 ELSE seq END), {settled})
            FROM records WHERE seq > {settled - MOST_RECORDS}"""
        )
        self.committed_seq: int = newest
        self.settled_seq: int = settled
        saved = rows("SELECT project_id, id, first_seq FROM stale_runs")
        self._saved_stale = {(project_id, id) for project_id, id, _ in saved}
        later = rows(
            f"""SELECT project_id, run_id, min(seq) FROM records
            WHERE seq > {settled} AND type <> {PACK} GROUP BY ALL"""
        )
        for project_id, id, first_seq in saved + later:
            self._mark((project_id, id), _Stale(first_seq, newest, self._large_run, 0))
        large = rows(f"SELECT project_id, id, span_count FROM runs WHERE span_count >= {self._large_run}")
        self._large: dict[RunKey, int] = {(project_id, id): count for project_id, id, count in large}

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(_IDLE_SECONDS)

    def note(self, prepared: Prepared, base_seq: int, *, committed: bool) -> None:
        """Takes in a batch. One whose commit failed may have reached the disk all the same."""
        now = time.monotonic()
        with self._state:
            for key, piece in prepared.pieces.items():
                first, last = base_seq + piece.first_seq, base_seq + piece.last_seq
                self._mark(key, _Stale(first, last, piece.records, now, piece.row if committed else None))
                self.committed_seq = max(self.committed_seq, last)
            table = prepared.table
            self._rounds_waiting += max(table.num_rows / _ROUND_RECORDS, size_of(table) / _ROUND_BYTES)
        if self._rounds_waiting >= 1:
            self._wake.set()

    def _mark(self, key: RunKey, new: _Stale) -> None:
        if old := self._stale.get(key):
            new = _Stale(
                min(old.first_seq, new.first_seq), new.last_seq, old.records + new.records, new.touched
            )
        self._stale[key] = new

    def hold_back(self) -> None:
        """Raises `TryAgain` for as long as summaries are far behind and can't be written."""
        if self._rounds_waiting < _ROUNDS_BEHIND:
            return
        if not self.lock.acquire(timeout=_PATIENCE_SECONDS):
            raise TryAgain("The store is not keeping up. Try again.")
        try:
            if self._rounds_waiting >= _ROUNDS_BEHIND:
                self.settle(everything=False)
        finally:
            self.lock.release()

    def most_spans(self, key: RunKey) -> int:
        """An upper bound on a run's stored spans that needs no query."""
        stale = self._stale.get(key)  # Read first: a run stays here until `_large` has its new size.
        return self._large.get(key, self._large_run) + (stale.records if stale else 0)

    def stored(self, run_ids: Iterable[str]) -> dict[RunKey, Stored]:
        wanted = set(run_ids)
        sql = DuckDBStatement()
        rows = self._database.read(
            f"""SELECT project_id, id, first_seq, last_seq, span_count + event_count FROM runs
            WHERE {sql.one_of("run_hash", [digest(run_id) for run_id in wanted])}""",
            sql.parameters,
        )
        return {row[:2]: Stored(*row[2:]) for row in rows if row[1] in wanted}

    def unsettled(self, run_ids: Collection[str]) -> set[RunKey]:
        with self._state:
            return {key for key in self._stale if key[1] in run_ids}

    def seq_range(self, keys: Collection[RunKey]) -> str:
        """A condition that all the records of these runs meet."""
        # Memory is read first: a run leaves it only after its row is in the table.
        starts = [stale.first_seq for key in keys if (stale := self._stale.get(key))]
        stored = self.stored(id for _, id in keys)
        rows = [stored[key] for key in keys if key in stored]
        if starts:
            return f"seq >= {min(starts + [row.first_seq for row in rows])}"
        if not rows:
            return "false"
        return f"seq BETWEEN {min(row.first_seq for row in rows)} AND {max(row.last_seq for row in rows)}"

    def forget(self, keys: Collection[RunKey]) -> None:
        with self._state:
            for key in keys:
                self._stale.pop(key, None)
                self._large.pop(key, None)

    def _keep_up(self) -> None:
        while not self._closing:
            self._wake.wait(_IDLE_SECONDS)
            self._wake.clear()
            try:
                self.settle(everything=False)
            except TryAgain as error:
                log.debug("Summaries wait: %s", error)
            except Exception:
                log.exception("Summaries failed.")

    def catch_up(self) -> None:
        """Makes `table` show every commit. Summaries that a full disk has no room for are kept in memory."""
        if not self._stale and self.table == "runs":
            return
        with self.lock:
            try:
                self.settle(everything=True)
                self.table = "runs"
            except TryAgain:
                with self._state:
                    stale, upto = dict(self._stale), self.committed_seq
                table, _ = self._rows(stale, self.stored(id for _, id in stale), upto)
                with self._database.cursor() as cursor:
                    text = "CREATE OR REPLACE TABLE memory.unsaved_runs AS SELECT * FROM incoming"
                    execute_with(cursor, text, table)
                self.table = _WITH_UNSAVED

    def settle(self, *, everything: bool) -> None:
        if not self._stale:
            return
        with self.lock:
            with self._state:
                stale, upto, rounds = dict(self._stale), self.committed_seq, self._rounds_waiting
                self._rounds_waiting = 0
            try:
                if stale:
                    self._summarise(stale, upto, everything)
            except BaseException:
                with self._state:
                    self._rounds_waiting += rounds
                raise

    def _rows(
        self, due: dict[RunKey, _Stale], stored: dict[RunKey, Stored], upto: int
    ) -> tuple[pa.Table, list[int]]:
        """The runs' new rows, and the `seq` of each of their records that a later copy has replaced."""
        rows = {key: (*run[:2], *run.row) for key, run in due.items() if run.row and key not in stored}
        runs = {}
        if in_pieces := due.keys() - rows:
            first_seq = min((stored.get(key) or due[key]).first_seq for key in in_pieces)
            runs = self._read_outlines(in_pieces, f"seq BETWEEN {first_seq} AND {upto}")
            rows.update(zip(runs, run_rows.rows_of(runs), strict=True))
        superseded = [seq for run in runs.values() for seq in run.superseded]
        return table_of(list(rows.values()), run_rows.SCHEMA), superseded

    def _summarise(self, stale: dict[RunKey, _Stale], upto: int, everything: bool) -> None:
        stored = self.stored(id for _, id in stale)
        due = {key: run for key, run in stale.items() if everything or not run.can_wait(stored.get(key))}
        waiting = stale.keys() - due
        if not due and waiting == self._saved_stale:
            return
        table, superseded = self._rows(due, stored, upto)
        replaced = [stored[key].last_seq for key in due if key in stored]
        with self._database.transaction() as cursor:
            delete_by_seq(cursor, "runs", "last_seq", replaced)
            delete_records(cursor, "records", superseded)
            insert(cursor, "runs", table)
            if waiting != self._saved_stale:
                cursor.execute("DELETE FROM stale_runs")
                saved = table_of([(*key, stale[key].first_seq) for key in waiting], _STALE_RUNS)
                insert(cursor, "stale_runs", saved)
        self._saved_stale, self.settled_seq = waiting, upto
        if self.journal is not None:
            self.journal.run_hashes.update(digest(id) for _, id in due)
            self.journal.superseded += superseded
        with self._state:
            for at, count in enumerate(table["span_count"].to_pylist()):
                if count >= self._large_run:
                    self._large[table["project_id"][at].as_py(), table["id"][at].as_py()] = count
            for key, done in due.items():
                if (now := self._stale[key]) is done:
                    del self._stale[key]
                else:
                    self._stale[key] = now._replace(records=now.records - done.records)


def size_of(table: pa.Table) -> int:
    return int(table.get_total_buffer_size())


def delete_records(cursor: Cursor, table: str, seqs: list[int]) -> None:
    delete_by_seq(cursor, table, "seq", seqs, f"type <> {PACK}")


def delete_by_seq(cursor: Cursor, table: str, column: str, seqs: list[int], also: str = "true") -> None:
    if seqs:
        sql = DuckDBStatement()
        within = f"{column} BETWEEN {min(seqs)} AND {max(seqs)} AND {also}"
        cursor.execute(f"DELETE FROM {table} WHERE {within} AND {sql.one_of(column, seqs)}", sql.parameters)
