"""Turns the messages of an OTLP request into a batch, by the same rules for both encodings."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from spanreel.model.batch import MAX_TIME_NS, Batch, Event, Link, LooseEvent, Resource, Scope, Span
from spanreel.model.values import Attributes, Value
from spanreel.proto.otlp_exact import EXACT, MAX_ID_LENGTH, PROJECT, Restorer

SEVERITIES = ("trace", "debug", "info", "warning", "error", "fatal")
"""Each covers four of OTLP's severity numbers, from 1."""

UNNAMED_LOG = "log"

_PROJECT_KEYS = (PROJECT, "openinference.project.name")
_NO_TRACE, _NO_SPAN = "0" * 32, "0" * 16

# JSON may give an enum as its name, or as a number in quotes.
_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_KIND_OF = {key: kind for kind, name in enumerate(_KINDS) for key in (f"SPAN_KIND_{name}", str(kind))}
_STATUS_OF = {
    key: word
    for code, word in ((1, "ok"), (2, "error"))
    for key in (code, str(code), f"STATUS_CODE_{word.upper()}")
}
_SEVERITY_OF = {
    key: word
    for level, word in enumerate(SEVERITIES)
    for step, suffix in enumerate(("", "2", "3", "4"), 4 * level + 1)
    for key in (step, str(step), f"SEVERITY_NUMBER_{word.removesuffix('ing').upper()}{suffix}")
}

_BAD_TRACE_ID = "the trace id is not 16 bytes (32 hex digits), or is all zeros"
_BAD_SPAN_ID = "a span id is not 8 bytes (16 hex digits), or is all zeros"
_BAD_TIME = "a time is not between 1970 and 2262 in nanoseconds"
_BAD_PROJECT = f"the project id is longer than {MAX_ID_LENGTH} characters"
_NO_RUN = "Spanreel keeps only log records that have a trace id"


class Decoded(NamedTuple):
    batch: Batch
    rejected: int = 0
    """Spans or log records that are not in the batch."""
    message: str = ""
    """Why. With nothing rejected, it is a warning."""


class Reader(Protocol):
    """What differs between the encodings."""

    def text(self, raw: Any, /) -> str: ...
    def hex(self, raw: Any, /) -> str: ...
    def value(self, raw: Any, /) -> Value: ...
    def attributes(self, pairs: Any, /) -> Attributes: ...
    def span_attributes(self, spans: Any, /) -> Iterator[Attributes]:
        """The attributes of each span, given all the spans of the request."""


class _Origin(NamedTuple):
    project_id: str
    resource: Resource
    scope: Scope
    is_exact: bool


