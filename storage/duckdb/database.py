"""One DuckDB file: opened privately, migrated, shared between threads, and rewritten on request."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from spanreel.model.errors import ConfigError, TryAgain
from spanreel.storage.duckdb.cursors import LIVE as LIVE
from spanreel.storage.duckdb.cursors import Cursor as Cursor
from spanreel.storage.duckdb.cursors import Cursors
from spanreel.storage.folders import sync_folder

log = logging.getLogger(__name__)

# A checkpoint rewrites the last row groups, and writers wait for it, so both are kept small.
_ATTACH_OPTIONS = "(ROW_GROUP_SIZE 8192, STORAGE_VERSION 'v2.0.0')"
_CHECKPOINT_THRESHOLD = "64MB"
_MERGES_PER_CHECKPOINT = 100
_READER_GRACE_SECONDS = 0.5
_PATIENCE_SECONDS = 2
_UNAVAILABLE = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.TransactionException,
    duckdb.OutOfMemoryException,
    duckdb.InterruptException,
    duckdb.CatalogException,  # What was attached or held in memory is gone once the file has been reopened.
)


def literal(text: object) -> str:
    """A string for the statements that take no parameters, such as ATTACH and CREATE VIEW."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


class Database:
    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        memory_limit: str = "128MB",
        on_open: Callable[[Cursor], None] = lambda _: None,
    ) -> None:
        """`migrations` is append-only: the file's schema version is how many of them it has had."""
        self.path = path.absolute()
        self._migrations = migrations
        self._memory_limit, self._on_open = memory_limit, on_open
        self._cursors = Cursors()
        self._broken = self._merges = False
        self._had_fault = False
        self._reopening = threading.Lock()
        _remove(self._rewritten)
        try:
            self._open()
        except (duckdb.Error, OSError) as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"Can't open {path}: {reason}") from None

    @property
    def _rewritten(self) -> Path:
        return self.path.with_suffix(".rewrite")

    def _open(self) -> None:
        spilled = f"{self.path}.tmp"
        # A process that was killed leaves what it had spilled, which no erasure would reach.
        shutil.rmtree(spilled, ignore_errors=True)
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "checkpoint_threshold": _CHECKPOINT_THRESHOLD,
            "memory_limit": self._memory_limit,
            "temp_directory": spilled,
            "max_vacuum_tasks": _MERGES_PER_CHECKPOINT * self._merges,
            "pin_threads": "off",
        }
        root = duckdb.connect(config=settings)
        try:
            root.execute(f"SET allowed_directories = [{literal(self.path.parent)}]")
            root.execute("SET enable_external_access = false")
            if not self.path.exists():
                # A file that is killed half made could never be opened, so it gets its name when it is whole.
                self._attach(root, self._rewritten, LIVE)
                root.execute(f"USE memory; DETACH {LIVE}")
                _move(self._rewritten, self.path)
            self._attach(root, self.path, LIVE)
            self._on_open(root)
        except BaseException:
            root.close()
            raise
        self._cursors.root, self._broken = root, False

    def _attach(self, cursor: Cursor, path: Path, name: str) -> None:
        cursor.execute(f"ATTACH {literal(path)} AS {name} {_ATTACH_OPTIONS}; USE {name}")
        path.chmod(0o600)
        cursor.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER)")
        [(version,)] = cursor.execute("SELECT coalesce(max(version), 0) FROM schema_version").fetchall()
        if version > len(self._migrations):
            raise ConfigError(
                f"{path} has schema version {version}, and this Spanreel reads up to "
                f"{len(self._migrations)}. Upgrade Spanreel, or choose another --data-dir."
            )
        for number, migration in enumerate(self._migrations[version:], version + 1):
            cursor.execute(f"BEGIN; {migration}; INSERT INTO schema_version VALUES ({number}); COMMIT")

    def merge_row_groups(self, wanted: bool) -> None:
        """Whether checkpoints join small row groups and drop their deleted rows. It is off at first.

        A merge holds 8,192 rows in memory whatever their size, so a file of large rows must go without.
        """
        self._merges = wanted and not self._had_fault
        self.rows(f"SET max_vacuum_tasks = {_MERGES_PER_CHECKPOINT * self._merges}")

    @contextmanager
    def cursor(self, *, pooled: bool = True) -> Iterator[Cursor]:
        """A connection for this thread alone. Faults of the disk become `TryAgain`.

        One that is not `pooled` starts outside the file's catalog and is thrown away afterwards.
        """
        with self._faults():
            if self._broken:
                self._reopen()
            cursor = self._cursors.borrow(pooled)
        try:
            with self._faults():
                yield cursor
        except BaseException:
            pooled = False  # Closing it rolls back whatever it had begun.
            raise
        finally:
            self._cursors.give_back(cursor, pooled)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except _UNAVAILABLE as error:
            # After a failed checkpoint DuckDB refuses everything, and only its words say so.
            if isinstance(error, duckdb.FatalException) or "has been invalidated" in str(error):
                self._broken = True
            reason = str(error).splitlines()[0].rpartition("Original error: ")[2]
            reason = reason.replace(f"{self.path.parent}{os.sep}", "")
            raise TryAgain(f"The store can't do this now ({reason}). Try again.") from error
        except OSError as error:
            raise TryAgain(f"The store can't do this now ({error.strerror}). Try again.") from error

    def _reopen(self) -> None:
        if self._cursors.closed or self._cursors.is_alone() or self._cursors.held_by_this_thread():
            return
        with self._reopening:
            if self._broken:
                with self._cursors.alone(0, _PATIENCE_SECONDS):
                    log.warning("Opening %s again after a fault.", self.path.name)
                    # A merge may be what made the checkpoint fail, and would do so again.
                    self._had_fault, self._merges = True, False
                    self._cursors.shut()
                    if not self._cursors.closed:
                        self._open()

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        with self.cursor() as cursor:
            cursor.begin()
            yield cursor
            try:
                cursor.commit()
            except duckdb.IOException as error:
                # Only the checkpoint after it failed, and the caller must go on to act as the file now says.
                if "COMMIT succeeded" not in str(error):
                    raise
                self._broken = True

    def rows(self, text: str, parameters: object = None) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            return cursor.execute(text, parameters).fetchall()

    def read(self, text: str, parameters: object = None) -> list[tuple[Any, ...]]:
        """Like `rows`, for a query that may be asked again if the file is swapped or reopened under it."""
        return self.read_with(lambda cursor: cursor.execute(text, parameters).fetchall())

    def read_with[T](self, queries: Callable[[Cursor], T]) -> T:
        """Like `read`, for several queries that must all see one file."""
        try:
            with self.cursor() as cursor:
                return queries(cursor)
        except TryAgain as error:
            if not (self._broken or isinstance(error.__cause__, duckdb.InterruptException)):
                raise
        with self.cursor() as cursor:
            return queries(cursor)

    def close(self) -> None:
        """A stalled disk keeps the file open until the process ends, which loses nothing."""
        self._cursors.refuse_all()
        with suppress(TryAgain), self._cursors.alone(0.2, 1):
            self._cursors.shut()

    def log_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return _log_of(self.path).stat().st_size
        return 0

    def block_bytes(self) -> int:
        """The blocks in use. The file itself shrinks only when it is rewritten."""
        [(used,)] = self.read(
            f"SELECT used_blocks * block_size FROM pragma_database_size() WHERE database_name = '{LIVE}'"
        )
        return int(used)

    @contextmanager
    def copying(self, path: Path | None = None) -> Iterator[Copy]:
        """A new, empty file with the same schema, attached as `fresh`. One at a time.

        Without a path it is meant to `replace` the live file, and is removed if it does not.
        """
        copy = Copy(self, path or self._rewritten)
        _remove(copy.path)
        try:
            with self.cursor(pooled=False) as cursor:
                self._attach(cursor, copy.path, "fresh")
            yield copy
            if path:
                self.rows("CHECKPOINT fresh")
        finally:
            with suppress(TryAgain):
                self.read("DETACH DATABASE IF EXISTS fresh")
            _remove(self._rewritten)

    def _swap(self, finish: Callable[[], None]) -> None:
        with self._cursors.alone(_READER_GRACE_SECONDS, _PATIENCE_SECONDS), self._faults():
            finish()
            # With both logs empty, a crash on either side of the rename leaves one whole file.
            self.rows(f"CHECKPOINT fresh; CHECKPOINT {LIVE}")
            self._cursors.shut()
            try:
                _log_of(self.path).unlink(missing_ok=True)
                _move(self._rewritten, self.path)
                self._open()
            except BaseException:
                self._broken = True
                raise


class Copy:
    def __init__(self, database: Database, path: Path) -> None:
        self._database = database
        self.path = path

    def replace(self, finish: Callable[[], None]) -> None:
        """Calls `finish` with every other thread kept out, then makes the copy the live file.

        DuckDB keeps deleted bytes in a file for good, so this is the only way to be rid of them.
        """
        self._database._swap(finish)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def _remove(path: Path) -> None:
    for leftover in path.parent.glob(f"{path.name}*"):
        leftover.unlink()


def _move(source: Path, target: Path) -> None:
    source.replace(target)
    sync_folder(target.parent)
