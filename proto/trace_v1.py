"""Decodes trace.v1 requests and exports, as parsed JSON, into batches."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import structs

from spanreel.model.batch import DEFAULT_PROJECT, GENERATED_ROOT_ID, Batch, Declaration, LooseEvent, Pin
from spanreel.model.declared import merge_declarations
from spanreel.model.errors import BadInput
from spanreel.model.tree import time_range
from spanreel.proto.crowding import MAX_RECORDS, check_records
from spanreel.proto.trace_v1_records import (
    DECLARED_TEXT,
    RunRecords,
    digest_id,
    each,
    inner_event_id,
)
from spanreel.proto.trace_v1_time import BadTime, read_time
from spanreel.proto.trace_v1_wire import (
    MAX_ID_LENGTH,
    SCHEMA_VERSION,
    WireAnnotation,
    WireArtifact,
    WireBundle,
    WireEvent,
    WireEventBatch,
    WireExportedRun,
    WireRun,
    WireSpan,
    WireTrace,
    checked,
)

# Agent Loop Guard's SDK sends these among the run's attributes.
_CARRIED_IN_ATTRIBUTES = {
    "project_id": ("project_id", "project.id"),
    "task_id": ("task_id", "task.id"),
    "task_fingerprint": ("task_fingerprint",),
    "agent_name": ("agent_name",),
    "model": ("model",),
}
# Every field of a trace is optional, so these would otherwise pass as a new, empty run.
_SENT_ELSEWHERE = {
    "run": "an exported bundle. Send it to /api/v1/runs/import, inside `bundle`",
    "bundle": "an import request. Send it to /api/v1/runs/import",
    "resourceSpans": "OTLP. Send it to /v1/traces",
    "resource_spans": "OTLP. Send it to /v1/traces",
}


def decode_trace(
    document: object, *, project_id: str | None, default_project: str = DEFAULT_PROJECT, now_ns: int
) -> Batch:
    """A nested trace. `project_id` overrides the document's. The batch has exactly one declaration."""
    for key, advice in _SENT_ELSEWHERE.items():
        if isinstance(document, dict) and isinstance(document.get(key), dict | list):
            raise BadInput(f"This is not a trace.v1 trace but {advice}.")
    _check_lists(document, MAX_RECORDS)
    trace = checked(document, WireTrace, "trace")
    _lift_attributes(trace)
    first_ns = _first_time(trace)
    # Equal documents are one run only if they state a time. Without one they may well be two.
    run_id = trace.trace_id or trace.id or (digest_id("trc", trace) if first_ns else _new_run_id())
    records = RunRecords(project_id or trace.project_id or default_project, run_id, first_ns or now_ns)
    with _located("$"):
        records.batch.declarations.append(records.declaration(trace))
    each(trace.spans, records.add_span, "$.spans")
    each(trace.events, records.add_event, "$.events")
    each(trace.artifacts, records.add_artifact, "$.artifacts")
    if trace.pinned:
        records.batch.pins.append(Pin(records.project_id, run_id, True))
    return records.batch


def decode_span(document: object, *, project_id: str, now_ns: int) -> Batch:
    """One span of an existing run. The batch has exactly one span."""
    _check_lists(document, MAX_RECORDS)
    span = checked(document, WireSpan, "span")
    if (span.span_id or span.id) == GENERATED_ROOT_ID:
        raise BadInput(f"The span id {GENERATED_ROOT_ID} is reserved for a generated root. Choose another.")
    records = RunRecords(project_id, _required(span.trace_id), now_ns)
    with _located("$"):
        records.add_span(span, 0)
    return records.batch


def decode_events(document: object, *, project_id: str, now_ns: int) -> Batch:
    """Events for an existing run, as loose events in the order sent."""
    _check_lists(document, MAX_RECORDS)
    request = checked(document, WireEventBatch, "event batch")
    records = RunRecords(project_id, _required(request.trace_id), now_ns)
    each(request.events, records.add_event, "$.events")
    return records.batch


