"""OTLP over gRPC: a shell around `export`."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

# gRPC's core reads this once, on import. Its own lines would repeat our messages, less clearly.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

from spanreel.collector.admission import Admission
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.failure import let_go
from spanreel.collector.http_server import DRAIN_SECONDS, MAX_HEADER_BYTES, listen
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.receivers.otlp_export import Request, export, grpc_code
from spanreel.collector.tls import key_and_chain
from spanreel.model.errors import BadInput, ConfigError, SpanreelError
from spanreel.model.settings import MIB
from spanreel.proto.otlp import Signal

LABEL = "OTLP/gRPC"

_SETTING = "--otlp-grpc-port"
_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
_STATUS_CODES = {status.value[0]: status for status in grpc.StatusCode}

_THREADS = 128
_MAX_CALLS = 512
_ARRIVING_AT_ONCE = 4
"""gRPC tells a message's size only once it is all in memory, so few may be on their way in at a time."""


class GrpcServer:
    def __init__(self, endpoint: Endpoint, context: ReceiverContext) -> None:
        self.endpoint = endpoint
        self._context = context
        self._arriving = Admission(_ARRIVING_AT_ONCE)
        self._running = ExitStack()

    def start(self) -> None:
        tls, limits = self._context.tls, self._context.limits
        credentials = grpc.ssl_server_credentials([key_and_chain(tls)]) if tls else None
        # gRPC does not say why it can't bind, and is content with one of a name's addresses.
        listen(self.endpoint, LABEL, _SETTING).close()
        threads = ThreadPoolExecutor(_THREADS, LABEL)
        options = {
            "grpc.so_reuseport": 0,  # Else a second server would silently take half of the traffic.
            "grpc.max_receive_message_length": min(limits.max_request_bytes, 2**31 - 1),
            "grpc.max_metadata_size": MAX_HEADER_BYTES,
            # A fixed window bounds what a call can send before it is its turn.
            "grpc.http2.bdp_probe": 0,
            "grpc.http2.lookahead_bytes": MIB // 4,
            "grpc.server_handshake_timeout_ms": int(min(limits.request_timeout_seconds, 3600) * 1000),
        }
        server = grpc.server(threads, self._handlers(), None, list(options.items()), _MAX_CALLS)
        address = str(self.endpoint)
        try:
            port = (
                server.add_secure_port(address, credentials)
                if credentials
                else server.add_insecure_port(address)
            )
        except RuntimeError:
            raise ConfigError(f"Can't listen on {address} ({LABEL}). Check {_SETTING}.") from None
        self.endpoint = self.endpoint._replace(port=port)
        server.start()
        self._running.callback(threads.shutdown, wait=False)
        self._running.callback(lambda: server.stop(DRAIN_SECONDS).wait(DRAIN_SECONDS))

    def close(self) -> None:
        self._running.close()

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        """`Export` is unary. Served as a stream, which is the same on the wire, it is read when we choose."""
        return [
            grpc.method_handlers_generic_handler(
                service,
                {"Export": grpc.stream_unary_rpc_method_handler(functools.partial(self._export, signal))},
            )
            for signal, service in _SERVICES.items()
        ]

    def _export(self, signal: Signal, messages: Iterator[bytes], call: grpc.ServicerContext) -> bytes:
        headers = {key: value for key, value in call.invocation_metadata() if isinstance(value, str)}
        try:
            request = Request(LABEL, signal, "protobuf", headers, lambda: self._admitted(messages, call))
            return export(self._context, request)
        except SpanreelError as error:
            let_go(error)
            call.set_code(_STATUS_CODES[grpc_code(error)])
            call.set_details(str(error))
            return b""

    @contextmanager
    def _admitted(self, messages: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        with self._arriving.hold(1) as turn:
            with turn.receiving(call.cancel):
                try:
                    body = next(messages)
                except StopIteration, grpc.RpcError:
                    raise BadInput(
                        "A request did not arrive: its sender gave up, or it is larger than "
                        f"{self._context.limits.max_request_bytes:,} bytes (limits.max_request_bytes)."
                    ) from None
            with self._context.admission.hold(len(body)):
                turn.release()
                yield body
