"""Reads OTLP's JSON encoding into structs that have the same fields as its protobuf messages."""

import base64
import functools
import sys
from binascii import a2b_hex
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.values import DOUBLE_KEY, Attributes, Value, from_bytes, from_double
from spanreel.proto.crowding import Crowded, check_json, check_records
from spanreel.proto.json_text import parse_json, too_deep

Uint32 = Annotated[int, Meta(ge=0, lt=2**32)]
Enum = Annotated[int, Meta(ge=-(2**31), lt=2**31)] | str


class _Message(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True, frozen=True, gc=False):
    """An unknown field sends a request down the slow path, since it may be a known one in snake_case."""


class AnyValue(_Message, frozen=True):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: ArrayValue | None = None
    kvlist_value: KeyValueList | None = None
    bytes_value: str | None = None


class KeyValue(_Message, frozen=True):
    key: str = ""
    value: AnyValue = AnyValue()


class ArrayValue(_Message, frozen=True):
    values: Sequence[AnyValue] = ()


class KeyValueList(_Message, frozen=True):
    values: Sequence[KeyValue] = ()


class _Attributed(_Message, frozen=True, kw_only=True):
    attributes: Sequence[KeyValue] = ()
    dropped_attributes_count: Uint32 = 0


class Resource(_Attributed, frozen=True):
    pass


class Scope(_Attributed, frozen=True):
    name: str = ""
    version: str = ""


class Event(_Attributed, frozen=True):
    time_unix_nano: int = 0
    name: str = ""


class Link(_Attributed, frozen=True):
    trace_id: str = ""
    span_id: str = ""
    trace_state: str = ""
    flags: Uint32 = 0


class Status(_Message, frozen=True):
    code: Enum = 0
    message: str = ""


class Span(Link, frozen=True):
    parent_span_id: str = ""
    name: str = ""
    kind: Enum = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    dropped_events_count: Uint32 = 0
    dropped_links_count: Uint32 = 0
    status: Status = Status()


class LogRecord(_Attributed, frozen=True):
    trace_id: str = ""
    span_id: str = ""
    flags: Uint32 = 0
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    event_name: str = ""
    severity_number: Enum = 0
    severity_text: str = ""
    body: AnyValue = AnyValue()


class ScopeGroup(_Message, frozen=True):
    """`ScopeSpans` or `ScopeLogs`."""

    scope: Scope = Scope()
    schema_url: str = ""
    spans: Sequence[Span] = ()
    log_records: Sequence[LogRecord] = ()
    instrumentation_library: Scope | None = None


class ResourceGroup(_Message, frozen=True):
    """`ResourceSpans` or `ResourceLogs`."""

    resource: Resource = Resource()
    schema_url: str = ""
    scope_spans: Sequence[ScopeGroup] = ()
    scope_logs: Sequence[ScopeGroup] = ()
    instrumentation_library_spans: Sequence[ScopeGroup] = ()


class Points(_Message, frozen=True):
    data_points: Sequence[_Message] = ()


class Metric(_Message, frozen=True):
    gauge: Points = Points()
    sum: Points = Points()
    histogram: Points = Points()
    exponential_histogram: Points = Points()
    summary: Points = Points()


class ScopeMetrics(_Message, frozen=True):
    metrics: Sequence[Metric] = ()


class ResourceMetrics(_Message, frozen=True):
    scope_metrics: Sequence[ScopeMetrics] = ()


class Request(_Message, frozen=True):
    resource_spans: Sequence[ResourceGroup] = ()
    resource_logs: Sequence[ResourceGroup] = ()
    resource_metrics: Sequence[ResourceMetrics] = ()
    batches: Sequence[ResourceGroup] = ()
    """Tempo's name for `resourceSpans`."""


_decode = msgspec.json.Decoder(Request, strict=False).decode


def document_nesting(max_nesting: int) -> int:
    """How deep a document may be when its values are `max_nesting` deep: a map takes four JSON levels."""
    return 4 * max_nesting + 16


