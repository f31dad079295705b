"""Writes a batch as an OTLP request from which the decoder gets the same batch back, facts aside."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from spanreel.model.batch import Batch, Event, Link, LooseEvent, Record, Resource, Scope, Span
from spanreel.model.facts import Facts
from spanreel.model.values import DOUBLE_KEY, Attributes, Value, from_bytes, unwrap
from spanreel.proto import otlp_json
from spanreel.proto.otlp_decode import SEVERITIES
from spanreel.proto.otlp_exact import EXACT, PROJECT

Encoding = Literal["protobuf", "json"]

R = TypeVar("R", Span, LooseEvent)
_Exact = dict[str, Any]
_Make = Callable[..., Any]

_STATUS_CODES = {"unset": 0, "ok": 1, "error": 2}
_SEVERITY_NUMBERS = {word: 4 * level + 1 for level, word in enumerate(SEVERITIES)}
_is_lower_hex = re.compile("0*[1-9a-f][0-9a-f]*").fullmatch
_to_json = msgspec.json.Encoder().encode


class _Dialect(NamedTuple):
    """How an encoding writes ids and 64-bit integers, and what it makes each message with."""

    id: Callable[[str], Any]
    int64: Callable[[int], Any]
    value: _Make = dict
    pair: _Make = dict
    resource: _Make = dict
    scope: _Make = dict
    event: _Make = dict
    link: _Make = dict
    span: _Make = dict
    log: _Make = dict
    scope_group: _Make = dict
    resource_group: _Make = dict


_DIALECTS: dict[Encoding, _Dialect] = {
    "protobuf": _Dialect(bytes.fromhex, int),
    "json": _Dialect(
        str,
        str,
        otlp_json.AnyValue,
        otlp_json.KeyValue,
        otlp_json.Resource,
        otlp_json.Scope,
        otlp_json.Event,
        otlp_json.Link,
        otlp_json.Span,
        otlp_json.LogRecord,
        otlp_json.ScopeGroup,
        otlp_json.ResourceGroup,
    ),
}


def encode_traces(batch: Batch, encoding: Encoding) -> bytes:
    """Carries every record of the batch, and adds no span.

    A loose event is shown on its span, or else on the root of its run. What has no span to travel on goes
    in an attribute of a resource without spans.
    """
    writer = _Writer(encoding)
    guests, homeless = _hosts(batch)
    resources, span_order = writer.grouped(
        batch.spans,
        "scope_spans",
        "spans",
        lambda index, span: writer.span(span, [batch.events[place] for place in guests.get(index, ())]),
    )
    unattached = [batch.events[place] for place in homeless]
    carried: dict[str, Batch] = {}
    for record in replace(batch, spans=[], events=unattached):
        carried.setdefault(record.project_id, Batch()).add(_without_facts(record))
    # The decoder meets the carried events first, project by project, and then those on spans.
    projects = {project_id: rank for rank, project_id in enumerate(carried)}
    homeless.sort(key=lambda place: projects[batch.events[place].project_id])
    event_order = homeless + [place for index in span_order for place in guests.get(index, ())]
    orders = _changed(span_order=span_order, event_order=event_order)
    for project_id, records in carried.items():
        resources.append(writer.carrier(project_id, "scope_spans", {"records": records}))
    if orders:
        resources.append(writer.carrier(next(iter(batch)).project_id, "scope_spans", orders))
    if encoding == "json":
        return _to_json({"resourceSpans": resources})
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    return TracesData(resource_spans=resources).SerializeToString()


def encode_logs(batch: Batch, encoding: Encoding) -> bytes:
    """The batch's loose events, as log records."""
    writer = _Writer(encoding)
    resources, order = writer.grouped(
        batch.events, "scope_logs", "log_records", lambda _, each: writer.log(each)
    )
    if orders := _changed(event_order=order):
        resources.append(writer.carrier(batch.events[0].project_id, "scope_logs", orders))
    if encoding == "json":
        return _to_json({"resourceLogs": resources})
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    return LogsData(resource_logs=resources).SerializeToString()


