"""Imports files. An import stores everything or nothing, and never changes a run that is already there."""

import secrets
import time
from collections.abc import Collection, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from spanreel.model.access import Caller
from spanreel.model.batch import Batch, Declaration, RunKey
from spanreel.model.errors import BadInput, TryAgain
from spanreel.model.values import Value
from spanreel.proto.trace_files import KINDS_OF_FILE, Part, Read, Skipped, TraceFile
from spanreel.proto.trace_v1 import decode_bundle
from spanreel.proto.trace_v1_wire import MAX_ID_LENGTH
from spanreel.service.backend import Backend
from spanreel.service.import_ids import Remapping, claimed
from spanreel.service.import_intake import Intake
from spanreel.service.import_spool import Spool

_IMPORT_DETAILS_ID = "dcl_imported"
_UNFINISHED = "import-{}.unfinished"
_WRITERS = 2
_RETRY_SECONDS = (0.2, 1, 3)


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
        if len(project_id or "") > MAX_ID_LENGTH:
            raise BadInput(f"The project id is over {MAX_ID_LENGTH} characters. Shorten it.")
        self._backend, self._project_id = backend, project_id
        self._skipped = Skipped()
        self._spool = Spool(backend.data_dir)
        self._intake = Intake(backend, caller, self._spool, self._skipped)

    def close(self) -> None:
        self._spool.close()

    def read_file(self, read: Read) -> None:
        file = TraceFile(self._project_id, self._backend.config.limits, time.time_ns(), self._skipped)
        self._read(file.parts(read))

    def read_bundle(self, document: Value) -> None:
        batch = decode_bundle(document, project_id=self._project_id, now_ns=time.time_ns())
        self._read([Part(batch, "run", "The bundle", 0)])

    def _read(self, parts: Iterable[Part]) -> None:
        has_traces = False
        for part in parts:
            has_traces = has_traces or (part.kind != "logs" and bool(part.batch))
            self._intake.add(part)
        self._intake.flush()
        if has_traces:
            return
        if self._intake.runs or self._skipped.log_records or self._skipped.metric_batches:
            raise BadInput(
                "The file holds no traces, only logs or metrics. Import logs together with their spans."
            )
        raise BadInput(f"The file holds no traces. Import {KINDS_OF_FILE}.")

    def write(self) -> Generator[tuple[int, int], None, None]:
        """Yields the records done and the total. On failure or an early close, it takes its work back."""
        runs, total = self._intake.runs, self._spool.records
        keys = [key for key, run in runs.items() if run.has_trace]
        self._skipped.log_records += sum(run.events for run in runs.values() if not run.has_trace)
        with claimed(self._backend.store, keys) as taken:
            erased = self._erased_among(set(keys) - taken)
            self._skipped.erased_runs += len(erased)
            kept = dict.fromkeys(key for key in keys if key not in erased)
            remapping = Remapping(kept, taken)
            with _all_or_nothing(self._backend, [remapping.key_of(key) for key in kept]):
                yield from self._store(kept, remapping)
        self.result = self._result(kept, remapping)
        yield total, total

    def _store(self, keys: Collection[RunKey], remapping: Remapping) -> Iterator[tuple[int, int]]:
        """One batch is made ready while the last waits for its commit. Those of one run keep their order."""
        runs = self._intake.runs
        left_out, undeclared = runs.keys() - keys, {key for key in keys if not runs[key].declared}
        writing: dict[int, Future[None]] = {}
        done = 0
        with ThreadPoolExecutor(_WRITERS, "import") as writers:
            for shelf, batch in self._spool.batches():
                yield done, self._spool.records
                done += len(batch)
                batch = batch.without(left_out) if left_out else batch
                _mark_as_imported(batch, undeclared)
                remapping.apply(batch)
                if shelf in writing or len(writing) == _WRITERS:
                    writing.pop(shelf if shelf in writing else next(iter(writing))).result()
                writing[shelf] = writers.submit(self._export, batch)
            for last in writing.values():
                last.result()

    def _erased_among(self, keys: set[RunKey]) -> set[RunKey]:
        """Runs that were erased while the file was being read, and exported copies of erased runs."""
        originals = {key: (key[0], self._intake.runs[key].copy_of or key[1]) for key in keys}
        erased = self._backend.store.erased({*keys, *originals.values()})
        return {key for key, original in originals.items() if key in erased or original in erased}

    def _export(self, batch: Batch) -> None:
        """A busy moment should not cost a long import all its work."""
        pipeline = self._backend.collector.store_pipeline()
        for seconds in _RETRY_SECONDS:
            try:
                return pipeline.export(batch)
            except TryAgain:
                time.sleep(seconds)
        return pipeline.export(batch)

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


def _mark_as_imported(batch: Batch, undeclared: set[RunKey]) -> None:
    """A run that has no declaration gets one with its first records, and leaves `undeclared`."""
    for declaration in batch.declarations:
        declaration.imported = True
    first_seen = batch.run_keys() & undeclared if undeclared else set()
    batch.declarations += [
        Declaration(*key, _IMPORT_DETAILS_ID, native=False, imported=True) for key in first_seen
    ]
    undeclared -= first_seen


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
