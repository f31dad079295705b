"""One DuckDB file: opened privately, migrated, shared between threads, and rewritten on request."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from spanreel.model.errors import ConfigError, TryAgain

log = logging.getLogger(__name__)

Cursor = duckdb.DuckDBPyConnection

LIVE = "live"
"""The catalog name of the open file."""

# A checkpoint rewrites the last row group, and writers wait for it, so both are kept small.
_ATTACH_OPTIONS = "(ROW_GROUP_SIZE 8192, STORAGE_VERSION 'v2.0.0')"
_CHECKPOINT_THRESHOLD = "64MB"
_READER_GRACE_SECONDS = 1
_UNAVAILABLE = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.TransactionException,
    duckdb.OutOfMemoryException,
    duckdb.InterruptException,
)


def literal(text: object) -> str:
    """A string for the statements that take no parameters, such as ATTACH and CREATE VIEW."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


class Database:
    def __init__(self, path: Path, migrations: Sequence[str], memory_limit: str = "128MB") -> None:
        """`migrations` is append-only: the file's schema version is how many of them it has had."""
        self.path = path.absolute()
        self._migrations = migrations
        self._memory_limit = memory_limit
        self._gate = threading.Condition()
        self._idle: list[Cursor] = []
        self._busy: set[Cursor] = set()
        self._owner: int | None = None
        self._root: Cursor | None = None
        self._broken = self._closed = False
        _remove(self._rewritten)
        try:
            self._open()
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            raise ConfigError(f"Can't open {path}: {reason}") from None

    @property
    def _rewritten(self) -> Path:
        return self.path.with_suffix(".rewrite")

    def _open(self) -> None:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "checkpoint_threshold": _CHECKPOINT_THRESHOLD,
            "memory_limit": self._memory_limit,
            "temp_directory": f"{self.path}.tmp",
            "allocator_background_threads": True,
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
        except BaseException:
            root.close()
            raise
        self._root, self._broken = root, False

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

    @contextmanager
    def cursor(self, *, pooled: bool = True) -> Iterator[Cursor]:
        """A connection for this thread alone; don't nest them. Faults of the disk become `TryAgain`.

        One that is not `pooled` starts outside the file's catalog and is thrown away afterwards.
        """
        try:
            cursor = self._borrow(pooled)
            try:
                yield cursor
            except BaseException:
                pooled = False  # Closing it rolls back whatever it had begun.
                raise
            finally:
                self._give_back(cursor, pooled)
        except _UNAVAILABLE as error:
            # After a failed checkpoint DuckDB refuses everything until the file is opened again.
            self._broken |= isinstance(error, duckdb.FatalException)
            reason = str(error).splitlines()[0].replace(f"{self.path.parent}{os.sep}", "")
            raise TryAgain(f"The store can't do this now ({reason}). Try again.") from error

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        with self.cursor() as cursor:
            cursor.begin()
            yield cursor
            cursor.commit()

    def rows(self, text: str, parameters: object = None) -> list[tuple[Any, ...]]:
        with self.cursor() as cursor:
            return cursor.execute(text, parameters).fetchall()

    def _borrow(self, pooled: bool) -> Cursor:
        if self._broken:
            with self._alone():
                if self._broken and not self._closed:
                    log.warning("Opening %s again after a fault.", self.path.name)
                    self._shut()
                    self._open()
        with self._gate:
            self._gate.wait_for(lambda: self._owner in (None, threading.get_ident()))
            if self._root is None:
                raise TryAgain("The store is closed. Try again when the server is back.")
            if pooled and self._idle:
                cursor = self._idle.pop()
            else:
                cursor = self._root.cursor()
                if pooled:
                    cursor.execute(f"USE {LIVE}")
            self._busy.add(cursor)
            return cursor

    def _give_back(self, cursor: Cursor, keep: bool) -> None:
        if not keep:
            cursor.close()
        with self._gate:
            self._busy.remove(cursor)
            if keep:
                self._idle.append(cursor)
            self._gate.notify_all()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps every other thread out. A query that is still running after a moment is interrupted."""
        with self._gate:
            self._gate.wait_for(lambda: self._owner is None)
            self._owner = threading.get_ident()
            while not self._gate.wait_for(lambda: not self._busy, _READER_GRACE_SECONDS):
                for cursor in self._busy:
                    with suppress(duckdb.ConnectionException):
                        cursor.interrupt()
        try:
            yield
        finally:
            with self._gate:
                self._owner = None
                self._gate.notify_all()

    def _shut(self) -> None:
        root, self._root = self._root, None
        while self._idle:
            self._idle.pop().close()
        if root is not None:
            root.close()

    def close(self) -> None:
        with self._alone():
            self._closed = True
            self._shut()

    def size_bytes(self) -> int:
        """The blocks in use and the log. The file itself shrinks only when it is rewritten."""
        [(used,)] = self.rows(
            f"SELECT used_blocks * block_size FROM pragma_database_size() WHERE database_name = '{LIVE}'"
        )
        with suppress(FileNotFoundError):
            used += _log_of(self.path).stat().st_size
        return int(used)

    @contextmanager
    def copying(self, path: Path | None = None) -> Iterator["Copy"]:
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
                self.rows("DETACH DATABASE IF EXISTS fresh")
            _remove(self._rewritten)

    def _swap(self, finish: Callable[[], None]) -> None:
        with self._alone():
            finish()
            # With both logs empty, a crash on either side of the rename leaves one whole file.
            self.rows(f"CHECKPOINT fresh; CHECKPOINT {LIVE}")
            self._shut()
            self._broken = True
            _log_of(self.path).unlink(missing_ok=True)
            _move(self._rewritten, self.path)
            self._open()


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
    if os.name == "posix":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