def decode_bundle(document: object, *, project_id: str | None, now_ns: int) -> Batch:
    """One exported run. The batch has at least one declaration, and each is marked as imported."""
    # A whole run can't be sent in smaller batches, so it may have more.
    _check_lists(document, 2 * MAX_RECORDS)
    bundle = checked(document, WireBundle, "bundle")
    if bundle.schema_version not in (None, SCHEMA_VERSION):
        raise BadInput(f"`$.schema_version` is not {SCHEMA_VERSION}, the only version that can be imported.")
    with _located("$.run"):
        run = _ExportedRun(bundle.run, project_id, now_ns)
    for record_type, (_, add) in _RECORD_TYPES.items():
        each(getattr(bundle, f"{record_type}s"), partial(add, run), f"$.{record_type}s")
    return run.finish()


def run_numbering() -> Callable[[Any], int]:
    """Makes a function that takes the parsed lines of a JSONL export in turn, and tells each one's run.

    A run's lines must be together, with its `run` line anywhere among them.
    """
    number, has_run, run_id = 0, False, None

    def number_of(line: Any) -> int:
        nonlocal number, has_run, run_id
        fields = line if isinstance(line, dict) else {}
        is_run = fields.get("record_type") == "run"
        if has_run and (is_run or fields.get("trace_id") not in (None, run_id)):
            number, has_run = number + 1, False
        if is_run:
            has_run, run_id = True, fields.get("id") or fields.get("trace_id")
        return number

    return number_of


def decode_lines(
    lines: Iterable[tuple[int, object]], *, project_id: str | None, now_ns: int
) -> Iterator[Batch]:
    """The runs of a JSONL export, given each line's number and parsed value.

    Each batch is one whole run, as from `decode_bundle`, and only one run is held at a time. Errors start
    with the line's number.
    """
    number_of = run_numbering()
    for _, group in groupby(lines, lambda line: number_of(line[1])):
        run: _ExportedRun | None = None
        waiting: list[tuple[int, dict[str, Any]]] = []
        for number, line in group:
            if not isinstance(line, dict) or line.get("record_type") not in _LINE_TYPES:
                kinds = ", ".join(_LINE_TYPES)
                raise BadInput(f"Line {number}: expected an object whose `record_type` is one of {kinds}.")
            if line["record_type"] == "run":
                try:
                    run = _ExportedRun(checked(line, WireExportedRun, "run"), project_id, now_ns)
                except BadInput as error:
                    raise _on_line(number, error) from None
            else:
                waiting.append((number, line))
            if run:
                for each_line in waiting:
                    run.add_line(*each_line)
                waiting.clear()
        if run is None:
            raise _without_run(waiting[0][0])
        yield run.finish()


class _ExportedRun(RunRecords):
    """Puts an exported run together again, from its records in any order."""

    def __init__(self, run: WireExportedRun, project_id: str | None, now_ns: int) -> None:
        if run.derived is None:
            _lift_attributes(run)
        run_id = run.id or run.trace_id or _new_run_id()
        super().__init__(project_id or run.project_id or DEFAULT_PROJECT, run_id, now_ns, exported=True)
        self._inner: list[LooseEvent] = []
        self._lines = dict.fromkeys(_RECORD_TYPES, 0)
        derived = set(run.derived or ()) & set(WireRun.__struct_fields__)
        derived |= {name.replace("_ns", "_at") for name in derived}
        declared = structs.replace(run, **dict.fromkeys(derived)) if run.native else WireRun()
        self._shown = self.declaration(declared, native=run.native, imported=True, copy_of=run.copy_of)
        self._start_ns = read_time(run.start_ns, run.start_at, "start_ns", "start_at")
        self.clock_ns = self._start_ns or now_ns
        if run.pinned:
            self.batch.pins.append(Pin(self.project_id, run_id, True))

    def add_line(self, number: int, line: dict[str, Any]) -> None:
        if line.get("trace_id") not in (None, self.run_id):
            raise _without_run(number)
        record_type = line["record_type"]
        shape, add = _RECORD_TYPES[record_type]
        try:
            add(self, checked(line, shape, record_type), self._lines[record_type])
        except BadInput as error:
            raise _on_line(number, error) from None
        self._lines[record_type] += 1

    def add_event(self, wire: WireEvent, position: int) -> None:
        super().add_event(wire, position)
        if not wire.loose:
            self._inner.append(self.batch.events.pop())

    def add_declaration(self, wire: WireExportedRun, position: int) -> None:
        declaration = self.declaration(wire, native=wire.native, imported=True, copy_of=wire.copy_of)
        declaration.id = wire.id or declaration.id
        self.batch.declarations.append(declaration)

    def finish(self) -> Batch:
        batch = self.batch
        spans = {span.id: span for span in batch.spans}
        for loose in sorted(self._inner, key=lambda loose: loose.position):
            if span := spans.get(loose.span_id or ""):
                if loose.id == inner_event_id(span.id, len(span.events)):
                    loose.event.id = ""
                span.events.append(loose.event)
            else:
                batch.events.append(loose)
        if batch.declarations:
            _apply_edits(self._shown, batch.declarations)
        else:
            batch.declarations.append(self._shown)
        if not any(time_range(batch)) and not any(one.start_ns or one.end_ns for one in batch.declarations):
            # Its only time was that of its arrival, which would now be the import's.
            batch.declarations[-1].start_ns = self._start_ns or None
        return batch


