"""Appends batches to `records`, in groups, and refuses what must not be stored."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Meter
from spanreel.model.errors import PartlyRefused, TryAgain
from spanreel.storage import record_rows
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement, execute_with
from spanreel.storage.duckdb.summaries import Summaries
from spanreel.storage.group_commit import GroupCommit
from spanreel.storage.record_rows import SPAN, digest, key_digest

_ORIGINS = pa.schema([("origin", pa.int64()), ("encoded", pa.string())])
_MOST_KNOWN_ORIGINS = 100_000


@dataclass
class _Write:
    batch: Batch
    table: pa.Table
    origins: dict[int, bytes]
    refusal: PartlyRefused | None = None

    def drop(self, keys: Collection[RunKey]) -> None:
        self.batch = self.batch.without(keys)
        self.table, self.origins = record_rows.to_table(self.batch)


class Writer:
    def __init__(
        self, database: Database, summaries: Summaries, max_spans_per_run: int, meter: Meter
    ) -> None:
        self._database, self._summaries, self._meter = database, summaries, meter
        self._max_spans = max_spans_per_run
        self.commits = GroupCommit(self._commit)
        self.known_origins: set[int] = set()
        self.erased: set[int] = {row[0] for row in database.rows("SELECT key_hash FROM erased_runs")}
        meter.gauge("commit_queue_depth", lambda: self.commits.depth)

    def write(self, batch: Batch) -> None:
        if not batch:
            return
        self._summaries.hold_back()
        write = _Write(batch, *record_rows.to_table(batch))
        self.commits.submit(write)
        if write.refusal:
            raise write.refusal

    def _commit(self, group: list[_Write]) -> None:
        started = time.perf_counter()
        if self.erased:
            for write in group:
                if erased := {key for key in write.batch.run_keys() if key_digest(key) in self.erased}:
                    write.drop(erased)
        incoming = Counter([(span.project_id, span.run_id) for write in group for span in write.batch.spans])
        most = self._summaries.most_spans
        if crowded := {key for key, count in incoming.items() if most(key) + count > self._max_spans}:
            for write in group:
                self._enforce_limit(write, crowded & write.batch.run_keys())
                self._append([write])
        else:
            self._append(group)
        self._meter.observe("commit", time.perf_counter() - started)

    def _enforce_limit(self, write: _Write, keys: set[RunKey]) -> None:
        over = set()
        for key in keys:
            ids = list({span.id for span in write.batch.spans if (span.project_id, span.run_id) == key})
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
            before = len(write.batch.spans)
            write.drop(over)
            write.refusal = PartlyRefused(
                f"Run {min(over)[1]} would pass the limit of {self._max_spans:,} spans "
                "(limits.max_spans_per_run). Split the work into several runs, or raise the limit.",
                before - len(write.batch.spans),
            )

    def _append(self, group: list[_Write]) -> None:
        table = pa.concat_tables(write.table for write in group)
        if not table.num_rows:
            return
        seq, now_ns = self._summaries.committed_seq + 1, time.time_ns()
        table = table.add_column(0, "seq", pa.arange(seq, seq + table.num_rows))
        table = table.add_column(1, "received_ns", pa.repeat(pa.scalar(now_ns, pa.int64()), table.num_rows))
        try:
            self._store_origins({k: v for write in group for k, v in write.origins.items()})
            with self._database.cursor() as cursor:
                execute_with(cursor, "INSERT INTO records SELECT * FROM incoming", table)
        except TryAgain:
            for write in group:
                self._summaries.doubt(write.batch, seq)
                seq += write.table.num_rows
            raise
        for write in group:
            self._summaries.note(write.batch, seq, now_ns, write.table.nbytes)
            seq += write.table.num_rows

    def _store_origins(self, origins: dict[int, bytes]) -> None:
        if new := [item for item in origins.items() if item[0] not in self.known_origins]:
            with self._database.cursor() as cursor:
                text = "INSERT INTO origins SELECT * FROM incoming ANTI JOIN origins USING (origin)"
                execute_with(cursor, text, record_rows.table_of(new, _ORIGINS))
            if len(self.known_origins) > _MOST_KNOWN_ORIGINS:
                self.known_origins.clear()
            self.known_origins.update(origins)
