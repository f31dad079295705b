"""A bounded queue on disk, for what an exporter has accepted and not yet passed on."""

import sqlite3
import threading
import time
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from spanreel.model.errors import ConfigError, TryAgain
from spanreel.storage.folders import make_private_folder
from spanreel.storage.group_commit import GroupCommit

_VERSION = 1
_PAGE_BYTES = 2048
_ID_STEP = 2**24
"""Leaves ids free behind each entry, for the parts that it may be split into."""
_SCAN_ENTRIES = 1024
_LATE_SECONDS = 30
"""For this long, an erasure also applies to requests that were on their way here when it ran."""

# SQLite zeroes the pages that it frees, but may leave old copies of a row's start in pages that it has
# rebalanced. The padding pushes the whole body out to pages of its own, so that erased bytes are gone.
_SETUP = f"""
    PRAGMA page_size = {_PAGE_BYTES};
    PRAGMA auto_vacuum = FULL;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA wal_autocheckpoint = 4096;
    PRAGMA journal_size_limit = {16 * 2**20};
    PRAGMA secure_delete = ON;
    PRAGMA fullfsync = ON;
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY, records INTEGER, size INTEGER, runs BLOB, marks BLOB, padding BLOB, body BLOB
    );
    PRAGMA user_version = {_VERSION};
"""
_INSERT = f"INSERT INTO entries VALUES (?, ?, ?, ?, ?, zeroblob({_PAGE_BYTES}), ?)"
_ROOM = f"{_PAGE_BYTES} + length(runs) + length(marks) + length(body)"


class Entry(NamedTuple):
    records: int
    size: int
    """Of the body before compression."""
    runs: bytes
    """The `digests` of its run ids."""
    marks: bytes
    """The `digests` of whatever must be passed on in order."""
    body: bytes

    @property
    def room(self) -> int:
        return _PAGE_BYTES + len(self.runs) + len(self.marks) + len(self.body)


class Head(NamedTuple):
    """An entry without its body."""

    id: int
    records: int
    size: int
    marks: bytes


Rewrite = Callable[[Entry], list[Entry]]
"""Gives what stands in an entry's place: nothing, itself, or others."""


class _Erasure(NamedTuple):
    runs: frozenset[int]
    rewrite: Rewrite
    until: float


def digests(texts: Iterable[str]) -> bytes:
    """Short, since two that collide cost only a little needless work."""
    return array("I", map(crc32, map(str.encode, texts))).tobytes()


def numbers(digested: bytes) -> Sequence[int]:
    return array("I", digested)


