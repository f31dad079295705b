"""Turns the messages of an OTLP request into a batch, by the same rules for both encodings."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple, Protocol

import msgspec

from spanreel.model.batch import MAX_TIME_NS, Batch, Event, Link, LooseEvent, Resource, Scope, Span
from spanreel.model.values import Attributes, Value
from spanreel.proto.otlp_exact import EXACT, PROJECT, Restorer
from spanreel.proto.trace_v1_wire import MAX_ID_LENGTH

SEVERITIES = ("trace", "debug", "info", "warning", "error", "fatal")
"""Each covers four of OTLP's severity numbers, from 1."""

UNNAMED_LOG = "log"


_canonical = msgspec.json.Encoder(order="deterministic").encode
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
    """What differs between the encodings. It reads many things at a call, because that is much quicker."""

    def text(self, raw: Any, /) -> str: ...
    def hex(self, raw: Any, /) -> str: ...
    def values(self, raws: list[Any], /) -> list[Value]: ...
    def attributes(self, owners: Sequence[Any], /) -> Iterable[Attributes]: ...
    def span_attributes(self, all_spans: Sequence[Any], /) -> Iterable[Attributes]: ...
    def span_column(self, all_spans: Sequence[Any], field: str, /) -> Iterable[Any]: ...


class _Origins(NamedTuple):
    """Where the records of a request come from: each list has an entry for every record."""

    projects: list[str]
    resources: list[Resource]
    scopes: list[Scope]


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
        self._exact_resources: set[int] = set()
        self._rejected: Counter[str] = Counter()

    def traces(self, groups: Sequence[Any]) -> Decoded:
        raws, origins = self._records(groups, "scope_spans", "spans")
        kept = self._batch.spans
        for span in self._spans(raws, origins) if raws else ():
            if len(span.run_id) != 32 or span.run_id == _NO_TRACE:
                cause = _BAD_TRACE_ID
            elif len(span.id) != 16 or span.id == _NO_SPAN or (span.parent_id and len(span.parent_id) != 16):
                cause = _BAD_SPAN_ID
            elif not (0 <= span.start_ns <= MAX_TIME_NS and 0 <= (span.end_ns or 0) <= MAX_TIME_NS) or (
                span.events and not all(0 <= event.time_ns <= MAX_TIME_NS for event in span.events)
            ):
                cause = _BAD_TIME
            elif len(span.project_id) > MAX_ID_LENGTH:
                cause = _BAD_PROJECT
            else:
                kept.append(span)
                continue
            self._rejected[cause] += 1
        for span in kept if self._exact_resources else ():
            if id(span.resource) in self._exact_resources:
                self._restorer.span(span)
        return self._result("span")

    def logs(self, groups: Sequence[Any]) -> Decoded:
        reader, kept = self._reader, self._batch.events
        raws, origins = self._records(groups, "scope_logs", "log_records")
        events = map(
            self._log_event,
            raws,
            reader.attributes(raws),
            reader.values([raw.body for raw in raws]),
            strict=True,
        )
        seen: Counter[bytes] = Counter()
        for raw, event, project_id, resource, scope in zip(raws, events, *origins, strict=True):
            run_id, span_id = reader.hex(raw.trace_id), reader.hex(raw.span_id)
            if cause := _log_fault(project_id, run_id, span_id, event):
                self._rejected[cause] += 1
                continue
            owner = None if span_id in ("", _NO_SPAN) else span_id
            content = hashlib.sha256(_canonical((run_id, owner, event))).digest()
            seen[content] += 1
            event.id = f"evt_{content[:12].hex()}_{seen[content]}"
            kept.append(LooseEvent(project_id, run_id, owner, event, len(kept), resource, scope))
            if id(resource) in self._exact_resources:
                self._restorer.log(kept[-1])
        return self._result("log record")

    def _result(self, noun: str) -> Decoded:
        self._restorer.finish()
        sentences = (
            f"{count} {noun}{' was' if count == 1 else 's were'} not kept: {cause}."
            for cause, count in self._rejected.items()
        )
        return Decoded(self._batch, self._rejected.total(), " ".join(sentences))

    def _records(
        self, groups: Sequence[Any], scopes_field: str, records_field: str
    ) -> tuple[list[Any], _Origins]:
        """The spans or log records of all resources and scopes."""
        reader, text = self._reader, self._reader.text
        nested = [(group, getattr(group, scopes_field)[:]) for group in groups[:]]
        owners = [
            owner for group, inner in nested for owner in (group.resource, *(each.scope for each in inner))
        ]
        attributes = iter(reader.attributes(owners))
        raws: list[Any] = []
        origins = _Origins([], [], [])
        for group, inner in nested:
            resource = Resource(
                next(attributes), text(group.schema_url), group.resource.dropped_attributes_count
            )
            project_id = self._project_id or _named_project(resource) or self._default_project
            is_exact = EXACT in resource.attributes
            if is_exact:
                self._restorer.resource(resource, project_id)
            for each in inner:
                raw, records = each.scope, getattr(each, records_field)[:]
                name, version, schema_url = text(raw.name), text(raw.version), text(each.schema_url)
                scope = Scope(name, version, next(attributes), schema_url, raw.dropped_attributes_count)
                if is_exact and records:
                    self._exact_resources.add(id(resource))
                    self._restorer.fields(scope)
                raws += records
                origins.projects.extend([project_id] * len(records))
                origins.resources.extend([resource] * len(records))
                origins.scopes.extend([scope] * len(records))
        return raws, origins

    def _spans(self, raws: Sequence[Any], origins: _Origins) -> Iterable[Span]:
        """The hottest code of the server. The columns are in the order of `Span`'s fields."""
        reader = self._reader
        column, text, to_hex = partial(reader.span_column, raws), reader.text, reader.hex
        columns: tuple[Iterable[Any], ...] = (
            origins.projects,
            map(to_hex, column("trace_id")),
            map(to_hex, column("span_id")),
            [each if each and each != _NO_SPAN else None for each in map(to_hex, column("parent_span_id"))],
            map(text, column("name")),
            column("start_time_unix_nano"),
            [end or None for end in column("end_time_unix_nano")],
            map(_STATUS_OF.get, column("status.code"), repeat("unset")),
            reader.span_attributes(raws),
            origins.resources,
            origins.scopes,
            [kind if type(kind) is int else _KIND_OF.get(kind, 0) for kind in column("kind")],
            column("flags"),
            map(text, column("status.message")),
            self._children(column("events"), self._event),
            self._children(column("links"), self._link),
            map(text, column("trace_state")),
            column("dropped_attributes_count"),
            column("dropped_events_count"),
            column("dropped_links_count"),
        )
        return map(Span, *columns, strict=True)

    def _children[T](self, column: Iterable[Any], make: Callable[[Any, Attributes], T]) -> list[list[T]]:
        """The events, or the links, of each span."""
        lists = [raws[:] if raws else () for raws in column]
        flat = [*raws for raws in lists]
        made = map(make, flat, self._reader.attributes(flat) if flat else (), strict=True)
        return [list(islice(made, len(raws))) if raws else [] for raws in lists]

    def _event(self, raw: Any, attributes: Attributes) -> Event:
        name = self._reader.text(raw.name)
        return Event(name, raw.time_unix_nano, attributes, dropped_attributes=raw.dropped_attributes_count)

    def _link(self, raw: Any, attributes: Attributes) -> Link:
        """OpenTelemetry allows a link with invalid ids, for the sake of its attributes."""
        run_id, span_id = (self._reader.hex(each)[:MAX_ID_LENGTH] for each in (raw.trace_id, raw.span_id))
        state = self._reader.text(raw.trace_state)
        return Link(run_id, span_id, attributes, state, raw.flags, raw.dropped_attributes_count)

    def _log_event(self, raw: Any, attributes: Attributes, body: Value) -> Event:
        text = self._reader.text
        name = text(raw.event_name) or attributes.get("event.name")
        return Event(
            name if name and isinstance(name, str) else UNNAMED_LOG,
            raw.time_unix_nano or raw.observed_time_unix_nano,
            attributes,
            severity=_SEVERITY_OF.get(raw.severity_number) or text(raw.severity_text).lower() or "info",
            body=body,
            dropped_attributes=raw.dropped_attributes_count,
        )


def _log_fault(project_id: str, run_id: str, span_id: str, event: Event) -> str | None:
    if run_id in ("", _NO_TRACE):
        return _NO_RUN
    if len(run_id) != 32:
        return _BAD_TRACE_ID
    if len(span_id) not in (0, 16):
        return _BAD_SPAN_ID
    if not 0 <= event.time_ns <= MAX_TIME_NS:
        return _BAD_TIME
    return _BAD_PROJECT if len(project_id) > MAX_ID_LENGTH else None


def _named_project(resource: Resource) -> str | None:
    for key in _PROJECT_KEYS:
        value = resource.attributes.get(key)
        if type(value) in (str, int) and value != "":
            return str(value)
    return None
