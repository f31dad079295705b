"""Imports files. An import stores everything or nothing, and never changes a run that is already there."""

import secrets
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from spanreel.model.access import Caller
from spanreel.model.batch import RunKey
from spanreel.model.errors import BadInput, TryAgain
from spanreel.model.values import Value
from spanreel.proto.trace_documents import KINDS_OF_FILE, Part
from spanreel.proto.trace_files import Read, TraceFile
from spanreel.proto.trace_v1 import decode_bundle
from spanreel.service.backend import Backend
from spanreel.service.import_delivery import Delivery
from spanreel.service.import_ids import Remapping, claimed
from spanreel.service.import_intake import Intake
from spanreel.service.import_spool import Spool

_UNFINISHED = "import-{}.unfinished"


class ImportedRun(Struct):
    id: str
    project_id: str
    remapped_from: str | None
    """The id that it has in the file, if that was taken."""


class SkippedCounts(Struct):
    erased_runs: int
    log_records: int
    """Those that belong to no run of the file."""
    metric_batches: int


class ImportResult(Struct):
    """Spans and events are counted as the file has them: with repeats, and without generated roots."""

    run_count: int
    span_count: int
    event_count: int
    remapped_count: int
    runs: list[ImportedRun]
    skipped: SkippedCounts
    notices: list[str]


class Import:
    """First `read_file` or `read_bundle`, then `write`, and `close` in any case."""

    result: ImportResult
    """Set when `write` ends."""

    def __init__(self, backend: Backend, caller: Caller, project_id: str | None) -> None:
        """`project_id` overrides the projects that the file names."""
        caller.require("traces:write", project_id)
        self._backend = backend
        self._spool = Spool(backend.data_dir)
        self._intake = Intake(backend, caller, project_id, self._spool)
        self._skipped = self._intake.skipped

    def close(self) -> None:
        self._spool.close()

    def read_file(self, read: Read) -> None:
        file = TraceFile(self._backend.config.limits, self._skipped.notices)
        self._intake.add_documents(file.documents(read))
        self._require_traces()

    def read_bundle(self, document: Value) -> None:
        terms = self._intake.terms
        batch = decode_bundle(document, project_id=terms.project_id, now_ns=terms.now_ns)
        self._intake.add_part(Part(batch, "run", "The bundle"))

    def _require_traces(self) -> None:
        if self._intake.has_traces:
            return
        if self._intake.runs or self._skipped.log_records or self._skipped.metric_batches:
            raise BadInput(
                "The file holds no traces, only logs or metrics. Import logs together with their spans."
            )
        raise BadInput(f"The file holds no traces. Import {KINDS_OF_FILE}.")

    def write(self) -> Generator[tuple[int, int]]:
        """Yields the records done and the total. On failure or an early close, it takes its work back."""
        runs, total = self._intake.runs, self._spool.records
        keys = [key for key, run in runs.items() if run.has_trace]
        self._skipped.log_records += sum(run.events for run in runs.values() if not run.has_trace)
        with claimed(self._backend.store, keys) as taken:
            erased = self._erased_among(set(keys) - taken)
            self._skipped.erased_runs += len(erased)
            kept = {key: runs[key] for key in keys if key not in erased}
            remapping = Remapping(kept, taken)
            with _all_or_nothing(self._backend, [remapping.key_of(key) for key in kept]):
                delivery = Delivery(
                    self._backend.collector, self._spool, kept, remapping, self._intake.store_index
                )
                yield from ((done, total) for done in delivery.run())
        self.result = self._result(kept, remapping)
        yield total, total

    def _erased_among(self, keys: set[RunKey]) -> set[RunKey]:
        """Runs that were erased while the file was being read, and exported copies of erased runs."""
        originals = {key: (key[0], self._intake.runs[key].copy_of or key[1]) for key in keys}
        erased = self._backend.store.erased({*keys, *originals.values()})
        return {key for key, original in originals.items() if key in erased or original in erased}

    def _result(self, keys: Collection[RunKey], remapping: Remapping) -> ImportResult:
        intake, skipped = self._intake, self._skipped
        runs = []
        for key in keys:
            project_id, run_id = remapping.key_of(key)
            in_file = intake.runs[key].copy_of if run_id in intake.repeats else key[1]
            runs.append(ImportedRun(run_id, project_id, None if in_file == run_id else in_file))
        return ImportResult(
            run_count=len(runs),
            span_count=sum(intake.runs[key].spans for key in keys),
            event_count=sum(intake.runs[key].events for key in keys),
            remapped_count=sum(run.remapped_from is not None for run in runs),
            runs=runs,
            skipped=SkippedCounts(skipped.erased_runs, skipped.log_records, skipped.metric_batches),
            notices=sorted(skipped.notices),
        )


@contextmanager
def _all_or_nothing(backend: Backend, keys: list[RunKey]) -> Iterator[None]:
    """Deletes the runs unless the block ends well. If the process ends first, `undo_unfinished` does."""
    note = backend.data_dir / _UNFINISHED.format(secrets.token_hex(8))
    try:
        note.write_bytes(msgspec.json.encode(keys))
    except OSError as error:
        note.unlink(missing_ok=True)
        raise TryAgain(f"The data folder can't be written: {error.strerror}. Make room.") from None
    try:
        yield
    except BaseException:
        backend.store.delete(keys, forever=False)
        note.unlink()
        raise
    note.unlink()


def undo_unfinished(backend: Backend) -> None:
    """Removes the runs of imports that a crash or a shutdown cut short. Call it before serving anything."""
    for note in backend.data_dir.glob(_UNFINISHED.format("*")):
        try:
            keys = msgspec.json.decode(note.read_bytes(), type=list[RunKey])
        except msgspec.DecodeError:
            keys = []  # The import got no further than the note.
        if backend.has_store:
            backend.store.delete(keys, forever=False)
        note.unlink()
