"""The attribute in which Spanreel's own OTLP carries what OTLP has no field for, and how it is read back.

A resource, scope, span, event, link or log record may have `spanreel.exact`: a JSON object with the true
values of some of its fields. Spans are only looked at when their resource has the attribute too.
"""

from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from spanreel.model.batch import (
    GENERATED_ROOT_ID,
    MAX_TIME_NS,
    Annotation,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Record,
    Resource,
    Scope,
    Span,
)
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes, Value
from spanreel.proto.json_text import check_nesting, parse_json, too_deep
from spanreel.proto.trace_v1_records import DECLARED_COUNTS, real_span
from spanreel.proto.trace_v1_wire import MAX_COUNT, MAX_ID_LENGTH, NS_PER_MS

EXACT = "spanreel.exact"
PROJECT = "project.id"

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_MaybeId = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
_Time = Annotated[int, Meta(ge=0, le=MAX_TIME_NS)]

_ID_FIELDS = ("project_id", "run_id", "id", "span_id", "copy_of")
_LARGEST = dict.fromkeys(DECLARED_COUNTS, MAX_COUNT) | {
    "duration_ms": MAX_TIME_NS // NS_PER_MS,
    "dropped_attributes": 2**32 - 1,
    "position": 2**32 - 1,
}

_ENVELOPE_NESTING = 8
"""The levels of JSON around a carried attribute value."""


class _Exact(TypedDict, total=False):
    attributes: Attributes
    """Those that were written in another form, or whose key Spanreel needed."""


class _ResourceExact(_Exact, total=False):
    added_project: bool
    records: Batch
    """Records that have no span to travel on."""
    span_order: list[int]
    """Each span's place in the batch, when grouping changed it."""
    event_order: list[int]


class _SpanExact(_Exact, total=False):
    run_id: _Id
    id: _Id
    parent_id: _MaybeId | None
    status: str
    end_ns: _Time | None


class _LinkExact(_Exact, total=False):
    run_id: _MaybeId
    span_id: _MaybeId


class _LooseExact(TypedDict, total=False):
    run_id: _Id
    span_id: _MaybeId | None
    position: int
    resource: Resource
    scope: Scope


class _EventExact(_Exact, total=False):
    id: _MaybeId
    name: str
    severity: str
    body: Value
    loose: _LooseExact
    """Present when the event arrived on its own."""


_SHAPES: dict[type, Any] = {
    Resource: _ResourceExact,
    Scope: _Exact,
    Span: _SpanExact,
    Link: _LinkExact,
    Event: _EventExact,
}


class Restorer:
    """Restores the records of one request. Nothing that it reads can choose a project."""

    def __init__(self, batch: Batch, max_nesting: int) -> None:
        self._batch = batch
        self._max_nesting = max_nesting
        self._orders: dict[str, list[int]] = {}
        self._has_generated_root = False

    def resource(self, resource: Resource, project_id: str) -> None:
        extras = self.fields(resource)
        if extras.get("added_project"):
            resource.attributes.pop(PROJECT, None)
        for record in extras.get("records", ()):
            record.project_id = project_id
            self._add(record)
        self._orders |= {key: extras[key] for key in ("span_order", "event_order") if key in extras}

    def span(self, span: Span) -> None:
        self.fields(span)
        self._has_generated_root |= span.id == GENERATED_ROOT_ID
        if span.parent_id == GENERATED_ROOT_ID:
            span.parent_id = None
        for link in span.links:
            self.fields(link)
        events, span.events = span.events, []
        for event in events:
            place = self.fields(event).get("loose")
            if place is None:
                span.events.append(event)
            else:
                here = LooseEvent(span.project_id, span.run_id, span.id, event, 0, span.resource, span.scope)
                self._add(replace(here, **place))

    def log(self, record: LooseEvent) -> None:
        for name, value in self.fields(record.event).get("loose", {}).items():
            setattr(record, name, value)
        self._check(record)

    def finish(self) -> None:
        batch = self._batch
        lists: dict[str, list[Any]] = {"span_order": batch.spans, "event_order": batch.events}
        for key, places in self._orders.items():
            records = lists[key]
            # A collector on the way may have split the request, and then the order of arrival stands.
            if len(places) == len(records):
                records[:] = [records[index] for index in sorted(range(len(places)), key=places.__getitem__)]
        if self._has_generated_root:
            # An export may show it to other tools, but it is never stored.
            batch.spans = [span for span in batch.spans if span.id != GENERATED_ROOT_ID]

    def fields(self, record: Resource | Scope | Span | Link | Event) -> dict[str, Any]:
        """Removes the attribute and sets the record's fields from it. Returns what else it held."""
        if EXACT not in record.attributes:
            return {}
        text = record.attributes.pop(EXACT)
        if not isinstance(text, str):
            raise _damaged("it is not text")
        try:
            document = parse_json(text, self._max_nesting + _ENVELOPE_NESTING)
            exact: dict[str, Any] = msgspec.convert(document, _SHAPES[type(record)])
        except LimitExceeded:
            raise too_deep(self._max_nesting) from None
        except BadInput:
            raise _damaged("it is not JSON") from None
        except msgspec.ValidationError as error:
            raise _damaged(str(error)) from None
        if "attributes" in exact or "body" in exact:
            self._check_values(exact.get("attributes", {}), exact.get("body"))
            record.attributes.update(exact.pop("attributes", ()))
        for name in exact.keys() & record.__struct_fields__:
            setattr(record, name, exact.pop(name))
        return exact

    def _add(self, record: Record) -> None:
        self._check(record)
        self._batch.add(record)

    def _check(self, record: Record) -> None:
        """Holds a restored record to the bounds that it would have met as trace.v1."""
        if isinstance(record, Span):
            raise _damaged("it holds a span")
        if not (record.run_id and record.id):
            raise _damaged("an id is empty")
        if isinstance(record, LooseEvent | Declaration):
            record.facts = Facts()
        if isinstance(record, LooseEvent | Annotation):
            record.span_id = real_span(record.span_id)
        parts = (record.event, record.resource, record.scope) if isinstance(record, LooseEvent) else ()
        for part in (record, *parts):
            fields = asdict(part)
            self._check_values(fields.get("attributes", {}), fields.get("body"))
            for name, value in fields.items():
                if name in _ID_FIELDS and value and len(value) > MAX_ID_LENGTH:
                    raise _damaged(f"{name} is longer than {MAX_ID_LENGTH} characters")
                if (
                    type(value) is int
                    and name != "body"
                    and not 0 <= value <= _LARGEST.get(name, MAX_TIME_NS)
                ):
                    raise _damaged(f"{name} is negative or too large")

    def _check_values(self, attributes: Attributes, body: Value) -> None:
        try:
            check_nesting([body, *attributes.values()], self._max_nesting + 1)
        except LimitExceeded:
            raise too_deep(self._max_nesting) from None


def _damaged(cause: str) -> BadInput:
    return BadInput(f"The attribute {EXACT} is damaged: {cause}. Export the data again, or remove it.")