_RECORD_TYPES: dict[str, tuple[type, Callable[[_ExportedRun, Any, int], None]]] = {
    "span": (WireSpan, _ExportedRun.add_span),
    "event": (WireEvent, _ExportedRun.add_event),
    "artifact": (WireArtifact, _ExportedRun.add_artifact),
    "annotation": (WireAnnotation, _ExportedRun.add_annotation),
    "declaration": (WireExportedRun, _ExportedRun.add_declaration),
}
_LINE_TYPES = ("run", *_RECORD_TYPES)


def _check_lists(document: object, limit: int) -> None:
    """Counts the records of each kind before any is built."""

    def listed(owner: object, key: str) -> list[Any]:
        return items if isinstance(owner, dict) and isinstance(items := owner.get(key), list) else []

    for record_type in _RECORD_TYPES:
        check_records(len(listed(document, f"{record_type}s")), limit, f"{record_type}s")
    check_records(sum(len(listed(span, "events")) for span in listed(document, "spans")), limit, "events")


def _apply_edits(shown: Declaration, declarations: list[Declaration]) -> None:
    """Lets a declared text that was changed in the file's `run` win over the declaration it came from."""
    declared = merge_declarations(declarations)
    for name in DECLARED_TEXT:
        value, original = getattr(shown, name), getattr(declared, name)
        if value and original and value != original and (original, value) != ("running", "incomplete"):
            setattr(declarations[-1], name, value)


def _lift_attributes(run: WireRun) -> None:
    for field, keys in _CARRIED_IN_ATTRIBUTES.items():
        for key in keys:
            value = (run.attributes or {}).get(key)
            if type(value) in (str, int) and not getattr(run, field):
                setattr(run, field, str(value))
    if len(run.project_id or "") > MAX_ID_LENGTH:
        raise BadInput(f"The project id in `$.attributes` is over {MAX_ID_LENGTH} characters. Shorten it.")


def _first_time(trace: WireTrace) -> int | None:
    """The first time that a trace states. Records without one take it, and so don't stretch the run."""
    timed: list[WireTrace | WireSpan] = [trace, *(trace.spans or ())]
    for record in timed:
        # A bad time is reported when its record is decoded, with its path.
        with suppress(BadTime):
            if time_ns := read_time(record.start_ns, record.start_at, "", ""):
                return time_ns
    for record in timed:
        with suppress(BadTime):
            if time_ns := read_time(record.end_ns, record.end_at, "", ""):
                return time_ns
    return None


def _new_run_id() -> str:
    return f"trc_{secrets.token_hex(12)}"


def _required(trace_id: str | None) -> str:
    if not trace_id:
        raise BadInput("`$.trace_id` is missing. Give the id of the run that this belongs to.")
    return trace_id


def _without_run(number: int) -> BadInput:
    return BadInput(
        f"Line {number}: no `run` line next to this record has its `trace_id`. "
        "Keep each run's lines together, with their `run` line."
    )


@contextmanager
def _located(path: str) -> Iterator[None]:
    try:
        yield
    except BadTime as error:
        raise error.within(path) from None


def _on_line(number: int, error: BadInput) -> BadInput:
    return BadInput(f"Line {number}: {error}")
