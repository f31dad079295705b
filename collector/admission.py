"""Bounds the bytes of the requests in progress, across all listeners."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spanreel.model.errors import TryAgain

_WAIT_SECONDS = 2
"""Senders give up after ten seconds in all, so this leaves them time to retry."""


class Admission:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._room = threading.Condition()
        self.held_bytes = 0

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        """Waits briefly for room, else raises `TryAgain`. A request that is alone always fits."""
        with self._room:
            if not self._room.wait_for(
                lambda: not self.held_bytes or self.held_bytes + size <= self._max_bytes, _WAIT_SECONDS
            ):
                raise TryAgain("The server is at capacity (limits.max_inflight_bytes). Try again.")
            self.held_bytes += size
        try:
            yield
        finally:
            with self._room:
                self.held_bytes -= size
                self._room.notify_all()
