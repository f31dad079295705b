"""Reads OTLP's binary encoding, through descriptors that leave text and values as bytes.

With the published descriptors, one invalid UTF-8 string or 33 nested maps fail a whole request, and each
attribute costs two Python objects before its value is reached.
"""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import islice, pairwise
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from spanreel.model.errors import BadInput
from spanreel.model.values import Attributes, Value, from_bytes, from_double
from spanreel.proto.json_text import too_deep

_Field = descriptor_pb2.FieldDescriptorProto

# A `…Data` message has the same fields as the `Export…ServiceRequest` of its signal.
_REQUESTS = {
    "traces": "trace.v1.TracesData",
    "logs": "logs.v1.LogsData",
    "metrics": "metrics.v1.MetricsData",
}

_STRING_TAG, _INT_TAG, _DOUBLE_TAG = 0x0A, 0x18, 0x21
_unpack_double = struct.Struct("<xd").unpack

_Unfilled = list[tuple[Any, list[str] | None, list[bytes]]]
"""Lists and dicts that are still empty, each with its keys and its encoded values."""


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for name in ("common", "resource", "trace", "logs", "metrics"):
        published = import_module(f"opentelemetry.proto.{name}.v1.{name}_pb2").DESCRIPTOR
        file = descriptor_pb2.FileDescriptorProto.FromString(published.serialized_pb)
        _leave_as_bytes(file.message_type)
        pool.Add(file)
    pool.Add(_columns_file())
    return pool


def _leave_as_bytes(messages: Iterable[descriptor_pb2.DescriptorProto]) -> None:
    for message in messages:
        _leave_as_bytes(message.nested_type)
        for field in message.field:
            if field.type == _Field.TYPE_STRING or field.type_name.endswith(".AnyValue"):
                field.type = _Field.TYPE_BYTES
                field.ClearField("type_name")


def _columns_file() -> descriptor_pb2.FileDescriptorProto:
    """A view of a request as two lists: the keys and the values of all its spans' attributes.

    Protobuf merges the repeats of a field that is declared singular, and joins the lists inside them.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name="columns.proto", package="opentelemetry.proto.columns", syntax="proto3"
    )
    path = [("Request", 1), ("Resources", 2), ("Scopes", 2), ("Spans", 9), ("Attributes", 0)]
    for (name, number), (inner, _) in pairwise(path):
        file.message_type.add(name=name).field.add(
            name=inner.lower(), number=number, type=_Field.TYPE_MESSAGE, type_name=inner
        )
    columns = file.message_type.add(name="Attributes")
    for number, name in enumerate(("keys", "values"), 1):
        columns.field.add(name=name, number=number, type=_Field.TYPE_BYTES, label=_Field.LABEL_REPEATED)
    return file


@functools.cache
def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"opentelemetry.proto.{name}"))


def _parse(name: str, data: bytes) -> Any:
    try:
        return _message_class(name).FromString(data)
    except DecodeError:
        raise BadInput(
            "The body is not an OTLP protobuf request of this signal. "
            "Check the exporter's path, Content-Type and Content-Encoding."
        ) from None


class _Texts(dict[bytes, str]):
    """Keys and names repeat, so a request decodes each once."""

    def __missing__(self, raw: bytes) -> str:
        text = self[raw] = raw.decode("utf-8", "replace")
        return text


class ProtobufReader:
    hex = staticmethod(bytes.hex)

    def __init__(self, body: bytes, signal: str, max_nesting: int) -> None:
        self.request = _parse(_REQUESTS[signal], body)
        self.text = _Texts().__getitem__
        self._body = body
        self._max_nesting = max_nesting

    def attributes(self, pairs: Sequence[Any]) -> Attributes:
        keys, values = [], []
        for pair in pairs[:]:
            keys.append(self.text(pair.key))
            values.append(pair.value)
        return dict(zip(keys, self._values(values), strict=True))

    def span_attributes(self, spans: Sequence[Any]) -> Iterator[Attributes]:
        counts = [len(span.attributes) for span in spans]
        columns = _parse("columns.Request", self._body).resources.scopes.spans.attributes
        if not sum(counts) == len(columns.keys) == len(columns.values):
            # An empty key or an absent value is not on the wire, and would shift one column.
            return (self.attributes(span.attributes) for span in spans)
        pairs = zip(map(self.text, columns.keys[:]), self._values(columns.values[:]), strict=True)
        return (dict(islice(pairs, count)) for count in counts)

    def value(self, raw: bytes) -> Value:
        return self._values([raw])[0]

    def _values(self, encoded: list[bytes]) -> list[Value]:
        """Goes down level by level, so that only one level's bytes are held at a time."""
        values: list[Value] = []
        level: _Unfilled = [(values, None, encoded)]
        read = self._read
        for _ in range(self._max_nesting + 1):
            deeper: _Unfilled = []
            for container, keys, raws in level:
                items = [
                    raw[2:].decode("utf-8", "replace")
                    if 0 <= (size := len(raw) - 2) < 128 and raw[0] == _STRING_TAG and raw[1] == size
                    else read(raw, deeper)
                    for raw in raws
                ]
                if keys is None:
                    container += items
                else:
                    container.update(zip(keys, items, strict=True))
            if not deeper:
                return values
            level = deeper
        raise too_deep(self._max_nesting)

    def _read(self, raw: bytes, deeper: _Unfilled) -> Value:
        """One `AnyValue`. The commonest shapes are known by their first bytes, at a fifth of the cost."""
        size = len(raw)
        if size > 2 and raw[1] > 127 and raw[2] < 128:
            number = raw[1] - 128 + raw[2] * 128
            if raw[0] == _STRING_TAG and number == size - 3:
                return raw[3:].decode("utf-8", "replace")
            if raw[0] == _INT_TAG and size == 3:
                return number
        if size == 2 and raw[0] == _INT_TAG and raw[1] < 128:
            return raw[1]
        if size == 9 and raw[0] == _DOUBLE_TAG:
            return from_double(_unpack_double(raw)[0])

        message = _parse("common.v1.AnyValue", raw)
        match message.WhichOneof("value"):
            case "array_value":
                deeper.append(([], None, message.array_value.values[:]))
                return deeper[-1][0]
            case "kvlist_value":
                pairs = message.kvlist_value.values[:]
                deeper.append(({}, [self.text(pair.key) for pair in pairs], [pair.value for pair in pairs]))
                return deeper[-1][0]
            case "string_value":
                return message.string_value.decode("utf-8", "replace")
            case "bool_value":
                return message.bool_value
            case "int_value":
                return message.int_value
            case "double_value":
                return from_double(message.double_value)
            case "bytes_value":
                return from_bytes(message.bytes_value)
        return None
