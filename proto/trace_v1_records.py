"""Turns the checked objects of one trace.v1 run into records, filling in missing ids and times."""

from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any

import msgspec

from spanreel.model.batch import (
    GENERATED_ROOT_ID,
    MAX_TIME_NS,
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Resource,
    Scope,
    Span,
)
from spanreel.proto.trace_v1_time import BadTime, read_time
from spanreel.proto.trace_v1_wire import (
    NS_PER_MS,
    WireAnnotation,
    WireArtifact,
    WireEvent,
    WireResource,
    WireRun,
    WireScope,
    WireSpan,
)

DECLARED_TEXT = (
    "name",
    "status",
    "failure_tag",
    "task_id",
    "task_fingerprint",
    "source_session_id",
    "agent_name",
    "model",
    "session_key",
    "person_id",
)
DECLARED_COUNTS = (
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "total_cost_micros",
)

# Every unknown status is a bad ending, so the usual words for a good one must be known.
_STATUS_SPELLINGS = {
    **dict.fromkeys(("ok", "success", "succeeded", "completed"), "ok"),
    **{word: word for word in ("running", "error", "blocked", "timeout")},
}


def digest_id(prefix: str, *parts: object) -> str:
    return f"{prefix}_{blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()}"


def inner_event_id(span_id: str, position: int) -> str:
    """The id under which an event is shown when only its place in a span identifies it."""
    return digest_id("tev", span_id, position)


def real_span(span_id: str | None) -> str | None:
    return None if not span_id or span_id == GENERATED_ROOT_ID else span_id


def _status(word: str | None) -> str | None:
    return _STATUS_SPELLINGS.get(word.lower(), word) if word else None


def each[W](items: Iterable[W] | None, add: Callable[[W, int], object], path: str) -> None:
    """Adds the items of the array at `path`, and says which one has a bad time."""
    for position, item in enumerate(items or ()):
        try:
            add(item, position)
        except BadTime as error:
            raise error.within(f"{path}[{position}]") from None


