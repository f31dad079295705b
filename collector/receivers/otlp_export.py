"""What an OTLP request does, whichever protocol brought it."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from google.rpc import code_pb2

from spanreel.collector.access import Headers
from spanreel.collector.failure import unexpected
from spanreel.collector.http_body import PROJECT_HEADER
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.worker import Decode
from spanreel.model.access import Caller
from spanreel.model.batch import DEFAULT_PROJECT, Batch
from spanreel.model.errors import PartlyRefused, SpanreelError
from spanreel.model.settings import MIB, Limits
from spanreel.proto import otlp
from spanreel.proto.otlp import Decoded, Encoding, Signal
from spanreel.proto.otlp_answer import encode_response

_GRPC_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.NOT_FOUND,
    405: code_pb2.UNIMPLEMENTED,
    409: code_pb2.FAILED_PRECONDITION,
    # Not RESOURCE_EXHAUSTED, which the Python SDK retries whatever the details say.
    413: code_pb2.INVALID_ARGUMENT,
    415: code_pb2.INVALID_ARGUMENT,
    503: code_pb2.UNAVAILABLE,
}
"""By HTTP status."""

_LARGE_BYTES = 4 * MIB
_large_decode = threading.Lock()
"""Decoding briefly takes several times a body's size, and under the GIL two at once are no quicker."""


class Request(NamedTuple):
    source: str
    """The listener's label."""
    signal: Signal
    encoding: Encoding
    headers: Headers
    body: Callable[[], AbstractContextManager[bytes]]
    """Receives the body and holds room for it. It is called only for a sender that may write."""


class _Pending(NamedTuple):
    """A request that has been read, of which nothing is stored until `deliver` is called."""

    spans: int
    rejected: int
    message: str
    projects: frozenset[str]
    deliver: Callable[[], None]


def export(context: ReceiverContext, request: Request) -> bytes:
    """Returns the encoded response once the records are durable. Raises only `SpanreelError`."""
    project_id = request.headers.get(PROJECT_HEADER, "").strip() or None
    known_project, spans = None, 0
    try:
        caller = context.access.caller(request.headers)
        caller.require("traces:write", project_id)
        known_project = project_id or _only(caller.projects)
        with request.body() as body:
            decoded = _decoded(context, request, body, _decoder(context, request, caller, project_id))
            rejected, message = decoded.rejected, decoded.message
            spans = decoded.spans + (rejected if request.signal == "traces" else 0)
            for each in decoded.projects:
                caller.require("traces:write", each)
            known_project = known_project or _only(decoded.projects)
            try:
                decoded.deliver()
            except PartlyRefused as refusal:
                rejected, message = rejected + refusal.spans, f"{message} {refusal}".strip()
    except Exception as error:
        answer = error if isinstance(error, SpanreelError) else unexpected(error, request.source)
        context.meter.refused(request.source, answer.code, str(answer), known_project)
        _count(context, request.source, accepted=0, refused=spans)
        raise answer from None
    if message:
        context.meter.refused(request.source, "not_kept", message, known_project)
    if request.signal == "traces":
        _count(context, request.source, accepted=spans - rejected, refused=rejected)
    return encode_response(request.signal, request.encoding, rejected, message)


def _decoder(context: ReceiverContext, request: Request, caller: Caller, project_id: str | None) -> Decode:
    if request.signal == "metrics":
        return partial(_decline_metrics, encoding=request.encoding, limits=context.limits)
    return partial(
        otlp.decode_traces if request.signal == "traces" else otlp.decode_logs,
        encoding=request.encoding,
        project_id=project_id,
        default_project=_only(caller.projects) or DEFAULT_PROJECT,
        limits=context.limits,
    )


def _decline_metrics(body: bytes, encoding: Encoding, limits: Limits) -> Decoded:
    points = otlp.count_metric_points(body, encoding, limits=limits)
    notice = "Metrics are not kept: Spanreel stores traces. Set OTEL_METRICS_EXPORTER=none to stop them."
    return Decoded(Batch(), points, notice if points else "")


def _decoded(context: ReceiverContext, request: Request, body: bytes, decode: Decode) -> _Pending:
    workers = context.workers if request.signal != "metrics" else None
    if workers and (done := workers.prepare(decode, body)):
        return _Pending(
            done.spans, done.rejected, done.message, done.projects, partial(workers.deliver, done)
        )
    with _large_decode if len(body) > _LARGE_BYTES else nullcontext():
        batch, rejected, message = decode(body)
    projects = frozenset({record.project_id for record in batch})
    deliver = partial(context.consumer.consume, batch) if batch else lambda: None
    return _Pending(len(batch.spans), rejected, message, projects, deliver)


def _only(projects: frozenset[str] | None) -> str | None:
    return next(iter(projects)) if projects and len(projects) == 1 else None


def _count(context: ReceiverContext, source: str, **spans: int) -> None:
    for outcome, count in spans.items():
        if count:
            context.meter.count(f"{outcome}_spans", count, source=source)


def grpc_code(error: SpanreelError) -> int:
    """Errors over HTTP carry one too."""
    code: int = _GRPC_CODES.get(error.http_status, code_pb2.INTERNAL)
    return code
