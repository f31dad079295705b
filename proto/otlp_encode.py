"""Writes a batch as an OTLP request from which the decoder gets the same batch back, facts aside."""

import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from spanreel.model.batch import Batch, Event, Link, LooseEvent, Record, Resource, Scope, Span
from spanreel.model.facts import Facts
from spanreel.model.values import DOUBLE_KEY, Attributes, Value, from_bytes, unwrap
from spanreel.proto import otlp_wire as wire
from spanreel.proto.otlp_decode import SEVERITIES
from spanreel.proto.otlp_dialects import DIALECTS
from spanreel.proto.otlp_dialects import Encoding as Encoding
from spanreel.proto.otlp_exact import EXACT, PROJECT

_Exact = dict[str, Any]

_STATUS_CODES = {"unset": 0, "ok": 1, "error": 2}
_SEVERITY_NUMBERS = {word: 4 * level + 1 for level, word in enumerate(SEVERITIES)}
_is_lower_hex = re.compile("0*[1-9a-f][0-9a-f]*").fullmatch
_to_json = msgspec.json.Encoder().encode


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
        lambda index, span: writer.span(
            span, [batch.events[at] for at in guests[index]] if index in guests else ()
        ),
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
    return _to_json({"resourceSpans": resources}) if encoding == "json" else wire.request(resources)


def encode_logs(batch: Batch, encoding: Encoding) -> bytes:
    """The batch's loose events, as log records."""
    writer = _Writer(encoding)
    resources, order = writer.grouped(
        batch.events, "scope_logs", "log_records", lambda _, each: writer.log(each)
    )
    if orders := _changed(event_order=order):
        resources.append(writer.carrier(batch.events[0].project_id, "scope_logs", orders))
    return _to_json({"resourceLogs": resources}) if encoding == "json" else wire.request(resources)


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
        self._make = DIALECTS[encoding]
        self._pairs = self._make.pairs()
        self._plain_statuses = {word: self._make.status(code, "") for word, code in _STATUS_CODES.items()}
        self._written_ids: dict[int, dict[str | None, Any]] = {16: {None: self._make.id("")}, 32: {}}
        """By their digits, the ids that were written as they are."""
        self._replaced: Attributes = {}
        self._inexact = False
        """Set when a value had to be written as another type."""

    def grouped[R: (Span, LooseEvent)](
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
        attributes = resource.attributes | {PROJECT: project_id}
        pairs = self._attributes(wire.RESOURCE_ATTRIBUTES, attributes, exact, always_exact=True)
        message = self._make.resource(attributes=pairs, dropped_attributes_count=resource.dropped_attributes)
        return self._make.resource_group(resource=message, schema_url=resource.schema_url, **scopes)

    def _scope_group(self, scope: Scope, records: _Exact) -> Any:
        message = self._make.scope(
            name=scope.name,
            version=scope.version,
            attributes=self._attributes(wire.SCOPE_ATTRIBUTES, scope.attributes, {}),
            dropped_attributes_count=scope.dropped_attributes,
        )
        return self._make.scope_group(scope=message, schema_url=scope.schema_url, **records)

    def span(self, span: Span, guests: Sequence[LooseEvent]) -> Any:
        make, known = self._make, self._written_ids
        exact: _Exact = {}
        trace_id = known[32].get(span.run_id) or self._id(span.run_id, 32, exact, "run_id")
        span_id = self._id(span.id, 16, exact, "id")
        parent_id = known[16].get(span.parent_id) or self._id(span.parent_id, 16, exact, "parent_id")
        status = None if span.status_message else self._plain_statuses.get(span.status)
        if status is None:
            if span.status not in _STATUS_CODES:
                exact["status"] = span.status
            otherwise = _STATUS_CODES["unset" if span.status == "running" else "error"]
            status = make.status(_STATUS_CODES.get(span.status, otherwise), span.status_message)
        if not span.end_ns:
            exact["end_ns"] = span.end_ns
        events = [self._event(event, {}) for event in span.events] if span.events else []
        if guests:
            events += [self._guest(each, span) for each in guests]
        return make.span(
            trace_id,
            span_id,
            span.trace_state,
            span.flags,
            parent_id,
            span.name,
            span.kind,
            make.int64(span.start_ns),
            make.int64(span.end_ns or span.start_ns),
            events,
            [self._link(link) for link in span.links] if span.links else (),
            span.dropped_events,
            span.dropped_links,
            status,
            attributes=self._attributes(wire.SPAN_ATTRIBUTES, span.attributes, exact),
            dropped_attributes_count=span.dropped_attributes,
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
            attributes=self._attributes(wire.LOG_ATTRIBUTES, event.attributes, exact),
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
            attributes=self._attributes(wire.EVENT_ATTRIBUTES, event.attributes, exact),
            dropped_attributes_count=event.dropped_attributes,
        )

    def _link(self, link: Link) -> Any:
        exact: _Exact = {}
        trace_id = self._id(link.run_id, 32, exact, "run_id")
        span_id = self._id(link.span_id, 16, exact, "span_id")
        return self._make.link(
            trace_id=trace_id,
            span_id=span_id,
            attributes=self._attributes(wire.LINK_ATTRIBUTES, link.attributes, exact),
            trace_state=link.trace_state,
            flags=link.flags,
            dropped_attributes_count=link.dropped_attributes,
        )

    def _id(self, text: str | None, digits: int, exact: _Exact, field: str) -> Any:
        if text is None:
            return self._make.id("")
        if len(text) == digits and _is_lower_hex(text):
            written = self._written_ids[digits][text] = self._make.id(text)
            return written
        exact[field] = text
        return self._make.id(hashlib.sha256(text.encode()).hexdigest()[:digits])

    def _attributes(
        self, field: int, attributes: Attributes, exact: _Exact, always_exact: bool = False
    ) -> Any:
        if EXACT in attributes:
            attributes = attributes.copy()
            self._replaced[EXACT] = attributes.pop(EXACT)
        pairs = self._pairs(field, attributes, self._attribute_value)
        if self._replaced:
            exact.setdefault("attributes", {}).update(self._replaced)
            self._replaced.clear()
        if exact or always_exact:
            pairs += self._pairs(field, {EXACT: _to_json(exact).decode()}, self._attribute_value)
        return pairs

    def _attribute_value(self, key: str, value: Value) -> Any:
        self._inexact = False
        written = self._value(value)
        if self._inexact:
            self._replaced[key] = value
        return written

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
