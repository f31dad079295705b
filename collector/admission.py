"""Bounds the bytes of the requests in progress, across all listeners."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spanreel.model.errors import TryAgain

_WAIT_SECONDS = 2.0
"""Senders give up after ten seconds in all, so this leaves them time to retry."""

_SLOW_SECONDS = 1.0
"""A request that has waited this long for its sender gives way to others that need its room."""

_GIVEN_UP_SECONDS = 10.0
_RECHECK_SECONDS = 0.1


class Admission:
    """The bytes held never pass the bound by more than one request."""

    def __init__(self, max_bytes: int, wait_seconds: float = _WAIT_SECONDS) -> None:
        self._max_bytes = max_bytes
        self._wait_seconds = wait_seconds
        self._room = threading.Condition()
        self._waiting: set[Hold] = set()
        self._receiving: dict[Hold, tuple[float, Callable[[], object]]] = {}
        self._started: dict[Hold, float] = {}
        self.held_bytes = 0

    def requests(self) -> int:
        """How many hold room."""
        return len(self._started)

    @contextmanager
    def hold(self, size: int = 0, *, announced: int = 0) -> Iterator[Hold]:
        """Waits briefly for room, else raises `TryAgain`. A request that is alone always fits.

        `announced` is the size that the request says it will grow to.
        """
        hold = Hold(self, self._wait_seconds, announced)
        try:
            hold.grow(size)
            yield hold
        finally:
            hold.release()

    def _fits(self, hold: Hold, size: int) -> bool:
        if not hold.size and hold.announced > size:
            # Large requests start in turn, or half-read ones would fill the room. Only fresh promises count.
            fresh = time.monotonic() - _SLOW_SECONDS
            coming = [each.announced - each.size for each, since in self._started.items() if since > fresh]
            size = hold.announced + sum(count for count in coming if count > 0)
        if self.held_bytes + size <= self._max_bytes:
            return True
        # When half-read requests hold all the room and wait for each other, the largest goes on.
        sizes = [each.size for each in self._waiting]
        return sum(sizes) == self.held_bytes and hold.size == max(sizes)

    def _evict_a_slow_sender(self) -> bool:
        """Takes the latest to fall behind, so that slow senders finish in turn rather than none of them."""
        now = time.monotonic()
        slow = [
            (now - since > _GIVEN_UP_SECONDS, since, hold)
            for hold, (since, _) in self._receiving.items()
            if hold.size and now - since > _SLOW_SECONDS
        ]
        if not slow:
            return False
        victim = max(slow, key=lambda entry: entry[:2])[2]
        _, discard = self._receiving.pop(victim)
        discard()
        victim.release()
        return True


class Hold:
    """The room that one request has."""

    def __init__(self, admission: Admission, wait_seconds: float, announced: int) -> None:
        self._admission = admission
        self._wait_seconds = wait_seconds
        self.announced = announced
        self.size = 0

    def grow(self, size: int) -> None:
        if not size:
            return
        admission = self._admission
        with admission._room:
            deadline = time.monotonic() + self._wait_seconds
            admission._waiting.add(self)
            try:
                while not admission._fits(self, size):
                    if admission._evict_a_slow_sender():
                        continue
                    self._wait_seconds = deadline - time.monotonic()
                    if self._wait_seconds <= 0:
                        raise TryAgain("The server is at capacity (limits.max_inflight_bytes). Try again.")
                    admission._room.wait(min(self._wait_seconds, _RECHECK_SECONDS))
            finally:
                admission._waiting.remove(self)
            admission._started.setdefault(self, time.monotonic())
            admission.held_bytes += size
            self.size += size

    @contextmanager
    def receiving(self, discard: Callable[[], object]) -> Iterator[None]:
        """Marks a wait for the sender.

        If it lasts while others need room, another thread calls `discard` to free what has arrived, and the
        wait ends in `TryAgain`.
        """
        admission = self._admission
        with admission._room:
            admission._receiving[self] = time.monotonic(), discard
        try:
            yield
        finally:
            with admission._room:
                if admission._receiving.pop(self, None) is None:
                    raise TryAgain(
                        "The request arrived too slowly while the server was at capacity. Try again."
                    )

    def release(self) -> None:
        admission = self._admission
        with admission._room:
            admission._started.pop(self, None)
            admission.held_bytes -= self.size
            self.size = 0
            admission._room.notify_all()
