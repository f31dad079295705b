"""Appends batches to `records`, in groups, and refuses what must not be stored."""

import time

import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import RunKey
from spanreel.model.component import Meter
from spanreel.storage import record_rows
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement, execute_with, insert
from spanreel.storage.duckdb.room import Room
from spanreel.storage.duckdb.summaries import Summaries
from spanreel.storage.group_commit import GroupCommit
from spanreel.storage.prepared import Prepared, Write
from spanreel.storage.record_rows import SPAN, digest, key_digest

_ORIGINS = pa.schema([("origin", pa.int64()), ("encoded", pa.string())])
_MOST_KNOWN_ORIGINS = 100_000


class Writer:
    def __init__(
        self, database: Database, summaries: Summaries, max_spans_per_run: int, meter: Meter
    ) -> None:
        self._database, self._summaries, self._meter = database, summaries, meter
        self._max_spans = max_spans_per_run
        self.commits = GroupCommit(self._commit)
        self.room = Room(database)
        self.known_origins: set[int] = set()
        self.erased: set[int] = {row[0] for row in database.rows("SELECT key_hash FROM erased_runs")}
        meter.gauge("commit_queue_depth", lambda: self.commits.depth)
        meter.gauge("disk_free_bytes", self.room.free_bytes)

    def commit(self, prepared: Prepared) -> None:
        self._summaries.hold_back()
        write = Write(prepared)
        self.commits.submit(write)
        if write.refusal:
            raise write.refusal

    def _commit(self, group: list[Write]) -> None:
        started = time.perf_counter()
        incoming: dict[RunKey, int] = {}
        for write in group:
            if self.erased and (erased := {k for k in write.prepared.pieces if key_digest(k) in self.erased}):
                write.prepared = write.prepared.without(erased)
            for key, piece in write.prepared.pieces.items():
                incoming[key] = incoming.get(key, 0) + piece.spans
        most = self._summaries.most_spans
        if crowded := {
            key for key, count in incoming.items() if count and most(key) + count > self._max_spans
        }:
            for write in group:
                self._enforce_limit(write, crowded & write.prepared.pieces.keys())
                self._append([write.prepared])
        else:
            self._append([write.prepared for write in group])
        self._meter.observe("commit", time.perf_counter() - started)

    def _enforce_limit(self, write: Write, keys: set[RunKey]) -> None:
        over = set()
        for key in keys:
            ids = list(write.prepared.span_ids(key))
            sql = DuckDBStatement()
            [(others,)] = self._database.rows(
                f"""SELECT count(DISTINCT id) FROM records
                WHERE {self._summaries.seq_range([key])} AND run_hash = {digest(key[1])} AND type = {SPAN}
                    AND project_id = {sql.bind(key[0])} AND NOT {sql.one_of("id", ids)}""",
                sql.parameters,
            )
            if ids and others + len(ids) > self._max_spans:
                over.add(key)
        if over:
            write.refuse(over, self._max_spans)

    def _append(self, group: list[Prepared]) -> None:
        group = [prepared for prepared in group if prepared.pieces]
        if not group:
            return
        tables, bases = [], []
        base = self._summaries.committed_seq + 1
        for prepared in group:
            tables.append(prepared.table.set_column(0, "seq", pc.add(prepared.table["seq"], base)))
            bases.append(base)
            base += prepared.seq_count
        records = pa.concat_tables(tables)
        self.room.make(records)
        committed = False
        try:
            self._store_origins({k: v for prepared in group for k, v in prepared.origins.items()})
            with self._database.cursor() as cursor:
                insert(cursor, "records", records)
            committed = True
        finally:
            for prepared, base in zip(group, bases, strict=True):
                self._summaries.note(prepared, base, committed=committed)

    def _store_origins(self, origins: dict[int, bytes]) -> None:
        if new := [item for item in origins.items() if item[0] not in self.known_origins]:
            with self._database.cursor() as cursor:
                text = "INSERT INTO origins SELECT * FROM incoming ANTI JOIN origins USING (origin)"
                execute_with(cursor, text, record_rows.table_of(new, _ORIGINS))
            if len(self.known_origins) > _MOST_KNOWN_ORIGINS:
                self.known_origins.clear()
            self.known_origins.update(origins)
