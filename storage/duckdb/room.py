"""Keeps the store within the disk and the memory that it has."""

import shutil

import pyarrow as pa

from spanreel.model.errors import TryAgain
from spanreel.model.settings import MIB
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.summaries import size_of

_RESERVE_BYTES = 32 * MIB
"""Ingest leaves this free, or a twentieth of a small disk, for summaries, deletions and checkpoints."""
_USUAL_ROW_BYTES = 16 * 1024
_MOST_EXCESS_BYTES = 4 * MIB


class Room:
    """Called by one commit at a time."""

    def __init__(self, database: Database) -> None:
        self._database, self._folder = database, database.path.parent
        self._reserve = min(_RESERVE_BYTES, shutil.disk_usage(self._folder).total // 20)
        self._excess_bytes = 0
        self._has_large_rows = bool(database.rows("SELECT * FROM large_rows"))
        database.merge_row_groups(not self._has_large_rows)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def make(self, records: pa.Table) -> None:
        """Raises `TryAgain` when the disk is as good as full."""
        if self.free_bytes() < self._reserve:
            raise TryAgain("The data folder's disk is full. Free some space, and try again.")
        if not self._has_large_rows:
            self._excess_bytes += max(size_of(records) - records.num_rows * _USUAL_ROW_BYTES, 0)
            if self._excess_bytes > _MOST_EXCESS_BYTES:
                self._database.merge_row_groups(False)
                self._database.rows("INSERT INTO large_rows VALUES (true)")
                self._has_large_rows = True
