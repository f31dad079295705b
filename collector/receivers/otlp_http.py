"""OTLP over HTTP: a WSGI shell around `export`."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

from spanreel.collector.failure import let_go
from spanreel.collector.http_body import admitted_body, headers_of
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.receivers.otlp_export import Request, export, grpc_code
from spanreel.model.errors import BadInput, NotFound, SpanreelError, UnsupportedMedia
from spanreel.proto.otlp import Encoding, Signal
from spanreel.proto.otlp_answer import encode_status

LABEL = "OTLP/HTTP"

PATHS: dict[str, Signal] = {
    "/v1/traces": "traces",
    "/v1/logs": "logs",
    "/v1/metrics": "metrics",
    "/api/public/otel/v1/traces": "traces",  # Where Langfuse's SDK posts.
}

_CONTENT_TYPES: dict[Encoding, str] = {"protobuf": "application/x-protobuf", "json": "application/json"}
_ENCODINGS: dict[str, Encoding] = {
    "application/x-protobuf": "protobuf",
    "application/protobuf": "protobuf",
    "application/json": "json",
}
_EXTRA_HEADERS = {
    401: [("WWW-Authenticate", "Bearer")],
    405: [("Allow", "POST")],
    # The Python SDK drops a batch at once if the delay would pass its ten seconds.
    503: [("Retry-After", "1")],
}


class _WrongMethod(BadInput):
    http_status = 405


class OtlpApplication:
    def __init__(self, context: ReceiverContext, signal: Signal | None = None) -> None:
        """With a `signal`, it serves that one wherever it is mounted."""
        self._context = context
        self._signal = signal

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        encoding = _ENCODINGS.get(environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower())
        try:
            status, body = 200, export(self._context, self._request(environ, encoding))
        except SpanreelError as error:
            let_go(error)
            status, body = error.http_status, encode_status(encoding or "json", grpc_code(error), str(error))
        headers = [("Content-Type", _CONTENT_TYPES[encoding or "json"]), ("Content-Length", str(len(body)))]
        start_response(f"{status} {HTTPStatus(status).phrase}", headers + _EXTRA_HEADERS.get(status, []))
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _request(self, environ: WSGIEnvironment, encoding: Encoding | None) -> Request:
        context = self._context
        is_post = environ["REQUEST_METHOD"] == "POST"
        signal = self._signal or PATHS.get("/" + environ.get("PATH_INFO", "").strip("/"))
        if signal is None:
            error = NotFound(
                "This port takes OTLP at /v1/traces and /v1/logs. An exporter's `endpoint` argument needs "
                "the path; OTEL_EXPORTER_OTLP_ENDPOINT does not. The viewer is on the web port."
            )
            if is_post:
                context.meter.refused(LABEL, error.code, str(error))
            raise error
        if not is_post:
            raise _WrongMethod("OTLP requests are sent with POST.")

        def body() -> AbstractContextManager[bytes]:
            if encoding is None:
                raise UnsupportedMedia("Set Content-Type to application/x-protobuf or application/json.")
            return admitted_body(environ, context.limits, context.admission)

        return Request(LABEL, signal, encoding or "json", headers_of(environ), body)
