"""Commits whatever is waiting as one group. A lone writer commits at once, on its own thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from spanreel.model.errors import TryAgain

T = TypeVar("T")

_PATIENCE_SECONDS = 8
"""Senders give up after ten, so a stalled disk is answered before then."""


@dataclass(eq=False)
class _Ticket(Generic[T]):
    item: T
    done: bool = False
    error: BaseException | None = None


class GroupCommit(Generic[T]):
    def __init__(self, commit: Callable[[list[T]], None]) -> None:
        self._commit = commit
        self._turn = threading.Condition()
        self._waiting: list[_Ticket[T]] = []
        self._committing = False
        self._pauses_wanted = 0

    @property
    def depth(self) -> int:
        return len(self._waiting)

    def submit(self, item: T) -> None:
        """Returns when a commit that held the item has ended, or raises what that commit raised."""
        ticket = _Ticket(item)
        with self._turn:
            self._waiting.append(ticket)
            if not self._turn.wait_for(
                lambda: ticket.done or not (self._committing or self._pauses_wanted), _PATIENCE_SECONDS
            ):
                if ticket in self._waiting:
                    self._waiting.remove(ticket)
                raise TryAgain("The store's disk is not keeping up. Try again.")
            group = [] if ticket.done else self._waiting
            if group:
                self._waiting, self._committing = [], True
        if group:
            self._lead(group)
        if ticket.error:
            raise ticket.error

    def _lead(self, group: list[_Ticket[T]]) -> None:
        failure = None
        try:
            self._commit([ticket.item for ticket in group])
        except BaseException as error:
            failure = error
        with self._turn:
            for ticket in group:
                ticket.done, ticket.error = True, failure
            self._committing = False
            self._turn.notify_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No commit runs inside this block."""
        with self._turn:
            self._pauses_wanted += 1
            self._turn.wait_for(lambda: not self._committing)
            self._pauses_wanted -= 1
            self._committing = True
        try:
            yield
        finally:
            with self._turn:
                self._committing = False
                self._turn.notify_all()