class Outbox:
    """For many threads. A fault of the disk is a `TryAgain`, and so is any use after `close`."""

    def __init__(self, path: Path, max_bytes: int, owner: str) -> None:
        self._max_bytes, self._owner = max_bytes, owner
        self._lock = threading.Lock()
        self._group = GroupCommit(self._commit)
        self._erasures: list[_Erasure] = []
        self._room_lock = threading.Lock()
        self._reserved = 0
        self._synchronous = ""
        try:
            make_private_folder(path.parent)
            if not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            self._prepare(path)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(
                f"Can't open the queue of the exporter {owner}, {path}: {getattr(error, 'strerror', error)}. "
                "Mend that, or move the file away to start with an empty queue."
            ) from None

    def _prepare(self, path: Path) -> None:
        try:
            if self._db.execute("PRAGMA user_version").fetchone()[0] > _VERSION:
                raise ConfigError(f"{path} was written by a newer Spanreel. Upgrade this one.")
            self._db.executescript(_SETUP)
            self.records: int
            self.room: int
            """The bytes that the entries take."""
            self._last_id, self.records, self.room = self._db.execute(
                "SELECT coalesce(max(id), 0), coalesce(sum(records), 0), "
                f"coalesce(sum({_ROOM}), 0) FROM entries"
            ).fetchone()
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def put(self, entry: Entry) -> None:
        """Returns once the entry is durable. An empty queue takes one of any size."""
        with self._room_lock:
            taken = self.room + self._reserved
            if taken and taken + entry.room > self._max_bytes:
                raise TryAgain(
                    f"The queue of the exporter {self._owner} is full, as its destination is down or slow. "
                    "Try again, or raise its sending_queue.max_megabytes."
                )
            self._reserved += entry.room
        try:
            self._group.submit(entry)
        finally:
            with self._room_lock:
                self._reserved -= entry.room

    def _commit(self, entries: list[Entry]) -> None:
        with self._transaction():
            self._erasures = [each for each in self._erasures if each.until > time.monotonic()]
            for erasure in self._erasures:
                entries = [part for entry in entries for part in _after(erasure, entry)]
            for entry in entries:
                self._last_id += _ID_STEP - self._last_id % _ID_STEP
                self._insert(self._last_id, entry)

    def heads(self, after: int, limit: int) -> list[Head]:
        """Oldest first. Ids are above zero."""
        query = "SELECT id, records, size, marks FROM entries WHERE id > ? ORDER BY id LIMIT ?"
        with self._locked():
            return [Head(*row) for row in self._db.execute(query, (after, limit))]

    def entries(self, ids: Iterable[int]) -> list[Entry]:
        """Those that are still there."""
        with self._locked():
            return [entry for entry in map(self._entry, ids) if entry]

    def remove(self, ids: Iterable[int]) -> None:
        """A power cut may bring the latest removals back, in their order. A kill does not."""
        with self._transaction(durable=False):
            for id in ids:
                self._delete(id)

    def replace(self, id: int, rewrite: Rewrite) -> list[Head]:
        """Puts up to two entries where one was, and returns them."""
        with self._transaction():
            return self._replace(id, rewrite)

    def erase(self, run_ids: Collection[str], rewrite: Rewrite) -> None:
        """Rewrites the entries that may hold these runs, and leaves their old bytes in no file."""
        erasure = _Erasure(frozenset(numbers(digests(run_ids))), rewrite, time.monotonic() + _LATE_SECONDS)
        with self._locked():
            self._erasures.append(erasure)
            after, end = 0, self._last_id + _ID_STEP
        query = f"SELECT id, runs FROM entries WHERE id > ? AND id < ? ORDER BY id LIMIT {_SCAN_ENTRIES}"
        while after < end:
            with self._transaction():
                rows = self._db.execute(query, (after, end)).fetchall()
                found = next((id for id, runs in rows if not erasure.runs.isdisjoint(numbers(runs))), None)
                if found:
                    self._replace(found, rewrite)
                after = found or (rows[-1][0] if rows else end)
            time.sleep(0.001)  # A lock is not fair, and senders wait for this one.
        with self._locked():
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _replace(self, id: int, rewrite: Rewrite) -> list[Head]:
        entry = self._entry(id)
        parts = rewrite(entry) if entry else []
        [following] = self._db.execute("SELECT min(id) FROM entries WHERE id > ?", (id,)).fetchone()
        ids = id, (id + min(following or id + _ID_STEP, id - id % _ID_STEP + _ID_STEP)) // 2
        self._delete(id)
        for at, part in zip(ids, parts, strict=False):
            self._insert(at, part)
        return [Head(at, part.records, part.size, part.marks) for at, part in zip(ids, parts, strict=False)]

    def _entry(self, id: int) -> Entry | None:
        query = "SELECT records, size, runs, marks, body FROM entries WHERE id = ?"
        row = self._db.execute(query, (id,)).fetchone()
        return Entry(*row) if row else None

    def _insert(self, id: int, entry: Entry) -> None:
        self._db.execute(_INSERT, (id, *entry))
        self.records += entry.records
        self.room += entry.room

    def _delete(self, id: int) -> None:
        if row := self._db.execute(f"SELECT records, {_ROOM} FROM entries WHERE id = ?", (id,)).fetchone():
            self._db.execute("DELETE FROM entries WHERE id = ?", (id,))
            self.records -= row[0]
            self.room -= row[1]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise TryAgain(
                f"The queue of the exporter {self._owner} can't be used: {error}. Check its disk."
            ) from None

    @contextmanager
    def _transaction(self, durable: bool = True) -> Iterator[None]:
        with self._locked():
            if (synchronous := "FULL" if durable else "NORMAL") != self._synchronous:
                self._db.execute(f"PRAGMA synchronous = {synchronous}")
                self._synchronous = synchronous
            before = self.records, self.room
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
            except BaseException:
                self.records, self.room = before
                raise


def _after(erasure: _Erasure, entry: Entry) -> list[Entry]:
    return [entry] if erasure.runs.isdisjoint(numbers(entry.runs)) else erasure.rewrite(entry)
