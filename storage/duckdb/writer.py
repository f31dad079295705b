"""Appends batches to `records`."""

from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import RunKey
from spanreel.model.component import Meter
from spanreel.storage import record_rows
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement, execute_with, insert
from spanreel.storage.duckdb.packs import with_pack_columns
from spanreel.storage.duckdb.room import Room
from spanreel.storage.duckdb.summaries import Summaries
from spanreel.storage.gathering import Gathering
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import SPAN, digest, key_digest
from spanreel.storage.writer import GroupWriter

_ORIGINS = pa.schema([("origin", pa.int64()), ("encoded", pa.string())])
_MOST_KNOWN_ORIGINS = 100_000


class Writer(GroupWriter):
    gathering = Gathering(
        enough_records=2048, enough_behind=3, lull_seconds=0.05, longest_seconds=0.15, hurried_below=128
    )

    def __init__(
        self,
        database: Database,
        summaries: Summaries,
        max_spans_per_run: int,
        meter: Meter,
        requests_in_progress: Callable[[], int],
    ) -> None:
        super().__init__(max_spans_per_run, meter, requests_in_progress)
        self._database, self._summaries = database, summaries
        self.room = Room(database)
        self.known_origins: set[int] = set()
        self.erased: set[int] = {row[0] for row in database.rows("SELECT key_hash FROM erased_runs")}
        meter.gauge("disk_free_bytes", self.room.free_bytes)

    def commit(self, *prepared: Prepared) -> None:
        self._summaries.hold_back()
        super().commit(*prepared)

    def erased_among(self, keys: Iterable[RunKey]) -> set[RunKey]:
        return {key for key in keys if key_digest(key) in self.erased} if self.erased else set()

    def _look_up(self, keys: set[RunKey]) -> tuple[set[RunKey], dict[RunKey, int]]:
        return self.erased_among(keys), {key: self._summaries.most_spans(key) for key in keys}

    def _other_spans(self, key: RunKey, ids: list[str]) -> int:
        sql = DuckDBStatement()
        [(others,)] = self._database.rows(
            f"""SELECT count(DISTINCT id) FROM records
            WHERE {self._summaries.seq_range([key])} AND run_hash = {digest(key[1])} AND type = {SPAN}
                AND project_id = {sql.bind(key[0])} AND NOT {sql.one_of("id", ids)}""",
            sql.parameters,
        )
        return int(others)

    def _append(self, group: list[Prepared]) -> None:
        tables, bases = [], []
        base = self._summaries.committed_seq + 1
        for prepared in group:
            table = with_pack_columns(prepared.table)
            tables.append(table.set_column(0, "seq", pc.add(table["seq"], base)))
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
