"""Decides which queued entries are sent next, and when. It does no I/O and takes no lock."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from spanreel.model.settings import MIB
from spanreel.storage.outbox import Head, numbers

WINDOW = 2048
"""Only this many of the oldest entries are considered."""

_MOST_MERGED = 256
_MOST_BLOCKED = 64
_MOST_WAIT_SECONDS = 900
_REFUSALS_IN_A_ROW = 8
"""After so many with nothing accepted, the backend is backed off from as if it were down."""


class BackOff(NamedTuple):
    initial: float
    most: float

    def after(self, failures: int) -> float:
        """The jitter keeps several collectors from coming back at once."""
        return min(self.initial * 2.0 ** min(failures - 1, 40), self.most) * random.uniform(0.7, 1)


@dataclass(eq=False)
class Slot:
    head: Head
    sending: bool = False
    done: bool = False
    """It needs only to be removed, which a full disk may prevent for a while."""
    refusals: int = 0
    """One that was ever refused is sent alone, so that it takes no other down with it."""
    due: float = 0
    strikes: int = 0
    """The refusals between which the backend accepted something else."""
    struck_at: float = -math.inf


class Schedule:
    def __init__(self, back_off: BackOff) -> None:
        self.slots: list[Slot] = []
        self.accepted_at = -math.inf
        """When the latest request that was accepted began."""
        self.merged_bytes = MIB
        self._back_off = back_off
        self._in_flight = self._failures = self._refusals = 0
        self._resume_at = self._paused_at = -math.inf

    @property
    def is_healthy(self) -> bool:
        return not (self._failures or self._refusals)

    def take(self, now: float) -> list[Slot]:
        """The entries of one request. None of them shares a mark with an older one that is not done."""
        if now < self._resume_at or (self._failures and self._in_flight):
            return []
        ready: Iterable[Slot] = self._ready(now)
        if self._failures:
            # Between pauses there is one try, which a few refused entries must not keep to themselves.
            ready = sorted(ready, key=lambda slot: slot.refusals)
        taken: list[Slot] = []
        size = 0
        for slot in ready:
            size += slot.head.size
            if taken and (slot.refusals or size > self.merged_bytes):
                break
            taken.append(slot)
            slot.sending = True
            if slot.refusals or len(taken) == _MOST_MERGED:
                break
        self._in_flight += bool(taken)
        return taken

    def _ready(self, now: float) -> Iterator[Slot]:
        ahead: set[int] = set()
        blocked = 0
        for slot in self.slots:
            marks = numbers(slot.head.marks)
            if not slot.sending and slot.due <= now:
                if ahead.isdisjoint(marks):
                    yield slot
                elif (blocked := blocked + 1) > _MOST_BLOCKED and self._in_flight:
                    return  # An answer will come soon, which is cheaper than looking further.
            ahead.update(marks)

    def wait_seconds(self, now: float) -> float | None:
        """Until time alone may give `take` something."""
        if now < self._resume_at:
            return self._resume_at - now
        return min((slot.due - now for slot in self.slots if slot.due > now), default=None)

    def release(self, taken: list[Slot]) -> None:
        """Ends every request, whatever its answer."""
        self._in_flight -= 1
        for slot in taken:
            slot.sending = False

    def replace(self, taken: list[Slot], heads: list[Head]) -> None:
        """With no heads, the entries are done with."""
        at, gone = self.slots.index(taken[0]), set(taken)
        self.slots[at:] = [*map(Slot, heads), *(slot for slot in self.slots[at:] if slot not in gone)]

    def accepted(self, began: float) -> None:
        self.accepted_at = max(self.accepted_at, began)
        if began >= self._paused_at:
            self._failures = self._refusals = 0

    def pause(self, began: float, now: float, asked_seconds: float = 0) -> None:
        """Requests that were in flight together fail together, and count once."""
        if began >= self._paused_at:
            self._failures, self._paused_at = self._failures + 1, now
        wait = max(self._back_off.after(self._failures or 1), min(asked_seconds, _MOST_WAIT_SECONDS))
        self._resume_at = max(self._resume_at, now + wait)

    def refused(self, taken: list[Slot], began: float, now: float) -> int:
        """Sets the entries aside, so that others can pass. Returns the strikes of one that went alone."""
        self._refusals += 1
        if self._refusals >= _REFUSALS_IN_A_ROW:
            self.pause(began, now)
        for slot in taken:
            slot.refusals += 1
        [slot, *others] = taken
        if others:
            return 0
        slot.due = now + self._back_off.after(slot.refusals)
        if not slot.strikes or self.accepted_at > slot.struck_at:
            slot.strikes, slot.struck_at = slot.strikes + 1, now
        return slot.strikes
