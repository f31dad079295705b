"""Takes what an import reads through the checks and the processors, and into its spool."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from spanreel.collector.worker import Task
from spanreel.model.access import Caller
from spanreel.model.batch import Batch, RunKey
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.proto.trace_documents import Document, Part, Skipped
from spanreel.service.backend import Backend
from spanreel.service.import_spool import Spool
from spanreel.service.import_tasks import (
    Admitted,
    Findings,
    Known,
    Ready,
    RunTally,
    Terms,
    admit,
    admit_documents,
    decoded,
    make_ready,
)
from spanreel.service.ingest import default_project

_PIECE_BYTES = 2 * 2**20
_LARGEST_PIECES = 4
"""A document of more pieces than this is decoded here, and only its records are shared out."""
_SLICE_RECORDS = 2048
_LEAST_OBJECT_BYTES = 128
_NOTHING_KNOWN = Known()


class _Piece(NamedTuple):
    content: list[Document] | Admitted
    size: int
    place: str
    """Of its last document."""


class Intake:
    """Nothing reaches the spool before the processors and the content policy have had their say."""

    def __init__(self, backend: Backend, caller: Caller, project_id: str | None, spool: Spool) -> None:
        self._backend, self._spool = backend, spool
        self._exported: set[RunKey] = set()
        self._known = Known(self._exported, backend.store.erased)
        pipeline = backend.collector.store_pipeline()
        self._workers = backend.collector.workers[pipeline]
        self.store_index = pipeline.exporters.index(backend.collector.store_exporter)
        limits = backend.config.limits
        self.terms = Terms(caller, project_id, default_project(caller), limits, time.time_ns())
        self._erased: set[RunKey] = set()
        self._first_entry: dict[RunKey, int] = {}
        self._span_ids: dict[RunKey, set[str]] = {}
        self.skipped = Skipped()
        self.has_traces = False
        self.runs: dict[RunKey, RunTally] = {}
        self.repeats: set[str] = set()
        """The ids given to runs that the file holds more than once."""

    def add_documents(self, documents: Iterable[Document]) -> None:
        for are_large, group in groupby(_pieces(documents), _is_large):
            self._keep(self._slices_of(group) if are_large else group)  # noqa: B031

    def add_part(self, part: Part) -> None:
        admitted = Admitted()
        admit(part, admitted, self.terms, self._known)
        self._keep(self._slices(admitted, 0, part.place))

    def _slices_of(self, large: Iterable[_Piece]) -> Iterator[_Piece]:
        for piece in large:
            assert isinstance(piece.content, list)
            admitted = admit_documents(piece.content, self.terms, self._known)
            piece.content.clear()
            yield from self._slices(admitted, piece.size, piece.place)

    def _slices(self, whole: Admitted, size: int, place: str) -> Iterator[_Piece]:
        """A run that is read whole may be far larger than a batch should be."""
        self._note(whole.findings)
        records = len(whole.traces) + len(whole.logs)
        count = 1 + max(size // _PIECE_BYTES, records // _SLICE_RECORDS)
        for number in range(count):
            content = Admitted(_slice(whole.traces, number, count), _slice(whole.logs, number, count))
            yield _Piece(content, size // count, place)

    def _task(self, piece: _Piece, known: Known = _NOTHING_KNOWN) -> Task[Ready]:
        without_content = self._backend.collector.gate.projects_without_content()
        return partial(make_ready, piece.content, self.terms, known, without_content)

    def _keep(self, pieces: Iterable[_Piece]) -> None:
        for piece, done in self._workers.ahead(pieces, self._task, lambda piece: piece.size):
            if done and self._holds(done.result):
                self._workers.count(done.counts)
                ready = done.result
            else:
                ready = self._task(piece, self._known)(self._workers.bench())
            self._note(ready.findings)
            self.skipped.erased_runs += len(ready.erased - self._erased)
            self._erased |= ready.erased
            if ready.runs:
                self._spool.add(ready.contents, ready.encoded)
                self._count(ready.runs, piece.place)

    def _holds(self, ready: Ready) -> bool:
        """Whether a worker did right without what is known only here."""
        is_first = self._exported.isdisjoint(ready.findings.exported)
        return is_first and not self._backend.store.erased(ready.runs)

    def _note(self, findings: Findings) -> None:
        self._exported |= findings.exported
        self.repeats |= findings.repeats
        self.has_traces |= findings.has_traces
        self.skipped.log_records += findings.skipped.log_records
        self.skipped.metric_batches += findings.skipped.metric_batches

    def _count(self, tallies: dict[RunKey, RunTally], place: str) -> None:
        limit, latest = self.terms.limits.max_spans_per_run, len(self._spool) - 1
        for key, tally in tallies.items():
            run = self.runs.setdefault(key, tally)
            if run is tally:
                self._first_entry[key] = latest
            else:
                run.add(tally)
            if run.spans > limit:
                run.spans = self._distinct_spans(key)
            if run.spans > limit:
                raise LimitExceeded(
                    f"{place}: by here, run {key[1]} has passed the limit of {limit:,} spans "
                    "(limits.max_spans_per_run). Split it into several runs, or raise the limit."
                )

    def _distinct_spans(self, key: RunKey) -> int:
        """A span may be in a file twice, so a run that seems to pass the limit is counted by its ids."""
        ids = self._span_ids.setdefault(key, set())
        for entry in self._spool.entries(self._first_entry[key]):
            if key in entry.contents.keys:
                spans = decoded(self._spool.read(entry.encoded), self.store_index).spans
                ids.update(span.id for span in spans if (span.project_id, span.run_id) == key)
        self._first_entry[key] = len(self._spool)
        return len(ids)


def _pieces(documents: Iterable[Document]) -> Iterator[_Piece]:
    """What comes before a place that can't be cut is given first, since it may hold an earlier fault."""
    waiting: list[Document] = []
    size, fault = 0, None
    try:
        for document in documents:
            weight = _weight(document)
            if waiting and size + weight > _PIECE_BYTES:
                yield _Piece(waiting, size, waiting[-1].place)
                waiting, size = [], 0
            waiting.append(document)
            size += weight
    except BadInput as error:
        fault = error
    if waiting:
        yield _Piece(waiting, size, waiting[-1].place)
    if fault:
        raise fault


def _weight(document: Document) -> int:
    """A trace.v1 record may be as short as `{}`, and takes far more memory than that."""
    if document.form != "other":
        return document.size
    return max(document.size, _LEAST_OBJECT_BYTES * document.texts[0].count(b"{"))


def _is_large(piece: _Piece) -> bool:
    return piece.size > _LARGEST_PIECES * _PIECE_BYTES


def _slice(batch: Batch, number: int, count: int) -> Batch:
    """The first slice takes every record that is neither span nor event."""

    def share[T](records: list[T]) -> list[T]:
        return records[len(records) * number // count : len(records) * (number + 1) // count]

    return replace(Batch() if number else batch, spans=share(batch.spans), events=share(batch.events))
