"""The work of an import that needs no store, so that a worker process can do it as well as the server."""

import pickle
from collections import Counter
from collections.abc import Callable, Collection, Container
from typing import NamedTuple

import msgspec
from msgspec import Struct

from spanreel.collector.worker import Bench, gated
from spanreel.model.access import Caller
from spanreel.model.batch import (
    DEFAULT_PROJECT,
    Batch,
    Declaration,
    LooseEvent,
    RunKey,
)
from spanreel.model.errors import Forbidden
from spanreel.model.settings import Limits
from spanreel.proto.trace_documents import Document, DocumentReader, Part, Skipped
from spanreel.service.import_ids import Renaming, fresh_id
from spanreel.service.import_spool import Contents
from spanreel.storage.prepared_records import records_of

_MARK_ID = "dcl_imported"


class Terms(NamedTuple):
    """What holds for the whole of an import."""

    caller: Caller
    project_id: str | None
    """Overrides the projects that the file names."""
    default_project: str
    limits: Limits
    now_ns: int


class Known(NamedTuple):
    """What only the server knows. A worker assumes that none of it matters, and the server checks that."""

    exported: Container[RunKey] = ()
    """The runs that the file has held whole so far."""
    erased: Callable[[Collection[RunKey]], set[RunKey]] | None = None


class Findings(Struct):
    """What was learnt about a piece of the file while it was decoded."""

    skipped: Skipped = msgspec.field(default_factory=Skipped)
    has_traces: bool = False
    exported: set[RunKey] = set()
    repeats: set[str] = set()
    """The ids given to runs that the file holds more than once."""


class Admitted(Struct):
    """Records that the caller may write, and that no processor has seen yet."""

    traces: Batch = msgspec.field(default_factory=Batch)
    logs: Batch = msgspec.field(default_factory=Batch)
    findings: Findings = msgspec.field(default_factory=Findings)


class RunTally(Struct, gc=False):
    spans: int = 0
    events: int = 0
    has_trace: bool = False
    """False while only log records name it."""
    declared: bool = False
    copy_of: str | None = None

    def add(self, later: RunTally) -> None:
        self.spans += later.spans
        self.events += later.events
        self.has_trace |= later.has_trace
        self.declared |= later.declared
        self.copy_of = later.copy_of or self.copy_of


class Ready(NamedTuple):
    """A piece of the file, after the processors and the content policy."""

    findings: Findings
    erased: set[RunKey]
    runs: dict[RunKey, RunTally]
    contents: Contents
    encoded: bytes
    """What the exporters take, pickled."""


class Edit(NamedTuple):
    left_out: set[RunKey]
    old_marks: set[RunKey]
    new_marks: set[RunKey]
    renaming: Renaming
    projects_without_content: Collection[str]


def admit_documents(documents: list[Document], terms: Terms, known: Known) -> Admitted:
    admitted = Admitted()
    reader = DocumentReader(terms.project_id, terms.limits, terms.now_ns, admitted.findings.skipped)
    for document in documents:
        for part in reader.parts(document):
            admit(part, admitted, terms, known)
    return admitted


def admit(part: Part, admitted: Admitted, terms: Terms, known: Known) -> None:
    if terms.caller.projects is not None:
        _authorize(part, terms)
    if part.kind == "run":
        _tell_apart(part.batch, admitted.findings, known)
    admitted.findings.has_traces |= part.kind != "logs" and bool(part.batch)
    _extend(admitted.logs if part.kind == "logs" else admitted.traces, part.batch)


def _authorize(part: Part, terms: Terms) -> None:
    for record in part.batch:
        if record.project_id == DEFAULT_PROJECT:
            record.project_id = terms.default_project
    try:
        for project_id in {record.project_id for record in part.batch}:
            terms.caller.require("traces:write", project_id)
    except Forbidden as error:
        raise Forbidden(f"{part.place}: {error}") from None


def _tell_apart(run: Batch, findings: Findings, known: Known) -> None:
    """Two exports with one id may differ, and neither may overwrite the other."""
    first = run.declarations[0]
    key = first.project_id, first.run_id
    if key in findings.exported or key in known.exported:
        findings.repeats.add(run_id := fresh_id(key[1]))
        for record in run:
            record.run_id = run_id
        for declaration in run.declarations:
            declaration.copy_of = key[1]
    findings.exported.add(key)


def make_ready(
    piece: list[Document] | Admitted,
    terms: Terms,
    known: Known,
    projects_without_content: Collection[str],
    bench: Bench,
) -> Ready:
    admitted = piece if isinstance(piece, Admitted) else admit_documents(piece, terms, known)
    batch, logs = (bench.process(each) if each else each for each in (admitted.traces, admitted.logs))
    runs = _tallies(batch, logs)
    _extend(batch, logs)
    erased = known.erased(runs) if known.erased else set()
    if erased:
        batch, runs = batch.without(erased), {key: run for key, run in runs.items() if key not in erased}
    for declaration in batch.declarations:
        declaration.imported = True
    # A run is marked along with its root, so that it is summarised at once. Any other is marked last of all.
    is_slice = admitted is piece
    roots = () if is_slice else (span for span in batch.spans if span.parent_id is None)
    marked = {key for key in {(span.project_id, span.run_id) for span in roots} if not runs[key].declared}
    links = {(span.project_id, link.run_id) for span in batch.spans if span.links for link in span.links}
    contents = Contents(len(batch), set(runs), links, marked, projects_without_content)
    encoded = _encoded(gated(_marked(batch, marked), projects_without_content), bench)
    return Ready(admitted.findings, erased, runs, contents, encoded)


def decoded(encoded: bytes, store_index: int) -> Batch:
    """The store's form is the one that loses nothing. `store_index` is its place among the exporters."""
    return records_of(pickle.loads(encoded)[store_index]) if encoded else Batch()


def edited(encoded: bytes, store_index: int, edit: Edit, bench: Bench) -> bytes:
    batch = decoded(encoded, store_index)
    batch.declarations = [d for d in batch.declarations if (d.project_id, d.run_id) not in edit.old_marks]
    batch = _marked(batch.without(edit.left_out) if edit.left_out else batch, edit.new_marks)
    edit.renaming.apply(batch)
    return _encoded(gated(batch, edit.projects_without_content), bench)


def _encoded(batch: Batch, bench: Bench) -> bytes:
    return pickle.dumps(bench.encode(batch), pickle.HIGHEST_PROTOCOL)


def _marked(batch: Batch, keys: set[RunKey]) -> Batch:
    batch.declarations += [Declaration(*key, _MARK_ID, native=False, imported=True) for key in sorted(keys)]
    return batch


def _tallies(traces: Batch, logs: Batch) -> dict[RunKey, RunTally]:
    counts = Counter([(span.project_id, span.run_id) for span in traces.spans])
    runs = {key: RunTally(spans, 0, True) for key, spans in counts.items()}
    for span in traces.spans:
        if span.events:
            runs[span.project_id, span.run_id].events += len(span.events)
    for batch in (msgspec.structs.replace(traces, spans=[]), logs):
        for record in batch:
            run = runs.setdefault((record.project_id, record.run_id), RunTally(has_trace=batch is not logs))
            if isinstance(record, LooseEvent):
                run.events += 1
            elif isinstance(record, Declaration):
                run.declared, run.copy_of = True, record.copy_of or run.copy_of
    return runs


def _extend(batch: Batch, more: Batch) -> None:
    for name in Batch.__struct_fields__:
        getattr(batch, name).extend(getattr(more, name))
