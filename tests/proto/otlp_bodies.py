"""Builds OTLP requests as other senders write them, without Spanreel's encoder."""

import base64
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

TRACE = "5b8efff798038103d269b633813fc60c"
SPAN = "eee19b7ec3c1b174"
ENCODINGS = ("protobuf", "json")

_FIELDS = {
    str: "string_value",
    bool: "bool_value",
    int: "int_value",
    float: "double_value",
    bytes: "bytes_value",
}


def any_value(value):
    if isinstance(value, list):
        return {"array_value": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlist_value": {"values": pairs(value)}}
    return {} if value is None else {_FIELDS[type(value)]: value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes=None, **fields):
    ids = {"trace_id": bytes.fromhex(TRACE), "span_id": bytes.fromhex(SPAN)}
    times = {
        "start_time_unix_nano": 1_700_000_000_000_000_001,
        "end_time_unix_nano": 1_700_000_001_000_000_003,
    }
    return ids | times | {"name": "step", "attributes": pairs(attributes or {})} | fields


def log(attributes=None, **fields):
    ids = {"trace_id": bytes.fromhex(TRACE), "span_id": bytes.fromhex(SPAN)}
    return ids | {"time_unix_nano": 5, "attributes": pairs(attributes or {})} | fields


def traces(*spans, resource=None, encoding="protobuf"):
    group = {"resource": {"attributes": pairs(resource or {})}, "scope_spans": [{"spans": spans}]}
    return encoded(TracesData(resource_spans=[group]), encoding)


def logs(*records, encoding="protobuf"):
    return encoded(LogsData(resource_logs=[{"scope_logs": [{"log_records": records}]}]), encoding)


def encoded(message, encoding):
    if encoding == "protobuf":
        return message.SerializeToString()
    text = json.dumps(MessageToDict(message, use_integers_for_enums=True))
    return json.dumps(json.loads(text, object_hook=_with_hex_ids)).encode()


def _with_hex_ids(node):
    ids = {"traceId", "spanId", "parentSpanId"} & node.keys()
    return node | {key: base64.b64decode(node[key]).hex() for key in ids}


def nested(depth, leaf="leaf"):
    value = leaf
    for _ in range(depth):
        value = {"k": value}
    return value
