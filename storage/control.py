"""The control store: small, transactional state, in a file of its own that users' SQL can't reach."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from spanreel.storage.control_schema import MIGRATIONS
from spanreel.storage.duckdb.database import Cursor, Database

FILE_NAME = "control.duckdb"


class ControlStore:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / FILE_NAME, MIGRATIONS)
        self.lock = threading.RLock()
        self.upkeep = threading.RLock()
        """Held through an erasure, a compaction, a backup or a round of retention. Taken before any other."""

    def close(self) -> None:
        self.database.close()
        # Upkeep fails at its next step now, and tidies up while the folder is still ours.
        if self.upkeep.acquire(timeout=0.5):
            self.upkeep.release()

    @contextmanager
    def writing(self) -> Iterator[Cursor]:
        """One transaction at a time, so that checking and then changing is atomic."""
        with self.lock, self.database.transaction() as cursor:
            yield cursor

    def projects_with_replays_of(self, person_ids: Collection[str]) -> set[str]:
        text = "SELECT project_id FROM replays WHERE person_id IN (SELECT unnest(?::VARCHAR[]))"
        return {project_id for (project_id,) in self.database.rows(text, [list(person_ids)])}

    def compact(self) -> None:
        with self.lock, self.database.copying() as copy:
            copy.replace(self._copy_tables)

    def backup(self, folder: Path) -> None:
        with self.lock, self.database.copying(folder / FILE_NAME):
            self._copy_tables()

    def _copy_tables(self) -> None:
        for (table,) in self.database.rows("SHOW TABLES"):
            if table != "schema_version":
                self.database.rows(f"INSERT INTO fresh.{table} SELECT * FROM {table}")
