"""Commits whatever is waiting as one group. A lone writer commits at once, on its own thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from spanreel.model.errors import TryAgain

_PATIENCE_SECONDS = 8
"""Senders give up after ten, so a stalled disk is answered before then."""
_CLOSED = "The store is closed. Try again when the server is back."


@dataclass(eq=False)
class Ticket[T]:
    items: tuple[T, ...]
    done: bool = False
    error: BaseException | None = None


class GroupCommit[T]:
    def __init__(self, commit: Callable[[list[T]], None]) -> None:
        self._commit = commit
        lock = threading.RLock()
        self._turn, self._arrival = threading.Condition(lock), threading.Condition(lock)
        self._waiting: list[Ticket[T]] = []
        self._committing = False
        self._pauses_wanted = 0
        self._writers_next = self._closed = False

    @property
    def depth(self) -> int:
        return len(self._waiting)

    def close(self) -> None:
        """Sends every waiting writer away, however stalled the commit before them is."""
        with self._turn:
            self._closed = True
            self._turn.notify_all()

    def _free_for_writers(self) -> bool:
        return not self._committing and (self._writers_next or not self._pauses_wanted)

    def submit(self, *items: T) -> None:
        """Returns when a commit that held the items has ended, or raises what that commit raised."""
        ticket = Ticket(items)
        with self._turn:
            self._waiting.append(ticket)
            self._arrival.notify()
            self._turn.wait_for(
                lambda: ticket.done or self._closed or self._free_for_writers(), _PATIENCE_SECONDS
            )
            if not ticket.done and (self._closed or not self._free_for_writers()):
                if ticket in self._waiting:
                    self._waiting.remove(ticket)
                self._turn.notify_all()
                raise TryAgain(_CLOSED if self._closed else "The store's disk is not keeping up. Try again.")
            group = [] if ticket.done else self._waiting
            if group:
                self._waiting, self._committing, self._writers_next = [], True, False
        if group:
            self._lead(group)
        if ticket.error:
            raise ticket.error

    def _lead(self, group: list[Ticket[T]]) -> None:
        failure = None
        try:
            self._commit([item for ticket in group for item in ticket.items])
        except BaseException as error:
            failure = error
        with self._turn:
            for ticket in group:
                ticket.done, ticket.error = True, failure
            self._committing = False
            self._turn.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No commit runs inside this block. Writers that waited for one pause go before the next."""

        def free() -> bool:
            return not (self._committing or (self._writers_next and self._waiting))

        with self._turn:
            self._pauses_wanted += 1
            self._turn.wait_for(lambda: self._closed or free())
            self._pauses_wanted -= 1
            if self._closed:
                raise TryAgain(_CLOSED)
            self._committing = True
        try:
            yield
        finally:
            with self._turn:
                self._committing, self._writers_next = False, bool(self._waiting)
                self._turn.notify_all()
