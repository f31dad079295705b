"""An OpenTelemetry span exporter that redacts first.

The stock exporter would send secrets as they are, along with the OTEL_EXPORTER_OTLP_HEADERS that hold the
key of the user's other backend.
"""

from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanreel.proto.otlp import decode_traces, encode_traces
from spanreel.sdk._delivery import PIECE_BYTES, log, redactor
from spanreel.sdk._transport import NotDelivered, Transport


class RedactingExporter(SpanExporter):
    def __init__(self, transport: Transport, project_id: str | None) -> None:
        self._transport = transport
        self._project_id = project_id

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            self._send(spans)
        except NotDelivered as error:
            log.warning("Spanreel did not record a batch of %d span(s): %s.", len(spans), error)
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        """There is no open connection to close."""

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def _send(self, spans: Sequence[ReadableSpan]) -> None:
        body = encode_spans(spans).SerializeToString()
        if len(body) > PIECE_BYTES and len(spans) > 1:
            self._send(spans[: len(spans) // 2])
            self._send(spans[len(spans) // 2 :])
            return
        # An empty project names none, which leaves the choice to the server.
        decoded = decode_traces(body, "protobuf", project_id=self._project_id, default_project="")
        if decoded.rejected:
            log.warning("Spanreel left out %d span(s): %s", decoded.rejected, decoded.message)
        if redactor().batch(decoded.batch) or decoded.rejected or self._project_id:
            body = encode_traces(decoded.batch, "protobuf")
        self._transport.post("/v1/traces", body, {"Content-Type": "application/x-protobuf"})
