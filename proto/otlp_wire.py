"""Writes OTLP's protobuf messages as bytes, several times faster than the generated classes build them.

Each function takes a message's fields by their published names. `attributes` is already encoded, by `pairs`.
"""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

SPAN_ATTRIBUTES, EVENT_ATTRIBUTES, LINK_ATTRIBUTES, LOG_ATTRIBUTES = 9, 3, 4, 6
RESOURCE_ATTRIBUTES, SCOPE_ATTRIBUTES = 1, 3
"""The number of the `attributes` field in each message."""

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MOST_REMEMBERED = 2**14
_join = b"".join
_double = struct.Struct("<Bd").pack
_span_times = struct.Struct("<BQBQ").pack


class _Memo(dict[Any, bytes]):
    """A look-up costs less than a call, even of a cached function."""

    def __init__(self, make: Callable[[Any], bytes]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> bytes:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        made = self[key] = self._make(key)
        return made


def _encode_varint(number: int) -> bytes:
    number &= 2**64 - 1
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


_varints = _Memo(_encode_varint)


def _tag(field: int, wire_type: int) -> bytes:
    return _varints[field << 3 | wire_type]


def _sized(field: int, data: bytes) -> bytes:
    return _varints[field << 3 | _SIZED] + _varints[len(data)] + data


def _text(field: int, text: str) -> bytes:
    return _sized(field, text.encode()) if text else b""


def _id(field: int, data: bytes) -> bytes:
    return _sized(field, data) if data else b""


def _number(field: int, number: int) -> bytes:
    return _tag(field, _VARINT) + _varints[number] if number else b""


def _time(field: int, time_ns: int) -> bytes:
    return _tag(field, _FIXED64) + time_ns.to_bytes(8, "little")


def _flags(field: int, flags: int) -> bytes:
    return _tag(field, _FIXED32) + flags.to_bytes(4, "little") if flags else b""


def _repeated(field: int, messages: Iterable[bytes]) -> bytes:
    tag = _tag(field, _SIZED)
    return _join([part for message in messages for part in (tag, _varints[len(message)], message)])


def _string_head(size: int) -> bytes:
    """What stands between a pair's key and a string value of this size."""
    inner = _tag(1, _SIZED) + _varints[size]
    return _tag(2, _SIZED) + _varints[len(inner) + size] + inner


_string_heads = _Memo(_string_head)
_VALUES: dict[str, Callable[[Any], bytes]] = {
    "string_value": lambda text: _sized(1, text.encode()),
    "bool_value": lambda flag: b"\x10" + _varints[int(flag)],
    "int_value": lambda number: b"\x18" + _varints[number],
    "double_value": lambda number: _double(0x21, number),
    "array_value": lambda array: _sized(5, _repeated(1, array["values"])),
    "kvlist_value": lambda pairs: _sized(6, _repeated(1, pairs["values"])),
    "bytes_value": lambda data: _sized(7, data),
}


def value(**one_of: Any) -> bytes:
    for kind, content in one_of.items():
        return _VALUES[kind](content)
    return b""


def pair(key: str, value: bytes) -> bytes:
    return _text(1, key) + _sized(2, value)


class Pairs:
    """Encodes the attributes of one request, whose keys repeat from record to record."""

    def __init__(self) -> None:
        self._keys = _Memo(lambda key: _text(1, key))

    def __call__(
        self, field: int, attributes: Mapping[str, Any], encode: Callable[[str, Any], bytes]
    ) -> bytes:
        """`encode` makes the `AnyValue` of whatever is not a string or a plain number."""
        keys, varints, tag = self._keys, _varints, _varints[field << 3 | _SIZED]
        parts: list[bytes] = []
        for key, item in attributes.items():
            name = keys[key]
            if type(item) is str:
                data = item.encode()
                head = _string_heads[len(data)]
            else:
                if type(item) is int and 0 <= item < 2**63:
                    data = b"\x18" + varints[item]
                else:
                    data = _double(0x21, item) if type(item) is float else encode(key, item)
                head = b"\x12" + varints[len(data)]
            parts += (tag, varints[len(name) + len(head) + len(data)], name, head, data)
        return _join(parts)


def resource(attributes: bytes, dropped_attributes_count: int) -> bytes:
    return attributes + _number(2, dropped_attributes_count)


def scope(name: str, version: str, attributes: bytes, dropped_attributes_count: int) -> bytes:
    return _text(1, name) + _text(2, version) + attributes + _number(4, dropped_attributes_count)


def event(name: str, time_unix_nano: int, attributes: bytes, dropped_attributes_count: int) -> bytes:
    return _time(1, time_unix_nano) + _text(2, name) + attributes + _number(4, dropped_attributes_count)


def link(
    trace_id: bytes,
    span_id: bytes,
    attributes: bytes,
    trace_state: str,
    flags: int,
    dropped_attributes_count: int,
) -> bytes:
    head = _id(1, trace_id) + _id(2, span_id) + _text(3, trace_state)
    return head + attributes + _number(5, dropped_attributes_count) + _flags(6, flags)


def status(code: int, message: str) -> bytes:
    return _text(2, message) + _number(3, code)


@lru_cache(maxsize=256)
def _span_numbers(kind: int, flags: int, attributes: int, events: int, links: int) -> bytes:
    dropped = _number(10, attributes) + _number(12, events) + _number(14, links)
    return _number(6, kind) + dropped + _flags(16, flags)


def span(
    trace_id: bytes,
    span_id: bytes,
    trace_state: str,
    flags: int,
    parent_span_id: bytes,
    name: str,
    kind: int,
    start_time_unix_nano: int,
    end_time_unix_nano: int,
    events: Sequence[bytes],
    links: Sequence[bytes],
    dropped_events_count: int,
    dropped_links_count: int,
    status: bytes,
    *,
    attributes: bytes,
    dropped_attributes_count: int,
) -> bytes:
    """The hottest, so its tags are written out. The fields are in the order of `otlp_json.Span`."""
    title = name.encode()
    return _join(
        (
            b"\x0a\x10",
            trace_id,
            b"\x12\x08",
            span_id,
            _text(3, trace_state) if trace_state else b"",
            b"\x22\x08" + parent_span_id if parent_span_id else b"",
            b"\x2a",
            _varints[len(title)],
            title,
            _span_times(0x39, start_time_unix_nano, 0x41, end_time_unix_nano),
            attributes,
            _repeated(11, events) if events else b"",
            _repeated(13, links) if links else b"",
            b"\x7a",
            _varints[len(status)],
            status,
            _span_numbers(kind, flags, dropped_attributes_count, dropped_events_count, dropped_links_count),
        )
    )


def log(
    trace_id: bytes,
    span_id: bytes,
    time_unix_nano: int,
    event_name: str,
    severity_number: int,
    severity_text: str,
    body: bytes,
    attributes: bytes,
    dropped_attributes_count: int,
) -> bytes:
    head = _time(1, time_unix_nano) + _number(2, severity_number) + _text(3, severity_text)
    tail = _number(7, dropped_attributes_count) + _id(9, trace_id) + _id(10, span_id) + _text(12, event_name)
    return _join((head, _sized(5, body), attributes, tail))


# Groups stay lists of parts, so that a request's bytes are copied once rather than at every level.
Parts = list[bytes]


def scope_group(
    scope: bytes, schema_url: str, spans: Sequence[bytes] = (), log_records: Sequence[bytes] = ()
) -> Parts:
    records = [part for each in spans or log_records for part in (b"\x12", _varints[len(each)], each)]
    return [_sized(1, scope), *records, _text(3, schema_url)]


def resource_group(
    resource: bytes, schema_url: str, scope_spans: Sequence[Parts] = (), scope_logs: Sequence[Parts] = ()
) -> Parts:
    return [_sized(1, resource), *_groups(2, scope_spans or scope_logs), _text(3, schema_url)]


def request(resource_groups: Iterable[Parts]) -> bytes:
    return _join(_groups(1, resource_groups))


def _groups(field: int, groups: Iterable[Parts]) -> Parts:
    parts: Parts = []
    for group in groups:
        parts += (_tag(field, _SIZED), _encode_varint(sum(map(len, group))), *group)
    return parts
