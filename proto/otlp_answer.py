"""The bodies of OTLP's answers: a success, whole or partial, and an error."""

import msgspec
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanreel.proto.otlp import Encoding, Signal

_REJECTED_FIELD = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "metrics": "rejectedDataPoints"}


def encode_response(signal: Signal, encoding: Encoding, rejected: int, message: str) -> bytes:
    if not message:
        return b"{}" if encoding == "json" else b""
    if encoding == "json":
        partial = {_REJECTED_FIELD[signal]: str(rejected), "errorMessage": message}
        return msgspec.json.encode({"partialSuccess": partial})
    # The three signals' responses differ only in the names of their fields.
    response = ExportTraceServiceResponse()
    response.partial_success.rejected_spans = rejected
    response.partial_success.error_message = message
    return response.SerializeToString()


def encode_status(encoding: Encoding, code: int, message: str) -> bytes:
    if encoding == "json":
        return msgspec.json.encode({"code": code, "message": message})
    encoded: bytes = Status(code=code, message=message).SerializeToString()
    return encoded