class JsonReader:
    text = staticmethod(str)

    def __init__(self, source: bytes | Value, max_nesting: int, max_records: int = sys.maxsize) -> None:
        """Takes the text of a document, or what `parse_json` made of it."""
        self._max_nesting = max_nesting
        self.has_unknown_fields = False
        try:
            self.request = self._request(source, max_records)
        except Crowded:
            raise
        except LimitExceeded, RecursionError:
            raise too_deep(max_nesting) from None
        if isinstance(source, bytes) and len(source) > 2 * max_records:
            self._check_records(max_records)

    def _request(self, source: bytes | Value, max_records: int) -> Request:
        is_text = isinstance(source, bytes)
        if isinstance(source, bytes):
            check_json(source)
        try:
            return _decode(source or b"{}") if is_text else msgspec.convert(source, Request, strict=False)
        except msgspec.DecodeError, UnicodeError:
            document = parse_json(source, document_nesting(self._max_nesting)) if is_text else source
        known = _known_fields(document, Request, max_records)
        self.has_unknown_fields = isinstance(document, dict) and len(known) < len(document)
        try:
            return msgspec.convert(known, Request, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"The JSON is not OTLP: {error}. Correct it there.") from None

    def _check_records(self, limit: int) -> None:
        groups = (*self.request.resource_spans, *self.request.resource_logs)
        scopes = [scope for group in groups for scope in (*group.scope_spans, *group.scope_logs)]
        check_records(len(groups), limit, "resources")
        check_records(len(scopes), limit, "scopes")
        check_records(sum(len(scope.log_records) for scope in scopes), limit, "log records")
        spans = [span for scope in scopes for span in scope.spans]
        check_records(len(spans), limit, "spans")
        for kind in ("events", "links"):
            check_records(sum(map(len, map(attrgetter(kind), spans))), limit, kind)

    @staticmethod
    def hex(text: str) -> str:
        """Ids are hex, but protobuf's own JSON writers give base64. What is neither has no valid length."""
        try:
            return a2b_hex(text).hex()
        except ValueError:
            data = _from_base64(text)
        return "?" if data is None else data.hex()

    def span_column(self, spans: Sequence[Span], field: str) -> Iterable[Any]:
        return map(attrgetter(field), spans)

    def attributes(self, owners: Sequence[_Attributed]) -> Iterable[Attributes]:
        return [self._map(owner.attributes, 0) for owner in owners]

    span_attributes = attributes

    def values(self, raws: Sequence[AnyValue]) -> list[Value]:
        return [self._value(raw, 0) for raw in raws]

    def _map(self, pairs: Sequence[KeyValue], depth: int) -> Attributes:
        read = self._value
        return {pair.key: pair.value.string_value or read(pair.value, depth) for pair in pairs}

    def _value(self, raw: AnyValue, depth: int) -> Value:
        if raw.int_value is not None:
            return raw.int_value
        if raw.string_value is not None:
            return raw.string_value
        if raw.double_value is not None:
            return from_double(raw.double_value)
        if raw.bytes_value is not None:
            data = _from_base64(raw.bytes_value)
            return raw.bytes_value if data is None else from_bytes(data)
        if raw.array_value is not None:
            inner = self._one_deeper(depth)
            return [self._value(item, inner) for item in raw.array_value.values]
        if raw.kvlist_value is not None:
            return self._map(raw.kvlist_value.values, self._one_deeper(depth))
        return raw.bool_value

    def _one_deeper(self, depth: int) -> int:
        if depth >= self._max_nesting:
            raise too_deep(self._max_nesting)
        return depth + 1


def _from_base64(text: str) -> bytes | None:
    """Either alphabet, padded or not, as protobuf's JSON mapping asks."""
    try:
        standard = text.rstrip("=").replace("-", "+").replace("_", "/")
        return base64.b64decode(standard, validate=True, padded=False)
    except ValueError:
        return None


def _known_fields(document: Value, shape: type[_Message], max_records: int) -> Value:
    """A copy with only the fields that OTLP defines, in camelCase, and without nulls, which mean absent."""
    root: list[Value] = [document]
    pending: list[tuple[Any, Any, type[_Message]]] = [(root, 0, shape)]
    while pending:
        parent, place, shape = pending.pop()
        node = parent[place]
        if isinstance(node, list):
            if shape not in (AnyValue, KeyValue):
                check_records(len(node), max_records, f"items in `{place}`")
            copy: Any = [{} if item is None else item for item in node]
            pending += [(copy, index, shape) for index in range(len(copy))]
        elif isinstance(node, dict):
            copy, fields = {}, _fields_of(shape)
            for key, item in node.items():
                if item is not None and key in fields:
                    name, inner = fields[key]
                    bare_nan = name == "doubleValue" and isinstance(item, dict)
                    copy[name] = item.get(DOUBLE_KEY, item) if bare_nan else item
                    if inner and item:
                        pending.append((copy, name, inner))
        else:
            continue
        parent[place] = copy
    return root[0]


@functools.cache
def _fields_of(shape: type[_Message]) -> dict[str, tuple[str, type[_Message] | None]]:
    """For both spellings of each field: the camelCase one, and the message that the field holds."""
    fields = {}
    for field in msgspec.structs.fields(shape):
        kinds = getattr(field.type, "__args__", (field.type,))
        inner = kinds[0] if isinstance(kinds[0], type) and issubclass(kinds[0], _Message) else None
        fields[field.name] = fields[field.encode_name] = (field.encode_name, inner)
    return fields
