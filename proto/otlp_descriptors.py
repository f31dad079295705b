"""OTLP's protobuf messages, redeclared so that they are quick and safe to read from Python.

With the published descriptors, one invalid UTF-8 string or 33 nested maps fail a whole request, and each
attribute costs two Python objects before its value is reached. Here text and values stay bytes.

The `views` read the same bytes another way. Protobuf merges the repeats of a field that is declared singular
and joins the lists inside them, so a view gives one field of all the spans of a request as one list.
"""

import functools
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from spanreel.model.errors import BadInput

_Field = FieldDescriptorProto

_PACKAGE = "opentelemetry.proto"
_VIEWS = {
    "trace.v1.TracesData": {"resource_spans": "ResourceSpans"},
    "trace.v1.ResourceSpans": {"scope_spans": "ScopeSpans"},
    "trace.v1.ScopeSpans": {"spans": "Span"},
    "trace.v1.Span": {"attributes": "KeyValue", "status": "Status"},
    "trace.v1.Status": {},
    "common.v1.KeyValue": {},
    "common.v1.AnyValue": {},
}
"""The messages that have a view, and the fields that merge into another view. All others become lists."""

_MOST_FIELDS = 20
"""`views.Fields` reads any message, as the bytes of each field by its number."""


def parse(name: str, data: bytes) -> Any:
    try:
        return _message_class(name).FromString(data)
    except DecodeError:
        raise BadInput(
            "The body is not an OTLP protobuf request of this signal. "
            "Check the exporter's path, Content-Type and Content-Encoding."
        ) from None


def end_to_end(messages: Sequence[bytes]) -> bytes:
    """They parse as one. `join` takes 80 bytes for each item, so it gets some at a time."""
    step = 65_536
    return b"".join([b"".join(messages[at : at + step]) for at in range(0, len(messages), step)])


def message_fields(name: str) -> list[tuple[int, str, bool]]:
    """The published fields that hold messages: each one's number and type, and whether it repeats."""
    _pool()  # It imports the published messages.
    message = descriptor_pool.Default().FindMessageTypeByName(f"{_PACKAGE}.{name}")
    return [
        (field.number, field.message_type.full_name.removeprefix(f"{_PACKAGE}."), field.is_repeated)
        for field in message.fields
        if field.message_type
    ]


@functools.cache
def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    views = FileDescriptorProto(name="views.proto", package=f"{_PACKAGE}.views", syntax="proto3")
    for name in ("common", "resource", "trace", "logs", "metrics"):
        published = import_module(f"{_PACKAGE}.{name}.v1.{name}_pb2").DESCRIPTOR
        file = FileDescriptorProto.FromString(published.serialized_pb)
        _leave_as_bytes(file.message_type)
        pool.Add(file)
        for message in file.message_type:
            if (merged := _VIEWS.get(f"{name}.v1.{message.name}")) is not None:
                views.message_type.append(_view(message, merged))
    listed = {"type": _Field.TYPE_BYTES, "label": _Field.LABEL_REPEATED}
    any_fields = views.message_type.add(name="Fields").field
    for number in range(1, _MOST_FIELDS + 1):
        any_fields.add(name=f"field{number}", number=number, **listed)
    pool.Add(views)
    return pool


def _leave_as_bytes(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        _leave_as_bytes(message.nested_type)
        for field in message.field:
            if field.type == _Field.TYPE_STRING or field.type_name.endswith(".AnyValue"):
                field.type = _Field.TYPE_BYTES
                field.ClearField("type_name")


def _view(message: DescriptorProto, merged: dict[str, str]) -> DescriptorProto:
    view = DescriptorProto(name=message.name)
    plain = {_Field.TYPE_MESSAGE: _Field.TYPE_BYTES, _Field.TYPE_ENUM: _Field.TYPE_INT32}
    for field in message.field:
        copy = view.field.add(name=field.name, number=field.number, type=field.type)
        if field.name in merged:
            copy.type_name = merged[field.name]
        else:
            copy.type, copy.label = plain.get(field.type, field.type), _Field.LABEL_REPEATED
    return view
