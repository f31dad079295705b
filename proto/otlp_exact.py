"""The attribute in which Spanreel's own OTLP carries what OTLP has no field for, and how it is read back.

A resource, scope, span, event, link or log record may have `spanreel.exact`: a JSON object with the true
values of some of its fields. Spans are only looked at when their resource has the attribute too.
"""

from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta

from spanreel.model.batch import MAX_TIME_NS, Batch, Event, Link, LooseEvent, Record, Resource, Scope, Span
from spanreel.model.errors import BadInput
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes, Value
from spanreel.proto.json_text import check_nesting, parse_json, too_deep

EXACT = "spanreel.exact"
PROJECT = "project.id"
MAX_ID_LENGTH = 256

_Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
_MaybeId = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
_Count = Annotated[int, Meta(ge=0, le=MAX_TIME_NS)]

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
    status: _MaybeId
    end_ns: _Count | None


class _LinkExact(_Exact, total=False):
    run_id: _MaybeId
    span_id: _MaybeId


class _LooseExact(TypedDict, total=False):
    run_id: _Id
    span_id: _MaybeId | None
    position: _Count
    resource: Resource
    scope: Scope


class _EventExact(_Exact, total=False):
    id: _MaybeId
    name: str
    severity: _MaybeId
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
        for link in span.links:
            self.fields(link)
        own = []
        for event in span.events:
            loose = self.fields(event).get("loose")
            if loose is None:
                own.append(event)
            else:
                self._add(
                    LooseEvent(
                        span.project_id, event=event, **{"run_id": span.run_id, "span_id": span.id} | loose
                    )
                )
        span.events = own

    def log(self, record: LooseEvent) -> None:
        for name, value in self.fields(record.event).get("loose", {}).items():
            setattr(record, name, value)
        self._check(record)

    def order(self) -> None:
        """A collector on the way may have split the request, and then the order of arrival stands."""
        lists: dict[str, list[Any]] = {"span_order": self._batch.spans, "event_order": self._batch.events}
        for key, places in self._orders.items():
            records = lists[key]
            if len(places) == len(records):
                records[:] = [records[index] for index in sorted(range(len(places)), key=places.__getitem__)]

    def fields(self, record: Resource | Scope | Span | Link | Event) -> dict[str, Any]:
        """Removes the attribute and sets the record's fields from it. Returns what else it held."""
        if EXACT not in record.attributes:
            return {}
        text = record.attributes.pop(EXACT)
        try:
            if not isinstance(text, str):
                raise BadInput("it is not text")
            document = parse_json(text, self._max_nesting + _ENVELOPE_NESTING)
            exact: dict[str, Any] = msgspec.convert(document, _SHAPES[type(record)])
        except msgspec.ValidationError as error:
            raise _damaged(str(error)) from None
        except BadInput as error:
            raise (
                too_deep(self._max_nesting) if error.http_status == 413 else _damaged("not JSON")
            ) from None
        if "attributes" in exact or "body" in exact:
            check_nesting([*exact.get("attributes", {}).values(), exact.get("body")], self._max_nesting + 2)
            record.attributes.update(exact.pop("attributes", ()))
        for name in exact.keys() & record.__struct_fields__:
            setattr(record, name, exact.pop(name))
        return exact

    def _add(self, record: Record) -> None:
        self._check(record)
        self._batch.add(record)

    def _check(self, record: Record) -> None:
        if isinstance(record, Span):
            raise _damaged("it holds a span")
        if not all(0 < len(text) <= MAX_ID_LENGTH for text in (record.run_id, record.id)):
            raise _damaged(f"an id is empty or longer than {MAX_ID_LENGTH} characters")
        if hasattr(record, "facts"):
            record.facts = Facts()
        parts = (record.event, record.resource, record.scope) if isinstance(record, LooseEvent) else ()
        for part in (record, *parts):
            for name in part.__struct_fields__:
                value = getattr(part, name)
                if name in ("attributes", "body"):
                    check_nesting(value, self._max_nesting + 2)
                elif type(value) is int and not 0 <= value <= MAX_TIME_NS:
                    raise _damaged(f"{name} is negative or too large")


def _damaged(cause: str) -> BadInput:
    return BadInput(f"The attribute {EXACT} is damaged: {cause}. Export the data again, or remove it.")
