"""Writes runs and their records as trace.v1 documents, with added fields for all that the format lacks."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import msgspec

from spanreel.model.batch import (
    GENERATED_ROOT_ID,
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Link,
    LooseEvent,
    Span,
)
from spanreel.model.facts import to_micros
from spanreel.model.run import Call, Run
from spanreel.model.tree import walk, with_generated_root
from spanreel.proto.trace_v1_records import DECLARED_COUNTS, DECLARED_TEXT, inner_event_id
from spanreel.proto.trace_v1_time import iso
from spanreel.proto.trace_v1_wire import NS_PER_MS, SCHEMA_VERSION

Document = dict[str, Any]

SHORT_TEXT_LENGTH = 200
_DECLARABLE = (*DECLARED_TEXT, *DECLARED_COUNTS, "start_ns", "end_ns", "duration_ms")
_SPAN_DETAILS = (
    "status_message",
    "kind",
    "flags",
    "trace_state",
    "dropped_attributes",
    "dropped_events",
    "dropped_links",
)
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def run_document(run: Run, now_ns: int, *, shorten: bool = False) -> Document:
    """`shorten` is for lists: it cuts `user_text` and `response_text`, and ends them with an ellipsis."""
    end_ns = None if run.status == "running" else run.end_ns
    return {
        "id": run.id,
        "project_id": run.project_id,
        **{name: getattr(run, name) for name in (*DECLARED_TEXT, *DECLARED_COUNTS)},
        "status": run.status_at(now_ns),
        "failure_evidence": run.failure_evidence and msgspec.structs.asdict(run.failure_evidence),
        "start_ns": run.start_ns,
        "end_ns": end_ns,
        "start_at": iso(run.start_ns),
        "end_at": iso(end_ns),
        "duration_ms": run.duration_ms,
        "span_count": run.span_count,
        "event_count": run.event_count,
        "llm_calls": run.llm_calls,
        "tool_calls": run.tool_calls,
        "unpriced_calls": run.unpriced_calls,
        "unmetered_calls": run.unmetered_calls,
        "user_text": _short(run.user_text) if shorten else run.user_text,
        "response_text": _short(run.response_text) if shorten else run.response_text,
        "content_withheld": run.content_withheld,
        "labels": run.labels,
        "pinned": run.pinned,
        "imported": run.imported,
        "copy_of": run.copy_of,
        "attributes": run.attributes,
        "derived": [name for name in _DECLARABLE if name not in run.declared],
        "created_at": iso(run.created_ns),
        "updated_at": iso(run.updated_ns),
    }


def _short(text: str | None) -> str | None:
    return text if text is None or len(text) <= SHORT_TEXT_LENGTH else text[: SHORT_TEXT_LENGTH - 1] + "…"


def span_document(span: Span, call: Call | None = None) -> Document:
    """`call` is the usage that the run counts at this span, if any."""
    facts = span.facts
    document: Document = {
        "id": span.id,
        "trace_id": span.run_id,
        "parent_span_id": span.parent_id,
        "name": span.name,
        "status": "ok" if span.status == "unset" else span.status,
        "start_ns": span.start_ns,
        "end_ns": span.end_ns,
        "start_at": iso(span.start_ns),
        "end_at": iso(span.end_ns),
        "duration_ms": (span.duration_ns or 0) // NS_PER_MS,
        "attributes": span.attributes,
        "role": facts.role,
    }
    if model := (call and call.model) or facts.model or facts.request_model:
        document["model"] = model
    if facts.tool_name:
        document["tool_name"] = facts.tool_name
    if call:
        document["usage"] = {name: getattr(call, name) for name in _USAGE}
        document["cost_micros"] = None if call.unpriced_calls else to_micros(call.cost_picos)
    if span.status == "unset":
        document["status_unset"] = True
    for name in _SPAN_DETAILS:
        if value := getattr(span, name):
            document[name] = value
    if span.links:
        document["links"] = [_link_document(link) for link in span.links]
    return _with_source(document, span)


def _link_document(link: Link) -> Document:
    document = msgspec.structs.asdict(link)
    return {"trace_id": document.pop("run_id"), **document}


def _with_source(document: Document, record: Span | LooseEvent) -> Document:
    if resource := msgspec.to_builtins(record.resource):
        document["resource"] = resource
    if scope := msgspec.to_builtins(record.scope):
        document["scope"] = scope
    return document


def event_document(loose: LooseEvent) -> Document:
    """An event that arrived on its own."""
    return _with_source({**_event_fields(loose), "loose": True}, loose)


def span_event_documents(span: Span) -> list[Document]:
    """The events that came inside a span, each with an id that is the same on every read."""
    documents = []
    for position, event in enumerate(span.events):
        document = _event_fields(LooseEvent(span.project_id, span.run_id, span.id, event, position))
        document["id"] = event.id or inner_event_id(span.id, position)
        documents.append(document)
    return documents


def _event_fields(loose: LooseEvent) -> Document:
    event = loose.event
    document: Document = {
        "id": event.id,
        "trace_id": loose.run_id,
        "span_id": loose.span_id,
        "name": event.name,
        "severity": event.severity,
        "timestamp_ns": event.time_ns,
        "timestamp": iso(event.time_ns),
        "attributes": event.attributes,
        "position": loose.position,
    }
    if event.body is not None:
        document["body"] = event.body
    if event.dropped_attributes:
        document["dropped_attributes"] = event.dropped_attributes
    return document


def artifact_document(artifact: Artifact) -> Document:
    return {
        "id": artifact.id,
        "trace_id": artifact.run_id,
        "path": artifact.path,
        "mime_type": artifact.mime_type,
        "size": artifact.size,
        "sha256": artifact.sha256,
        "attributes": artifact.attributes,
        "created_ns": artifact.created_ns,
        "created_at": iso(artifact.created_ns),
    }


def annotation_document(annotation: Annotation) -> Document:
    return {
        "id": annotation.id,
        "trace_id": annotation.run_id,
        "span_id": annotation.span_id,
        "label": annotation.label,
        "score": annotation.score,
        "note": annotation.note,
        "author": annotation.author,
        "created_ns": annotation.created_ns,
        "created_at": iso(annotation.created_ns),
    }


def _declaration_document(declaration: Declaration) -> Document:
    stated = (*_DECLARABLE, "attributes", "copy_of")
    return {
        "id": declaration.id,
        "trace_id": declaration.run_id,
        "native": declaration.native,
        **{name: value for name in stated if (value := getattr(declaration, name))},
    }


def bundle(run: Run, records: Batch, now_ns: int) -> Document:
    """A whole run. `records` is everything stored for it."""
    return {
        "schema_version": SCHEMA_VERSION,
        "run": _exported_run(run, records, now_ns),
        **{f"{record_type}s": list(documents) for record_type, documents in _sections(run, records)},
    }


def bundle_lines(run: Run, records: Batch, now_ns: int) -> Iterator[bytes]:
    """The bundle as JSONL: UTF-8 lines, each with its newline."""
    yield _line("run", _exported_run(run, records, now_ns))
    for record_type, documents in _sections(run, records):
        for document in documents:
            yield _line(record_type, document)


def _line(record_type: str, document: Document) -> bytes:
    line = msgspec.json.encode({"record_type": record_type, **document})
    if not line.isascii():
        # Readers that use str.splitlines, as Agent Loop Guard does, would break a line at these.
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line + b"\n"


def _exported_run(run: Run, records: Batch, now_ns: int) -> Document:
    native = any(declaration.native for declaration in records.declarations)
    return {**run_document(run, now_ns), "native": native}


def _sections(run: Run, records: Batch) -> Iterator[tuple[str, Iterator[Document]]]:
    # The sort is stable, so a parent stays ahead of a child that starts with it.
    spans = sorted((span for span, _ in walk(with_generated_root(records).spans)), key=attrgetter("start_ns"))
    if spans and spans[0].id == GENERATED_ROOT_ID and not spans[0].start_ns:
        # The records state no time, so the run's is that of its arrival.
        root = spans[0]
        end_ns = None if root.end_ns is None else run.start_ns + root.end_ns
        spans[0] = msgspec.structs.replace(root, start_ns=run.start_ns, end_ns=end_ns)
    calls = {call.span_id: call for call in run.calls}
    yield "span", (span_document(span, calls.get(span.id)) for span in spans)
    events = [document for span in spans if span.events for document in span_event_documents(span)]
    events += map(event_document, sorted(records.events, key=lambda loose: (loose.position, loose.id)))
    yield "event", iter(sorted(events, key=lambda event: event["timestamp_ns"]))
    yield "artifact", map(artifact_document, records.artifacts)
    yield "annotation", map(annotation_document, records.annotations)
    yield "declaration", map(_declaration_document, records.declarations)
