"""A server's background upkeep: deletes runs by age and size, and finishes interrupted erasures."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from spanreel.collector.failure import unexpected
from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain
from spanreel.model.query import Grouping, RunFilter
from spanreel.model.run import Run
from spanreel.service.backend import Backend
from spanreel.service.maintenance import needs_purge, purge, remove_staging
from spanreel.service.person_runs import each_run

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_STEP_RUNS = 1000
_STEP_SPANS = 50_000
_FILL = 0.9
"""Deleting by size goes down to this share of the limit, so that it is not due again at once."""
_MOST_AT_ONCE = 0.25
"""Runs differ in size, so the store is measured again each time that this share of its spans has gone."""
_WORTH_COMPACTING = 0.1
_PLAUSIBLE_NS = 10**18
"""2001. A sender that says anything earlier has no clock."""


class Retention:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._store = backend, backend.store
        self._settings = backend.config.retention
        self._spans_in_files = 0
        """Deleted since the last compaction."""
        self._compacted = time.monotonic()

    def enforce(self) -> None:
        if days := self._settings.max_age_days:
            self._expire(max(time.time_ns() - int(min(days, 10**6) * _DAY_SECONDS * 10**9), 0))
        if megabytes := self._settings.max_size_mb:
            self._shrink(megabytes * 10**6)

    def _expire(self, cutoff_ns: int) -> None:
        begun = each_run(self._store, RunFilter(pinned=False, until_ns=cutoff_ns), _STEP_RUNS)
        self._delete((run for run in begun if _last_activity_ns(run) < cutoff_ns), "age")
        with self._backend.control.upkeep:
            if self._backend.replays.expire(cutoff_ns):
                self._backend.control.compact()
        if self._spans_in_files and (
            self._spans_in_files >= self._spans() * _WORTH_COMPACTING
            or time.monotonic() - self._compacted > _DAY_SECONDS
        ):
            self._compact()

    def _shrink(self, limit: float) -> None:
        while (size := self._store.size_bytes()) > limit:
            share = min(1 - limit * _FILL / size, _MOST_AT_ONCE)
            if not self._delete(self._oldest(self._spans() * share), "size"):
                log.warning("The store is over retention.max_size_mb with no unpinned run left to delete.")
                return
            self._compact()

    def _oldest(self, spans: float) -> Iterator[Run]:
        for run in each_run(self._store, RunFilter(pinned=False), _STEP_RUNS):
            yield run
            if (spans := spans - max(run.span_count, 1)) <= 0:
                return

    def _spans(self) -> int:
        [[totals]] = self._store.totals(RunFilter(), [Grouping()])
        return totals.spans

    def _delete(self, runs: Iterable[Run], reason: str) -> int:
        deleted = 0
        for step in _steps(runs):
            with self._backend.control.upkeep:
                # Asked again at the last moment, since somebody may have pinned one meanwhile.
                pinned = self._store.keys(RunFilter(pinned=True, ids=tuple(id for _, id in step)))
                keys = step.difference(pinned)
                self._spans_in_files += self._store.delete(keys, forever=False)
            self._backend.meter.count("retention_deleted_runs", len(keys), reason=reason)
            deleted += len(keys)
        if deleted:
            log.info("Retention by %s deleted %d of the oldest runs.", reason, deleted)
        return deleted

    def _compact(self) -> None:
        purge(self._backend)
        self._spans_in_files, self._compacted = 0, time.monotonic()


def _last_activity_ns(run: Run) -> int:
    return run.end_ns if run.end_ns > _PLAUSIBLE_NS else run.updated_ns


def _steps(runs: Iterable[Run]) -> Iterator[set[RunKey]]:
    """Writers wait for each deletion, so each is small."""
    step: set[RunKey] = set()
    spans = 0
    for run in runs:
        step.add(run.key)
        spans += run.span_count
        if len(step) >= _STEP_RUNS or spans >= _STEP_SPANS:
            yield step
            step, spans = set(), 0
    if step:
        yield step


@contextmanager
def upkeep(backend: Backend) -> Iterator[None]:
    """Nothing waits for a round that is under way at the end: closing the stores cuts it short."""
    stop = threading.Event()
    retention = Retention(backend) if backend.has_store else None

    def finish_erasures() -> None:
        with backend.control.upkeep:
            remove_staging(backend)
            if needs_purge(backend):
                log.info("Purging deleted runs from the files. If an erasure was cut short, run it again.")
                purge(backend)

    def rounds() -> None:
        while not stop.is_set():
            for job in (finish_erasures, *([retention.enforce] if retention else ())):
                try:
                    job()
                except TryAgain as error:
                    log.log(logging.DEBUG if stop.is_set() else logging.WARNING, "Upkeep waits: %s", error)
                except Exception as error:
                    unexpected(error, "upkeep")
            stop.wait(min(backend.config.retention.check_every_seconds, _DAY_SECONDS))

    threading.Thread(target=rounds, name="upkeep", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
