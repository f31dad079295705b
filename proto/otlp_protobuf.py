"""Reads OTLP's binary encoding a column at a time, so that the loops run in C."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

from spanreel.model.values import Attributes, Value, from_bytes, from_double
from spanreel.proto.json_text import too_deep
from spanreel.proto.otlp_census import check_protobuf
from spanreel.proto.otlp_descriptors import end_to_end, parse

# A `…Data` message has the same fields as the `Export…ServiceRequest` of its signal.
_REQUESTS = {
    "traces": "trace.v1.TracesData",
    "logs": "logs.v1.LogsData",
    "metrics": "metrics.v1.MetricsData",
}

_NULL, _STRING, _BOOL, _INT, _DOUBLE, _ARRAY, _MAP, _BYTES = 0, 0x0A, 0x10, 0x18, 0x21, 0x2A, 0x32, 0x3A
_KINDS = {
    _STRING: "string_value",
    _BOOL: "bool_value",
    _INT: "int_value",
    _DOUBLE: "double_value",
    _ARRAY: "array_value",
    _MAP: "kvlist_value",
    _BYTES: "bytes_value",
}
"""An encoded `AnyValue` starts with the tag of its one field. An empty one is null."""

_key, _value = attrgetter("key"), attrgetter("value")

_Unfilled = list[tuple[Any, Any]]
"""Lists and dicts that are still empty, each with its length or its keys."""


class _Texts(dict[bytes, str]):
    """Keys and names repeat, so a request decodes each once."""

    def __missing__(self, raw: bytes) -> str:
        text = self[raw] = raw.decode("utf-8", "replace")
        return text


class ProtobufReader:
    hex = staticmethod(bytes.hex)

    def __init__(self, body: bytes, signal: str, max_nesting: int, max_records: int) -> None:
        check_protobuf(body, _REQUESTS[signal], max_records, max_nesting)
        self.request = parse(_REQUESTS[signal], body)
        self.text = _Texts().__getitem__
        self._max_nesting = max_nesting
        if signal == "traces":
            self._columns = parse("views.TracesData", body).resource_spans.scope_spans.spans

    def span_column(self, spans: Sequence[Any], field: str) -> Iterable[Any]:
        """A default is not on the wire, so a column serves only if all spans have the field, or none."""
        read = attrgetter(field)
        column: Sequence[Any] = read(self._columns)
        if not column:
            return repeat(read(spans[0]), len(spans))
        if len(column) == len(spans) and field not in ("events", "links"):
            return iter(column[:])
        return map(read, spans)

    def span_attributes(self, spans: Sequence[Any]) -> Iterable[Attributes]:
        counts = [len(span.attributes) for span in spans]
        keys, values = self._columns.attributes.key, self._columns.attributes.value
        if sum(counts) == len(keys) == len(values):
            return self._grouped(keys[:], values[:], counts)
        return self.attributes(spans)  # An empty key or an absent value would shift one of the columns.

    def attributes(self, owners: Sequence[Any]) -> Iterable[Attributes]:
        pairs: list[Any] = []
        counts = []
        for owner in owners:
            own = owner.attributes[:]
            pairs += own
            counts.append(len(own))
        return self._grouped(map(_key, pairs), list(map(_value, pairs)), counts)

    def values(self, raws: list[bytes]) -> list[Value]:
        """Goes down level by level, so that only one level's bytes are held at a time."""
        values: list[Value] = []
        unfilled: _Unfilled = [(values, len(raws))]
        for _ in range(self._max_nesting + 1):
            parents, unfilled = unfilled, []
            items, raws = self._level(raws, unfilled)
            for parent, shape in parents:
                if type(parent) is list:
                    parent += islice(items, shape)
                else:
                    parent.update(zip(shape, items, strict=False))
            if not unfilled:
                return values
        raise too_deep(self._max_nesting)

    def _grouped(self, keys: Iterable[bytes], raws: list[bytes], counts: list[int]) -> Iterable[Attributes]:
        pairs = zip(map(self.text, keys), self.values(raws), strict=True)
        return map(dict, map(islice, repeat(pairs), counts))

    def _level(self, raws: list[bytes], unfilled: _Unfilled) -> tuple[Iterator[Value], list[bytes]]:
        """The values, with their lists and dicts left empty and noted in `unfilled`, and their items."""
        if not raws:
            return iter(()), []
        tags, columns = _by_kind(raws)
        inner: list[bytes] = []
        arrays: list[Value] = []
        maps: list[Value] = []
        # Short arrays, such as finish reasons, repeat from span to span.
        items_of = {raw: parse("common.v1.ArrayValue", raw).values[:] for raw in set(columns[_ARRAY])}
        for items in map(items_of.__getitem__, columns[_ARRAY]):
            inner += items
            arrays.append([])
            unfilled.append((arrays[-1], len(items)))
        for raw in columns[_MAP]:
            pairs = parse("common.v1.KeyValueList", raw).values[:]
            inner += map(_value, pairs)
            maps.append({})
            unfilled.append((maps[-1], list(map(self.text, map(_key, pairs)))))
        doubles = columns[_DOUBLE]
        sources: dict[int, Iterator[Value]] = {
            _NULL: repeat(None),
            _STRING: map(bytes.decode, columns[_STRING], repeat("utf-8"), repeat("replace")),
            _BOOL: iter(columns[_BOOL]),
            _INT: iter(columns[_INT]),
            _DOUBLE: iter(doubles) if math.isfinite(sum(doubles)) else map(from_double, doubles),
            _ARRAY: iter(arrays),
            _MAP: iter(maps),
            _BYTES: map(from_bytes, columns[_BYTES]),
        }
        return map(next, map(sources.__getitem__, tags)), inner


def _by_kind(raws: list[bytes]) -> tuple[bytes, dict[int, list[Any]]]:
    """The tag of each value, and for each tag the values that have it, in order."""
    joined = parse("views.AnyValue", end_to_end(raws))
    tags = bytes([raw[0] if raw else _NULL for raw in raws])
    columns = {tag: getattr(joined, kind)[:] for tag, kind in _KINDS.items()}
    if sum(map(len, columns.values())) == len(tags) - tags.count(_NULL) and all(
        tags.count(tag) == len(column) for tag, column in columns.items()
    ):
        return tags, columns
    return _by_kind([_plain(raw) for raw in raws])


def _plain(raw: bytes) -> bytes:
    """The value as an ordinary writer encodes it: one field, and none that this version does not know."""
    message = parse("common.v1.AnyValue", raw)
    message.DiscardUnknownFields()
    return message.SerializeToString() if message.WhichOneof("value") in _KINDS.values() else b""