class Decoder:
    """Decodes one request."""

    def __init__(
        self, reader: Reader, project_id: str | None, default_project: str, max_nesting: int
    ) -> None:
        self._reader = reader
        self._project_id = project_id
        self._default_project = default_project
        self._batch = Batch()
        self._restorer = Restorer(self._batch, max_nesting)
        self._rejected: Counter[str] = Counter()

    def traces(self, resources: Sequence[Any]) -> Decoded:
        groups = [(origin, group.spans[:]) for origin, group in self._groups(resources, "scope_spans")]
        attributes = self._reader.span_attributes([span for _, spans in groups for span in spans])
        for origin, spans in groups:
            decoded = self._spans(origin, spans, attributes)
            if origin.is_exact:
                for span in decoded:
                    self._restorer.span(span)
            self._batch.spans += decoded
        return self._result("span")

    def logs(self, resources: Sequence[Any]) -> Decoded:
        seen: Counter[bytes] = Counter()
        for origin, group in self._groups(resources, "scope_logs"):
            for raw in group.log_records:
                if record := self._log(origin, raw, seen):
                    if origin.is_exact:
                        self._restorer.log(record)
                    self._batch.events.append(record)
        return self._result("log record")

    def _result(self, noun: str) -> Decoded:
        self._restorer.order()
        sentences = (
            f"{count} {noun}{' was' if count == 1 else 's were'} not kept: {cause}."
            for cause, count in self._rejected.items()
        )
        return Decoded(self._batch, self._rejected.total(), " ".join(sentences))

    def _groups(self, resources: Sequence[Any], field: str) -> Iterator[tuple[_Origin, Any]]:
        text, attributes = self._reader.text, self._reader.attributes
        for outer in resources:
            raw = outer.resource
            resource = Resource(
                attributes(raw.attributes), text(outer.schema_url), raw.dropped_attributes_count
            )
            project_id = self._project_id or _named_project(resource) or self._default_project
            is_exact = EXACT in resource.attributes and len(project_id) <= MAX_ID_LENGTH
            if is_exact:
                self._restorer.resource(resource, project_id)
            for group in getattr(outer, field):
                raw = group.scope
                scope = Scope(
                    text(raw.name),
                    text(raw.version),
                    attributes(raw.attributes) if raw.attributes else {},
                    text(group.schema_url),
                    raw.dropped_attributes_count,
                )
                if is_exact:
                    self._restorer.fields(scope)
                yield _Origin(project_id, resource, scope, is_exact), group

    def _spans(
        self, origin: _Origin, raws: Sequence[Any], all_attributes: Iterator[Attributes]
    ) -> list[Span]:
        """The hottest loop of the server: it calls nothing written in Python for an ordinary span."""
        project_id, resource, scope, _ = origin
        text, to_hex = self._reader.text, self._reader.hex
        bad_project = len(project_id) > MAX_ID_LENGTH
        spans = []
        # `raws` comes first, so that the end of this group takes nothing from the next.
        for raw, attributes in zip(raws, all_attributes, strict=False):
            run_id, span_id, parent_id = to_hex(raw.trace_id), to_hex(raw.span_id), to_hex(raw.parent_span_id)
            start, end = raw.start_time_unix_nano, raw.end_time_unix_nano
            events = self._events(raw.events) if raw.events else []
            if len(run_id) != 32 or run_id == _NO_TRACE:
                cause = _BAD_TRACE_ID
            elif len(span_id) != 16 or span_id == _NO_SPAN or (parent_id and len(parent_id) != 16):
                cause = _BAD_SPAN_ID
            elif events is None or not (0 <= start <= MAX_TIME_NS and 0 <= end <= MAX_TIME_NS):
                cause = _BAD_TIME
            elif bad_project:
                cause = _BAD_PROJECT
            else:
                status, kind = raw.status, raw.kind
                spans.append(
                    Span(
                        project_id,
                        run_id,
                        span_id,
                        parent_id if parent_id and parent_id != _NO_SPAN else None,
                        text(raw.name),
                        start,
                        end or None,
                        _STATUS_OF.get(status.code, "unset"),
                        attributes,
                        resource,
                        scope,
                        kind if type(kind) is int else _KIND_OF.get(kind, 0),
                        raw.flags,
                        text(status.message),
                        events,
                        [self._link(link) for link in raw.links] if raw.links else [],
                        text(raw.trace_state),
                        raw.dropped_attributes_count,
                        raw.dropped_events_count,
                        raw.dropped_links_count,
                    )
                )
                continue
            self._rejected[cause] += 1
        return spans

    def _events(self, raws: Sequence[Any]) -> list[Event] | None:
        """None if one has an impossible time."""
        text, attributes = self._reader.text, self._reader.attributes
        events = []
        for raw in raws[:]:
            time_ns, dropped = raw.time_unix_nano, raw.dropped_attributes_count
            if not 0 <= time_ns <= MAX_TIME_NS:
                return None
            events.append(
                Event(text(raw.name), time_ns, attributes(raw.attributes), dropped_attributes=dropped)
            )
        return events

    def _link(self, raw: Any) -> Link:
        """OpenTelemetry allows a link with invalid ids, for the sake of its attributes."""
        reader = self._reader
        return Link(
            reader.hex(raw.trace_id)[:MAX_ID_LENGTH],
            reader.hex(raw.span_id)[:MAX_ID_LENGTH],
            reader.attributes(raw.attributes),
            reader.text(raw.trace_state),
            raw.flags,
            raw.dropped_attributes_count,
        )

    def _log(self, origin: _Origin, raw: Any, seen: Counter[bytes]) -> LooseEvent | None:
        reader = self._reader
        run_id, span_id = reader.hex(raw.trace_id), reader.hex(raw.span_id)
        time_ns = raw.time_unix_nano or raw.observed_time_unix_nano
        if run_id in ("", _NO_TRACE):
            cause = _NO_RUN
        elif len(run_id) != 32:
            cause = _BAD_TRACE_ID
        elif len(span_id) not in (0, 16):
            cause = _BAD_SPAN_ID
        elif not 0 <= time_ns <= MAX_TIME_NS:
            cause = _BAD_TIME
        elif len(origin.project_id) > MAX_ID_LENGTH:
            cause = _BAD_PROJECT
        else:
            owner = None if span_id in ("", _NO_SPAN) else span_id
            event = self._log_event(raw, time_ns)
            content = hashlib.sha256(
                msgspec.json.encode((run_id, owner, event), order="deterministic")
            ).digest()
            seen[content] += 1
            event.id = f"evt_{content[:12].hex()}_{seen[content]}"
            position = len(self._batch.events)
            return LooseEvent(
                origin.project_id, run_id, owner, event, position, origin.resource, origin.scope
            )
        self._rejected[cause] += 1
        return None

    def _log_event(self, raw: Any, time_ns: int) -> Event:
        reader = self._reader
        attributes = reader.attributes(raw.attributes)
        name = reader.text(raw.event_name) or attributes.get("event.name")
        severity = _SEVERITY_OF.get(raw.severity_number) or reader.text(raw.severity_text).lower()
        return Event(
            name if name and isinstance(name, str) else UNNAMED_LOG,
            time_ns,
            attributes,
            severity=severity or "info",
            body=reader.value(raw.body),
            dropped_attributes=raw.dropped_attributes_count,
        )


def _named_project(resource: Resource) -> str | None:
    for key in _PROJECT_KEYS:
        value = resource.attributes.get(key)
        if type(value) in (str, int) and value != "":
            return str(value)
    return None
