"""What the OTLP encoder makes each message with, in each of the two encodings."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from spanreel.model.values import Attributes, Value
from spanreel.proto import otlp_json, otlp_wire
from spanreel.proto.otlp_json import AnyValue, KeyValue

Encoding = Literal["protobuf", "json"]

_Make = Callable[..., Any]


class Dialect(NamedTuple):
    id: Callable[[str], Any]
    int64: Callable[[int], Any]
    pairs: Callable[[], _Make]
    """Gives the function that writes one request's attributes. Two of its results can be added."""
    value: _Make
    pair: _Make
    resource: _Make
    scope: _Make
    event: _Make
    link: _Make
    status: _Make
    span: _Make
    log: _Make
    scope_group: _Make
    resource_group: _Make


def _json_pairs(field: int, attributes: Attributes, encode: Callable[[str, Value], Any]) -> list[KeyValue]:
    return [
        KeyValue(key, AnyValue(item) if type(item) is str else encode(key, item))
        for key, item in attributes.items()
    ]


DIALECTS: dict[Encoding, Dialect] = {
    "protobuf": Dialect(
        bytes.fromhex,
        int,
        otlp_wire.Pairs,
        otlp_wire.value,
        otlp_wire.pair,
        otlp_wire.resource,
        otlp_wire.scope,
        otlp_wire.event,
        otlp_wire.link,
        otlp_wire.status,
        otlp_wire.span,
        otlp_wire.log,
        otlp_wire.scope_group,
        otlp_wire.resource_group,
    ),
    "json": Dialect(
        str,
        str,
        lambda: _json_pairs,
        AnyValue,
        KeyValue,
        otlp_json.Resource,
        otlp_json.Scope,
        otlp_json.Event,
        otlp_json.Link,
        otlp_json.Status,
        otlp_json.Span,
        otlp_json.LogRecord,
        otlp_json.ScopeGroup,
        otlp_json.ResourceGroup,
    ),
}
