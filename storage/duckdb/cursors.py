"""Lends cursors to threads, and keeps them all out while a file is reopened, replaced or closed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from spanreel.model.errors import TryAgain

Cursor = duckdb.DuckDBPyConnection

LIVE = "live"
"""The catalog name of the open file."""

_PATIENCE_SECONDS = 8
_INTERRUPT_EVERY_SECONDS = 0.05


class Cursors:
    def __init__(self) -> None:
        self.root: Cursor | None = None
        """Changed only inside `alone`."""
        self._gate = threading.Condition()
        self._idle: list[Cursor] = []
        self._busy: dict[Cursor, int] = {}
        self._owner: int | None = None
        self.closed = False

    def held_by_this_thread(self) -> bool:
        with self._gate:
            return threading.get_ident() in self._busy.values()

    def borrow(self, pooled: bool) -> Cursor:
        me = threading.get_ident()
        with self._gate:
            # Whoever wants to be alone is waiting for a thread that has a cursor, so that one can't wait.
            if not self._gate.wait_for(
                lambda: self._owner in (None, me) or self.closed or me in self._busy.values(),
                _PATIENCE_SECONDS,
            ):
                raise TryAgain("The store's disk is not keeping up. Try again.")
            if self.closed:
                raise TryAgain("The store is closed. Try again when the server is back.")
            if self.root is None:
                raise TryAgain("The store is being opened again after a fault. Try again.")
            if pooled and self._idle:
                cursor = self._idle.pop()
            else:
                cursor = self.root.cursor()
                if pooled:
                    cursor.execute(f"USE {LIVE}")
            self._busy[cursor] = me
            return cursor

    def give_back(self, cursor: Cursor, keep: bool) -> None:
        try:
            if not keep:
                cursor.close()
        finally:
            with self._gate:
                del self._busy[cursor]
                if keep:
                    self._idle.append(cursor)
                self._gate.notify_all()

    def refuse_all(self) -> None:
        with self._gate:
            self.closed = True
            self._gate.notify_all()

    @contextmanager
    def alone(self, grace_seconds: float, patience_seconds: float) -> Iterator[None]:
        """Interrupts queries that outlast the grace. Raises `TryAgain` if even that does not end them."""
        with self._gate:
            if not self._gate.wait_for(lambda: self._owner is None, patience_seconds):
                raise TryAgain("The store is busy. Try again.")
            self._owner = threading.get_ident()
        try:
            self._drain(grace_seconds, patience_seconds)
            yield
        finally:
            with self._gate:
                self._owner = None
                self._gate.notify_all()

    def is_alone(self) -> bool:
        return self._owner == threading.get_ident()

    def _drain(self, grace_seconds: float, patience_seconds: float) -> None:
        with self._gate:
            self._gate.wait_for(lambda: not self._busy, grace_seconds)
            # An interrupt that falls between two statements is lost, so it is repeated.
            for _ in range(int(patience_seconds / _INTERRUPT_EVERY_SECONDS)):
                for cursor in self._busy:
                    with suppress(duckdb.ConnectionException):
                        cursor.interrupt()
                if self._gate.wait_for(lambda: not self._busy, _INTERRUPT_EVERY_SECONDS):
                    return
        raise TryAgain("The store is busy with a query that can't be interrupted. Try again.")

    def shut(self) -> None:
        root, self.root = self.root, None
        while self._idle:
            self._idle.pop().close()
        if root is not None:
            root.close()
