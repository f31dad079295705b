"""OTLP requests to batches and back, in both encodings."""

from typing import Literal

from msgspec.structs import astuple, replace

from spanreel.model.batch import DEFAULT_PROJECT
from spanreel.model.settings import Limits
from spanreel.model.values import Value
from spanreel.proto.crowding import MAX_RECORDS
from spanreel.proto.otlp_decode import Decoded, Decoder
from spanreel.proto.otlp_encode import Encoding, encode_logs, encode_traces
from spanreel.proto.otlp_json import JsonReader, Request, ResourceGroup, document_nesting
from spanreel.proto.otlp_protobuf import ProtobufReader

__all__ = [
    "Decoded",
    "Encoding",
    "Signal",
    "count_metric_points",
    "decode_logs",
    "decode_logs_document",
    "decode_traces",
    "decode_traces_document",
    "document_nesting",
    "encode_logs",
    "encode_traces",
    "signals_of",
]

Signal = Literal["traces", "logs", "metrics"]

_DEFAULT_LIMITS = Limits()
_POINT_KINDS = ("gauge", "sum", "histogram", "exponential_histogram", "summary")
TOP_LEVEL_KEYS: dict[Signal, tuple[str, ...]] = {
    "traces": ("resourceSpans", "resource_spans", "batches"),
    "logs": ("resourceLogs", "resource_logs"),
    "metrics": ("resourceMetrics", "resource_metrics"),
}


def decode_traces(
    body: bytes,
    encoding: Encoding,
    *,
    project_id: str | None = None,
    default_project: str = DEFAULT_PROJECT,
    limits: Limits = _DEFAULT_LIMITS,
) -> Decoded:
    """`project_id` overrides the project that a resource names; `default_project` stands in for none.

    Raises `BadInput` when the request as a whole can't be read.
    """
    reader = _reader(body, encoding, "traces", limits)
    decoder = Decoder(reader, project_id, default_project, limits.max_nesting)
    return _with_notice(decoder.traces(reader.request.resource_spans), reader, "traces")


def decode_logs(
    body: bytes,
    encoding: Encoding,
    *,
    project_id: str | None = None,
    default_project: str = DEFAULT_PROJECT,
    limits: Limits = _DEFAULT_LIMITS,
) -> Decoded:
    """Records that have a trace id become loose events. The others are counted as rejected."""
    reader = _reader(body, encoding, "logs", limits)
    decoder = Decoder(reader, project_id, default_project, limits.max_nesting)
    return _with_notice(decoder.logs(reader.request.resource_logs), reader, "logs")


def count_metric_points(body: bytes, encoding: Encoding, *, limits: Limits = _DEFAULT_LIMITS) -> int:
    return sum(
        len(getattr(metric, kind).data_points)
        for resource in _reader(body, encoding, "metrics", limits).request.resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for kind in _POINT_KINDS
    )


def signals_of(document: Value) -> list[Signal]:
    """What a parsed JSON document holds. Empty when it is not OTLP."""
    keys = document.keys() if isinstance(document, dict) else set()
    return [signal for signal, names in TOP_LEVEL_KEYS.items() if not keys.isdisjoint(names)]


def decode_traces_document(
    document: Value | bytes, *, project_id: str | None = None, limits: Limits = _DEFAULT_LIMITS
) -> Decoded:
    """For files: takes OTLP/JSON or a Tempo export, as text or parsed to a depth of `document_nesting`."""
    reader = JsonReader(document, limits.max_nesting)
    resources = [
        _in_current_names(group) for group in (*reader.request.resource_spans, *reader.request.batches)
    ]
    return Decoder(reader, project_id, DEFAULT_PROJECT, limits.max_nesting).traces(resources)


def decode_logs_document(
    document: Value | bytes, *, project_id: str | None = None, limits: Limits = _DEFAULT_LIMITS
) -> Decoded:
    reader = JsonReader(document, limits.max_nesting)
    return Decoder(reader, project_id, DEFAULT_PROJECT, limits.max_nesting).logs(reader.request.resource_logs)


def _reader(body: bytes, encoding: Encoding, signal: Signal, limits: Limits) -> JsonReader | ProtobufReader:
    limit = max(MAX_RECORDS, limits.max_spans_per_run)
    if encoding == "json":
        return JsonReader(body, limits.max_nesting, limit)
    return ProtobufReader(body, signal, limits.max_nesting, limit)


def _in_current_names(group: ResourceGroup) -> ResourceGroup:
    scopes = (*group.scope_spans, *group.instrumentation_library_spans)
    return replace(
        group,
        scope_spans=[replace(each, scope=each.instrumentation_library or each.scope) for each in scopes],
    )


def _with_notice(decoded: Decoded, reader: JsonReader | ProtobufReader, signal: Signal) -> Decoded:
    """Unknown JSON fields are ignored, so a body of the wrong kind would look like an empty success."""
    if not isinstance(reader, JsonReader):
        return decoded
    request = reader.request
    if signal == "traces" and (count := _spans_in_older_names(request)):
        notice = (
            f"{count} span(s) under `batches` or `instrumentationLibrarySpans` were not kept: that is a "
            "Tempo export, not OTLP. Load the file with `spanreel replay import`."
        )
        return Decoded(decoded.batch, decoded.rejected + count, f"{decoded.message} {notice}".strip())
    expected = request.resource_spans if signal == "traces" else request.resource_logs
    if not expected and (reader.has_unknown_fields or any(astuple(request))):
        return decoded._replace(
            message=f"Nothing was kept: the body has no `{TOP_LEVEL_KEYS[signal][0]}`. Send OTLP spans to "
            "/v1/traces, OTLP logs to /v1/logs, and trace.v1 to /api/v1/traces on the web port."
        )
    return decoded


def _spans_in_older_names(request: Request) -> int:
    scopes = [scope for group in request.batches for scope in _in_current_names(group).scope_spans]
    scopes += [scope for group in request.resource_spans for scope in group.instrumentation_library_spans]
    return sum(len(scope.spans) for scope in scopes)