class RunRecords:
    """Collects one run's records in `batch`. Generated ids never depend on generated times."""

    def __init__(self, project_id: str, run_id: str, clock_ns: int, *, exported: bool = False) -> None:
        self.project_id = project_id
        self.run_id = run_id
        self.batch = Batch()
        self.clock_ns = clock_ns
        """The time of records that state none."""
        # In a request, a zero time or an empty name is a field left unset. In an export it is a value.
        self._exported = exported
        self._resources: dict[bytes, Resource] = {}
        self._scopes: dict[bytes, Scope] = {}
        self._no_resource = Resource()
        self._no_scope = Scope()

    def declaration(self, wire: WireRun, **details: Any) -> Declaration:
        fields: dict[str, Any] = {name: getattr(wire, name) or None for name in DECLARED_TEXT}
        fields |= {name: getattr(wire, name) or 0 for name in DECLARED_COUNTS}
        fields |= {
            "status": _status(wire.status),
            "start_ns": read_time(wire.start_ns, wire.start_at, "start_ns", "start_at") or None,
            "end_ns": read_time(wire.end_ns, wire.end_at, "end_ns", "end_at") or None,
            "duration_ms": int(wire.duration_ms or 0),
            "attributes": wire.attributes or {},
        }
        fields |= details
        return Declaration(self.project_id, self.run_id, digest_id("dcl", fields), **fields)

    def add_span(self, wire: WireSpan, position: int) -> None:
        span_id = wire.span_id or wire.id or digest_id("spn", self.run_id, position, wire)
        start_ns, end_ns = self._span_times(wire, position)
        events = self._inner_events(wire.events, span_id, start_ns) if wire.events else []
        if span_id == GENERATED_ROOT_ID:
            return
        status = "ok" if wire.status == "ok" else _status(wire.status) or "ok"
        span = Span(
            self.project_id,
            self.run_id,
            span_id,
            real_span(wire.parent_span_id),
            wire.name or self._blank(wire.name, "span"),
            start_ns,
            end_ns,
            "unset" if wire.status_unset and status == "ok" else status,
            wire.attributes or {},
            self._resource(wire.resource) if wire.resource else self._no_resource,
            self._scope(wire.scope) if wire.scope else self._no_scope,
            wire.kind,
            wire.flags,
            wire.status_message or "",
            events,
            _links(wire) if wire.links else [],
            wire.trace_state,
            wire.dropped_attributes,
            wire.dropped_events,
            wire.dropped_links,
        )
        self.batch.spans.append(span)

    def add_event(self, wire: WireEvent, position: int) -> None:
        self._add_loose(wire, position, wire.span_id, self.clock_ns)

    def add_artifact(self, wire: WireArtifact, position: int) -> None:
        artifact = Artifact(
            self.project_id,
            self.run_id,
            wire.artifact_id or wire.id or digest_id("art", self.run_id, position, wire),
            wire.path or "",
            wire.mime_type,
            wire.size,
            wire.sha256,
            wire.attributes or {},
            self._created(wire),
        )
        self.batch.artifacts.append(artifact)

    def add_annotation(self, wire: WireAnnotation, position: int) -> None:
        annotation = Annotation(
            self.project_id,
            self.run_id,
            wire.id or digest_id("ann", self.run_id, position, wire),
            self._created(wire),
            wire.label,
            wire.score,
            wire.note,
            real_span(wire.span_id),
            wire.author,
        )
        self.batch.annotations.append(annotation)

    def _span_times(self, wire: WireSpan, position: int) -> tuple[int, int | None]:
        start_ns = read_time(wire.start_ns, wire.start_at, "start_ns", "start_at")
        end_ns = read_time(wire.end_ns, wire.end_at, "end_ns", "end_at")
        if start_ns and end_ns:
            return start_ns, end_ns
        if not self._exported:
            start_ns, end_ns = start_ns or None, end_ns or None
        duration_ns = round((wire.duration_ms or 0) * NS_PER_MS)
        if start_ns is None:
            # A nanosecond apart, so that spans without times keep their order.
            start_ns = min(self.clock_ns + position, MAX_TIME_NS) if end_ns is None else end_ns - duration_ns
        # Agent Loop Guard exports an open root with its run's duration, which says nothing of its end.
        open_root = self._exported and wire.name == "agent.run" and not wire.parent_span_id
        if end_ns is None and duration_ns and not open_root:
            end_ns = min(start_ns + duration_ns, MAX_TIME_NS)
        return max(start_ns, 0), end_ns

    def _inner_events(self, wires: list[WireEvent], span_id: str, start_ns: int) -> list[Event]:
        events = []

        def add(wire: WireEvent, position: int) -> None:
            owner = wire.span_id or span_id
            if owner == span_id != GENERATED_ROOT_ID:
                events.append(self._event(wire, wire.event_id or wire.id or "", start_ns))
            else:
                self._add_loose(wire, len(self.batch.events), owner, start_ns)

        each(wires, add, "events")
        return events

    def _add_loose(self, wire: WireEvent, position: int, span_id: str | None, clock_ns: int) -> None:
        event_id = wire.event_id or wire.id or digest_id("tev", self.run_id, position, wire)
        event = LooseEvent(
            self.project_id,
            self.run_id,
            real_span(span_id),
            self._event(wire, event_id, clock_ns),
            position if wire.position is None else wire.position,
            self._resource(wire.resource) if wire.resource else self._no_resource,
            self._scope(wire.scope) if wire.scope else self._no_scope,
        )
        self.batch.events.append(event)

    def _event(self, wire: WireEvent, event_id: str, clock_ns: int) -> Event:
        return Event(
            wire.name or self._blank(wire.name, "event"),
            self._time(read_time(wire.timestamp_ns, wire.timestamp, "timestamp_ns", "timestamp"), clock_ns),
            wire.attributes or {},
            event_id,
            wire.severity or self._blank(wire.severity, "info"),
            wire.body,
            wire.dropped_attributes,
        )

    def _created(self, wire: WireArtifact | WireAnnotation) -> int:
        stated = read_time(wire.created_ns, wire.created_at, "created_ns", "created_at")
        return self._time(stated, self.clock_ns)

    def _time(self, stated: int | None, clock_ns: int) -> int:
        return stated or (0 if self._exported and stated == 0 else clock_ns)

    def _blank(self, stated: str | None, default: str) -> str:
        return "" if self._exported and stated == "" else default

    def _resource(self, wire: WireResource) -> Resource:
        resource = Resource(wire.attributes or {}, wire.schema_url, wire.dropped_attributes)
        return self._resources.setdefault(msgspec.json.encode(resource), resource)

    def _scope(self, wire: WireScope) -> Scope:
        scope = Scope(
            wire.name, wire.version, wire.attributes or {}, wire.schema_url, wire.dropped_attributes
        )
        return self._scopes.setdefault(msgspec.json.encode(scope), scope)


def _links(span: WireSpan) -> list[Link]:
    return [
        Link(
            link.trace_id or "",
            link.span_id or "",
            link.attributes or {},
            link.trace_state,
            link.flags,
            link.dropped_attributes,
        )
        for link in span.links or ()
    ]