def _hosts(batch: Batch) -> tuple[dict[int, list[int]], list[int]]:
    """The places in the batch of the loose events that each span shows, and of those that none does."""
    guests: dict[int, list[int]] = {}
    homeless: list[int] = []
    hosts: dict[tuple[str, str, str | None], int] = {}
    for index, span in enumerate(batch.spans if batch.events else ()):
        hosts[span.project_id, span.run_id, span.id] = index
        run = span.project_id, span.run_id, None
        if run not in hosts or (span.parent_id is None and batch.spans[hosts[run]].parent_id is not None):
            hosts[run] = index
    for place, loose in enumerate(batch.events):
        run = loose.project_id, loose.run_id, None
        host = hosts.get((loose.project_id, loose.run_id, loose.span_id), hosts.get(run))
        (homeless if host is None else guests.setdefault(host, [])).append(place)
    return guests, homeless


def _without_facts(record: Record) -> Record:
    return replace(record, facts=Facts()) if hasattr(record, "facts") else record


def _changed(**orders: list[int]) -> _Exact:
    return {name: order for name, order in orders.items() if order != sorted(order)}


class _Writer:
    def __init__(self, encoding: Encoding) -> None:
        self._is_json = encoding == "json"
        self._make = _DIALECTS[encoding]
        self._inexact = False
        """Set when a value had to be written as another type."""

    def grouped(
        self, records: Sequence[R], scopes_field: str, records_field: str, write: Callable[[int, R], Any]
    ) -> tuple[list[Any], list[int]]:
        """The records under their resources and scopes, and the place in `records` of each as written."""
        groups: dict[tuple[str, bytes], dict[bytes, list[int]]] = {}
        last, places = None, []
        for index, record in enumerate(records):
            origin = record.project_id, id(record.resource), id(record.scope)
            if origin != last:
                scopes = groups.setdefault((record.project_id, _to_json(record.resource)), {})
                last, places = origin, scopes.setdefault(_to_json(record.scope), [])
            places.append(index)

        resources, order = [], []
        for scopes in groups.values():
            written = []
            for places in scopes.values():
                first = records[places[0]]
                items = [write(index, records[index]) for index in places]
                written.append(self._scope_group(first.scope, {records_field: items}))
                order += places
            resources.append(
                self._resource_group(first.project_id, first.resource, {scopes_field: written}, {})
            )
        return resources, order

    def carrier(self, project_id: str, scopes_field: str, exact: _Exact) -> Any:
        """Backends copy a resource onto each of its spans, so what is large gets a resource with none."""
        return self._resource_group(project_id, Resource(), {scopes_field: []}, exact)

    def _resource_group(self, project_id: str, resource: Resource, scopes: _Exact, exact: _Exact) -> Any:
        if PROJECT not in resource.attributes:
            exact = {"added_project": True, **exact}
        elif resource.attributes[PROJECT] != project_id:
            exact = {"attributes": {PROJECT: resource.attributes[PROJECT]}, **exact}
        pairs = self._attributes(resource.attributes | {PROJECT: project_id}, exact, always_exact=True)
        message = self._make.resource(attributes=pairs, dropped_attributes_count=resource.dropped_attributes)
        return self._make.resource_group(resource=message, schema_url=resource.schema_url, **scopes)

    def _scope_group(self, scope: Scope, records: _Exact) -> Any:
        message = self._make.scope(
            name=scope.name,
            version=scope.version,
            attributes=self._attributes(scope.attributes, {}),
            dropped_attributes_count=scope.dropped_attributes,
        )
        return self._make.scope_group(scope=message, schema_url=scope.schema_url, **records)

    def span(self, span: Span, guests: Iterable[LooseEvent]) -> Any:
        make = self._make
        exact: _Exact = {}
        trace_id = self._id(span.run_id, 32, exact, "run_id")
        span_id = self._id(span.id, 16, exact, "id")
        parent_id = self._id(span.parent_id, 16, exact, "parent_id")
        code = _STATUS_CODES.get(span.status)
        if code is None:
            exact["status"] = span.status
            code = _STATUS_CODES["unset" if span.status == "running" else "error"]
        if not span.end_ns:
            exact["end_ns"] = span.end_ns
        return make.span(
            trace_id=trace_id,
            span_id=span_id,
            parent_span_id=parent_id,
            name=span.name,
            kind=span.kind,
            start_time_unix_nano=make.int64(span.start_ns),
            end_time_unix_nano=make.int64(span.end_ns or span.start_ns),
            attributes=self._attributes(span.attributes, exact),
            events=[self._event(event, {}) for event in span.events]
            + [self._guest(each, span) for each in guests],
            links=[self._link(link) for link in span.links] or (),
            status={"code": code, "message": span.status_message} if span.status_message else {"code": code},
            flags=span.flags,
            trace_state=span.trace_state,
            dropped_attributes_count=span.dropped_attributes,
            dropped_events_count=span.dropped_events,
            dropped_links_count=span.dropped_links,
        )

    def log(self, loose: LooseEvent) -> Any:
        event = loose.event
        place: _Exact = {"position": loose.position}
        exact: _Exact = {"id": event.id, "loose": place}
        trace_id = self._id(loose.run_id, 32, place, "run_id")
        span_id = self._id(loose.span_id, 16, place, "span_id")
        if not event.name:
            exact["name"] = event.name
        if event.severity not in _SEVERITY_NUMBERS:
            exact["severity"] = event.severity
        self._inexact = False
        body = self._value(event.body)
        if self._inexact:
            exact["body"] = event.body
        return self._make.log(
            trace_id=trace_id,
            span_id=span_id,
            time_unix_nano=self._make.int64(event.time_ns),
            event_name=event.name,
            severity_number=_SEVERITY_NUMBERS.get(event.severity, 0),
            severity_text=event.severity,
            body=body,
            attributes=self._attributes(event.attributes, exact),
            dropped_attributes_count=event.dropped_attributes,
        )

    def _guest(self, loose: LooseEvent, host: Span) -> Any:
        place: _Exact = {"span_id": loose.span_id, "position": loose.position}
        if (loose.resource, loose.scope) != (host.resource, host.scope):
            place |= {"resource": loose.resource, "scope": loose.scope}
        return self._event(loose.event, {"loose": place})

    def _event(self, event: Event, exact: _Exact) -> Any:
        if event.id:
            exact["id"] = event.id
        if event.severity != "info":
            exact["severity"] = event.severity
        if event.body is not None:
            exact["body"] = event.body
        return self._make.event(
            name=event.name,
            time_unix_nano=self._make.int64(event.time_ns),
            attributes=self._attributes(event.attributes, exact),
            dropped_attributes_count=event.dropped_attributes,
        )

    def _link(self, link: Link) -> Any:
        exact: _Exact = {}
        trace_id = self._id(link.run_id, 32, exact, "run_id")
        span_id = self._id(link.span_id, 16, exact, "span_id")
        return self._make.link(
            trace_id=trace_id,
            span_id=span_id,
            attributes=self._attributes(link.attributes, exact),
            trace_state=link.trace_state,
            flags=link.flags,
            dropped_attributes_count=link.dropped_attributes,
        )

    def _id(self, text: str | None, digits: int, exact: _Exact, field: str) -> Any:
        if text is None:
            return self._make.id("")
        if len(text) != digits or not _is_lower_hex(text):
            exact[field] = text
            text = hashlib.sha256(text.encode()).hexdigest()[:digits]
        return self._make.id(text)

    def _attributes(self, attributes: Attributes, exact: _Exact, always_exact: bool = False) -> list[Any]:
        pair, any_value = self._make.pair, self._make.value
        pairs = []
        for key, value in attributes.items():
            if key == EXACT:
                exact.setdefault("attributes", {})[key] = value
            elif type(value) is str:
                pairs.append(pair(key=key, value=any_value(string_value=value)))
            else:
                self._inexact = False
                pairs.append(pair(key=key, value=self._value(value)))
                if self._inexact:
                    exact.setdefault("attributes", {})[key] = value
        if exact or always_exact:
            pairs.append(pair(key=EXACT, value=any_value(string_value=_to_json(exact).decode())))
        return pairs

    def _value(self, value: Value) -> Any:
        """Recursion is bounded here, because every decoder has applied the nesting limit."""
        make = self._make
        if isinstance(value, str):
            return make.value(string_value=value)
        if isinstance(value, bool):
            return make.value(bool_value=value)
        if isinstance(value, int):
            if -(2**63) <= value < 2**63:
                return make.value(int_value=make.int64(value))
            self._inexact = True
            return make.value(string_value=str(value))
        if isinstance(value, float):
            return make.value(double_value=value)
        if isinstance(value, list):
            return make.value(array_value={"values": [self._value(item) for item in value]})
        if value is None:
            return make.value()
        wrapped = unwrap(value)
        if isinstance(wrapped, float):
            return make.value(double_value=value[DOUBLE_KEY] if self._is_json else wrapped)
        if wrapped is not None and from_bytes(wrapped) == value:
            return make.value(bytes_value=base64.b64encode(wrapped).decode() if self._is_json else wrapped)
        pairs = [make.pair(key=key, value=self._value(item)) for key, item in value.items()]
        return make.value(kvlist_value={"values": pairs})
