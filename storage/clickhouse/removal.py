"""Deletes runs, and rewrites the parts that held them."""

import secrets
import time
from collections.abc import Collection, Mapping

import pyarrow as pa

from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.clickhouse.directory import Directory, Entry
from spanreel.storage.clickhouse.schema import TABLES_WITH_CONTENT
from spanreel.storage.record_rows import SPAN, key_digest

_STEP_RUNS = 20_000
_SWEEP_RUNS = 100
_CLEANUP_SECONDS = 120
_TABLES_WITH_RUNS = {"directory": "run_id", "records": "run_id", "summaries": "id"}
"""In the order of deletion. The directory goes first, which tells a collector that is summarising the run."""


class Removal:
    def __init__(self, database: Database, directory: Directory) -> None:
        self._database, self._directory, self._db = database, directory, database.name
        self._sql = ClickHouseStatement(database.name)

    def delete(self, keys: Collection[RunKey], *, forever: bool) -> int:
        listed = list(keys)
        steps = range(0, len(listed), _STEP_RUNS)
        return sum(self._delete(listed[at : at + _STEP_RUNS], forever) for at in steps)

    def _delete(self, keys: list[RunKey], forever: bool) -> int:
        database, named = self._database, self._sql.of_runs(keys)
        if forever:
            self._note_unpurged()
            self.add_tombstones(list(map(key_digest, keys)))
        [(spans,)] = database.rows(
            f"""SELECT uniqExact(project_id, run_id, id) FROM {self._db}.records
            WHERE {named} AND type = {SPAN}"""
        )
        for table, id_column in _TABLES_WITH_RUNS.items():
            database.delete(table, self._sql.of_runs(keys, id_column))
        if forever:
            self._note_unpurged()  # Again, for a compaction that began meanwhile and took the first note.
        # A run that got a record meanwhile may have lost its new summary, or that record.
        database.execute(
            f"""INSERT INTO {self._db}.pending (run_hash, mark, records, due)
            SELECT run_hash, toInt64(rand64()), records, 1 FROM {self._db}.directory WHERE {named}"""
        )
        return int(spans)

    def add_tombstones(self, key_hashes: list[int]) -> None:
        self._database.insert("erased_runs", pa.table({"key_hash": pa.array(key_hashes, pa.int64())}))

    def sweep(self, deleted: Mapping[RunKey, Entry]) -> None:
        """Removes what summarising left of runs that were deleted under it, but not what came after."""
        listed = list(deleted.items())
        for at in range(0, len(listed), _SWEEP_RUNS):
            step = dict(listed[at : at + _SWEEP_RUNS])
            terms = (f"{self._sql.of_runs([k], 'id')} AND last_seq <= {e.last_seq}" for k, e in step.items())
            self._database.delete("summaries", " OR ".join(terms))
            bare = [key for key, entry in self._directory.entries(step).items() if not entry.records]
            if bare:
                self._database.delete("directory", f"{self._sql.of_runs(bare)} AND records = 0")
        if listed and self._directory.erased(deleted):
            self._note_unpurged()

    def _note_unpurged(self) -> None:
        self._database.insert("unpurged", pa.table({"mark": [secrets.randbits(63)]}))

    def unpurged(self) -> list[int]:
        return [mark for (mark,) in self._database.rows(f"SELECT mark FROM {self._db}.unpurged")]

    def compact(self) -> None:
        database, marks = self._database, self.unpurged()
        self._delete_unused_origins()
        for table in TABLES_WITH_CONTENT:
            database.execute(f"ALTER TABLE {self._db}.{table} {database.on_cluster} APPLY DELETED MASK")
        self._await_cleanup()
        if marks:
            database.delete("unpurged", self._sql.one_of("mark", marks))

    def _delete_unused_origins(self) -> None:
        """A writer stores an origin again with each use, and that later row stays."""
        [(began,)] = self._database.rows("SELECT toUnixTimestamp64Nano(now64(9))")
        unused = self._database.rows(
            f"""SELECT DISTINCT origin FROM {self._db}.origins
            WHERE origin NOT IN (SELECT origin FROM {self._db}.records)"""
        )
        if unused:
            among = self._sql.one_of("origin", [origin for (origin,) in unused])
            self._database.delete("origins", f"{among} AND used_ns < {began}")

    def _await_cleanup(self) -> None:
        """The server removes the files of a replaced part a moment later, once no query reads them."""
        # Only a query that names `_state` is shown the parts that are being removed.
        text = f"""SELECT table, name FROM system.parts
            WHERE database = {self._sql.bind(self._database.address.database)} AND NOT active
                AND table IN {TABLES_WITH_CONTENT!r} AND _state != ''"""
        deadline = time.monotonic() + _CLEANUP_SECONDS
        replaced = set(self._database.rows(text))
        while replaced:
            if time.monotonic() > deadline:
                raise TryAgain("ClickHouse has not yet removed the files that it replaced. Compact again.")
            time.sleep(0.1)
            replaced.intersection_update(self._database.rows(text))
