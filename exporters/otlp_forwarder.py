"""Drains the queue of one signal into a backend.

An entry leaves the queue when the backend has accepted it, or has refused it while accepting others. A
backend that refuses everything is taken to be misconfigured, and costs no data.
"""

import threading
import time
from collections.abc import Callable
from functools import partial

from spanreel.exporters import otlp_entries
from spanreel.exporters.findings import Signal
from spanreel.exporters.otlp_backend import Answer, Backend
from spanreel.exporters.otlp_schedule import WINDOW, BackOff, Schedule, Slot
from spanreel.exporters.queueing import Report
from spanreel.model.errors import SpanreelError
from spanreel.storage.outbox import Entry, Outbox

_STRIKES = {"rejected": 2, "too_large": 2, "failed": 10}
"""How often a refusal must be repeated before it is believed."""
_REMEDIES = {
    "denied": " Check `headers`.",
    "no_endpoint": " Check `endpoint`.",
    "too_large": " Raise the backend's limit on a request's size.",
}


class Forwarder:
    def __init__(
        self, signal: Signal, outbox: Outbox, backend: Backend, back_off: BackOff, report: Report
    ) -> None:
        self.outbox, self.schedule = outbox, Schedule(back_off)
        self.optional_beside: Forwarder | None = None
        """If the backend accepts that one's signal and has no endpoint for this one, this one is dropped."""
        self._signal, self._backend, self._report = signal, backend, report
        self._change = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._last_loaded, self._has_unloaded = 0, True
        self._missing_since: float | None = None
        self._stopped = False

    def put(self, entry: Entry) -> None:
        self.outbox.put(entry)
        with self._change:
            self._has_unloaded = True
            self._change.notify_all()

    def start(self, consumers: int) -> None:
        self._threads = [
            threading.Thread(target=self._work, name=f"forward-{self._signal}", daemon=True)
            for _ in range(consumers)
        ]
        for thread in self._threads:
            thread.start()

    def drain(self, deadline: float) -> None:
        """Gives a backend that is keeping up until then to take the rest, and starts no request after."""
        with self._change:
            if self._threads:
                self._change.wait_for(
                    lambda: not (self.outbox.records and self.schedule.is_healthy),
                    deadline - time.monotonic(),
                )
            self._stopped = True
            self._change.notify_all()

    def join(self, deadline: float) -> None:
        """A request that is still unanswered by then is sent again after the next start."""
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while not self._stopped:
            taken: list[Slot] = []
            began = time.monotonic()
            try:
                if taken := self._next():
                    began = time.monotonic()
                    self._send(taken, began)
            except Exception as error:
                if not self._stopped:
                    cause = str(error) if isinstance(error, SpanreelError) else f"{type(error).__name__}."
                    self._report.failed("local", f"Sending stopped on this side: {cause}")
                self._with_lock(partial(self.schedule.pause, began, time.monotonic()))
                time.sleep(0.1)
            finally:
                if taken:
                    self._with_lock(partial(self.schedule.release, taken))

    def _with_lock(self, change: Callable[[], None]) -> None:
        with self._change:
            change()
            self._change.notify_all()

    def _next(self) -> list[Slot]:
        with self._change:
            while not self._stopped:
                self._load()
                now = time.monotonic()
                if taken := self.schedule.take(now):
                    return taken
                self._change.wait(self.schedule.wait_seconds(now))
        return []

    def _load(self) -> None:
        room = WINDOW - len(self.schedule.slots)
        if self._has_unloaded and room > 0:
            heads = self.outbox.heads(self._last_loaded, room)
            self._has_unloaded = len(heads) == room
            self.schedule.slots += map(Slot, heads)
            self._last_loaded = heads[-1].id if heads else self._last_loaded

    def _send(self, taken: list[Slot], began: float) -> None:
        if done := [slot for slot in taken if slot.done]:
            return self._finish(done)
        # Each try reads the entries anew, since an erasure may have changed them.
        entries = self.outbox.entries([slot.head.id for slot in taken])
        if not entries:
            return self._finish(taken)
        records = sum(entry.records for entry in entries)
        answer = self._backend.send(self._signal, otlp_entries.request_of(entries, self._backend.takes_gzip))
        if answer.verdict == "accepted":
            self._missing_since = None
            self._with_lock(partial(self.schedule.accepted, began))
            rejected = min(answer.rejected, records)
            self._report.exported(records - rejected)
            if answer.text:
                self._report.dropped(rejected, "partial_success", answer.text)
            self._finish(taken)
        elif answer.verdict == "too_large" and records > 1:
            self._shrink(taken, sum(entry.size for entry in entries))
        elif self._is_final(taken, answer, began):
            remedy = (
                " Traces still go through."
                if answer.verdict == "no_endpoint"
                else _REMEDIES.get(answer.verdict)
            )
            self._report.dropped(records, answer.verdict, answer.text + (remedy or ""))
            self._finish(taken)
        else:
            self._report.failed(answer.verdict, answer.text + _REMEDIES.get(answer.verdict, ""))
        return None

    def _is_final(self, taken: list[Slot], answer: Answer, began: float) -> bool:
        """If it is not, the next try is scheduled."""
        with self._change:
            now = time.monotonic()
            if answer.verdict in _STRIKES and not answer.wait_seconds:
                return self.schedule.refused(taken, began, now) >= _STRIKES[answer.verdict]
            if answer.verdict == "no_endpoint" and self.optional_beside:
                self._missing_since = self._missing_since or now
                if self.optional_beside.schedule.accepted_at > self._missing_since:
                    return True
            self.schedule.pause(began, now, answer.wait_seconds)
            return False

    def _shrink(self, taken: list[Slot], size: int) -> None:
        with self._change:
            self.schedule.merged_bytes = min(self.schedule.merged_bytes, size // 2)
            if len(taken) == 1:
                # Under the lock, so that `_load` can't meet the second half too.
                heads = self.outbox.replace(taken[0].head.id, partial(otlp_entries.halves, self._signal))
                self._last_loaded = max([self._last_loaded, *(head.id for head in heads)])
                self.schedule.replace(taken, heads)

    def _finish(self, taken: list[Slot]) -> None:
        for slot in taken:
            slot.done = True
        self.outbox.remove([slot.head.id for slot in taken])
        self._with_lock(partial(self.schedule.replace, taken, []))
