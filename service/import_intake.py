"""Takes what an import reads through the checks and the processors, and into its spool."""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from spanreel.model.access import Caller
from spanreel.model.batch import DEFAULT_PROJECT, Batch, RunKey
from spanreel.model.errors import Forbidden, LimitExceeded
from spanreel.proto.trace_files import Part, Skipped
from spanreel.service.backend import Backend
from spanreel.service.import_ids import fresh_id
from spanreel.service.import_spool import Spool, extend
from spanreel.service.ingest import default_project

_BATCH_RECORDS = 2048
_BATCH_BYTES = 4 * 2**20
_SLICE_RECORDS = 4096
"""A run that is read whole may be far larger than a batch should be."""


@dataclass(slots=True)
class RunTally:
    spans: int = 0
    events: int = 0
    has_trace: bool = False
    """False while only log records name it."""
    declared: bool = False
    copy_of: str | None = None


class Intake:
    """Nothing reaches the spool before the processors and the content policy have had their say."""

    def __init__(self, backend: Backend, caller: Caller, spool: Spool, skipped: Skipped) -> None:
        self._backend, self._caller, self._skipped = backend, caller, skipped
        self._store, self._pipeline = backend.store, backend.collector.store_pipeline()
        self._spool = spool
        self._pending = {True: Batch(), False: Batch()}
        """By whether they are log records."""
        self._pending_bytes = 0
        self._place = ""
        self._exported: set[RunKey] = set()
        self._erased: set[RunKey] = set()
        self._span_ids: dict[RunKey, set[str]] = {}
        self.runs: dict[RunKey, RunTally] = {}
        self.repeats: set[str] = set()
        """The ids given to runs that the file holds more than once."""

    def add(self, part: Part) -> None:
        batch, self._place = part.batch, part.place
        self._authorize(batch)
        if part.kind == "run":
            self._tell_apart(batch)
        pending = self._pending[part.kind == "logs"]
        extend(pending, batch)
        self._pending_bytes += part.size
        if len(pending) >= _BATCH_RECORDS or self._pending_bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, {True: Batch(), False: Batch()}, 0
        for are_logs, batch in pending.items():
            longest = max(len(batch.spans), len(batch.events), bool(batch))
            for start in range(0, longest, _SLICE_RECORDS):
                self._keep(_slice(batch, start, start + _SLICE_RECORDS), are_logs)

    def _authorize(self, batch: Batch) -> None:
        projects = {record.project_id for record in batch} if self._caller.projects is not None else set()
        default = default_project(self._caller)
        if DEFAULT_PROJECT in projects and default != DEFAULT_PROJECT:
            projects.remove(DEFAULT_PROJECT)
            for record in batch:
                if record.project_id == DEFAULT_PROJECT:
                    record.project_id = default
        try:
            for project_id in projects:
                self._caller.require("traces:write", project_id)
        except Forbidden as error:
            raise Forbidden(f"{self._place}: {error}") from None

    def _tell_apart(self, run: Batch) -> None:
        """Two exports with one id may differ, and neither may overwrite the other."""
        first = run.declarations[0]
        key = first.project_id, first.run_id
        if key in self._exported:
            self.repeats.add(run_id := fresh_id(key[1]))
            for record in run:
                record.run_id = run_id
            for declaration in run.declarations:
                declaration.copy_of = key[1]
        self._exported.add(key)

    def _keep(self, batch: Batch, are_logs: bool) -> None:
        batch = self._pipeline.process(batch)
        if erased := self._store.erased(batch.run_keys()):
            batch = batch.without(erased)
            self._skipped.erased_runs += len(erased - self._erased)
            self._erased |= erased
        batch = self._backend.collector.gate(batch)
        self._spool.add(batch)
        self._count(batch, are_logs)

    def _count(self, batch: Batch, are_logs: bool) -> None:
        runs = self.runs
        for key in dict.fromkeys([(record.project_id, record.run_id) for record in batch]):
            run = runs.get(key) or runs.setdefault(key, RunTally())
            run.has_trace |= not are_logs
        for declaration in batch.declarations:
            run = runs[declaration.project_id, declaration.run_id]
            run.declared, run.copy_of = True, declaration.copy_of or run.copy_of
        for loose in batch.events:
            runs[loose.project_id, loose.run_id].events += 1
        for span in batch.spans:
            if span.events:
                runs[span.project_id, span.run_id].events += len(span.events)
        for key, count in Counter([(span.project_id, span.run_id) for span in batch.spans]).items():
            runs[key].spans += count
            if runs[key].spans > self._backend.config.limits.max_spans_per_run:
                runs[key].spans = self._distinct_spans(key, batch)

    def _distinct_spans(self, key: RunKey, latest: Batch) -> int:
        """A span may be in a file twice, so a run that seems to pass the limit is counted by its ids."""
        batches = [latest] if key in self._span_ids else self._spool.batches_with(key)
        ids = self._span_ids.setdefault(key, set())
        for batch in batches:
            ids.update(span.id for span in batch.spans if (span.project_id, span.run_id) == key)
        limit = self._backend.config.limits.max_spans_per_run
        if len(ids) > limit:
            raise LimitExceeded(
                f"{self._place}: by here, run {key[1]} has passed the limit of {limit:,} spans "
                "(limits.max_spans_per_run). Split it into several runs, or raise the limit."
            )
        return len(ids)


def _slice(batch: Batch, start: int, end: int) -> Batch:
    """The first slice takes every record that is neither span nor event."""
    others = Batch() if start else batch
    return replace(others, spans=batch.spans[start:end], events=batch.events[start:end])
