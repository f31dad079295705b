"""Sends OTLP over gRPC."""

import re
from pathlib import Path
from typing import Any, Literal

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from spanreel.exporters.findings import Signal
from spanreel.exporters.otlp_backend import USER_AGENT, Answer, Backend, OtlpConfig, Verdict
from spanreel.exporters.queueing import seconds
from spanreel.model.errors import ConfigError

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
_VERDICTS: dict[StatusCode, Verdict] = {
    **dict.fromkeys((StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED), "denied"),
    **dict.fromkeys((StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND), "no_endpoint"),
    **dict.fromkeys((StatusCode.INVALID_ARGUMENT, StatusCode.ALREADY_EXISTS), "rejected"),
    **dict.fromkeys((StatusCode.INTERNAL, StatusCode.UNKNOWN, StatusCode.FAILED_PRECONDITION), "failed"),
}
"""Any other means `unavailable`."""
_SIZE_CODES = (StatusCode.RESOURCE_EXHAUSTED, StatusCode.INVALID_ARGUMENT)
_about_size = re.compile(
    r"larger than|too large|too big|max\w* (?:message )?size|smaller batches", re.I
).search
"""gRPC has no code for a message that is too large: these two also stand for a quota and for bad data."""
_EXAMPLE = "backend.example:4317"


class GrpcConfig(OtlpConfig, frozen=True):
    compression: Literal["gzip", "none"] = "none"
    """gRPC compresses at a level that is fixed, and that costs more than all the rest of forwarding."""


class GrpcBackend(Backend):
    takes_gzip = False

    def __init__(self, config: GrpcConfig) -> None:
        super().__init__(config)
        endpoint = config.endpoint.strip()
        scheme = "" if "://" in endpoint else "http://" if config.tls.insecure else "https://"
        url = self.checked_url(scheme + endpoint, "endpoint", _EXAMPLE)
        if url.path.strip("/") or url.query or "@" in url.netloc:
            raise ConfigError(
                f"endpoint: gRPC takes only a host and a port, as in {_EXAMPLE}. Try otlp_http."
            )
        self._secure = url.scheme == "https"
        if self._secure and config.tls.insecure:
            raise ConfigError("tls.insecure means no TLS, but endpoint starts with https://. Remove one.")
        if not (url.port or not scheme):
            raise ConfigError(f"endpoint has no port. Write it like {_EXAMPLE}.")
        if binary := next((name for name in self.headers if name.endswith("-bin")), None):
            raise ConfigError(f"headers.{binary}: gRPC keeps names that end in -bin for bytes. Rename it.")
        self._target = url.netloc if url.port else f"{url.netloc.rstrip(':')}:{443 if self._secure else 80}"
        self.tls_context(self._secure)

    def open(self) -> None:
        config, tls = self.config, self.config.tls
        # The exporter does the backing off. gRPC's own would leave a backend that is back unused for minutes.
        reconnect_ms = max(int(seconds(config.retry.initial_interval, "retry.initial_interval") * 1000), 100)
        options = [
            ("grpc.primary_user_agent", USER_AGENT),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", reconnect_ms),
            ("grpc.max_reconnect_backoff_ms", reconnect_ms),
            ("grpc.http_proxy", config.proxy_url) if config.proxy_url else ("grpc.enable_http_proxy", 0),
        ]
        target = f"dns:///{self._target}"
        compression = grpc.Compression.Gzip if config.compression == "gzip" else None
        if self._secure:
            files = (tls.ca_file, tls.key_file, tls.cert_file)
            pems = [Path(name).expanduser().read_bytes() if name else None for name in files]
            self._channel = grpc.secure_channel(
                target, grpc.ssl_channel_credentials(*pems), options, compression
            )
        else:
            self._channel = grpc.insecure_channel(target, options, compression)

    def close(self) -> None:
        self._channel.close()

    def send(self, signal: Signal, body: bytes) -> Answer:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_METHODS[signal])
        try:
            return self.success(export(body, timeout=self.timeout, metadata=tuple(self.headers.items())))
        except grpc.RpcError as error:
            code, details, wait = error.code(), error.details() or "", _wait_seconds(error)
        is_too_large = code in _SIZE_CODES and not wait and _about_size(details)
        verdict: Verdict = "too_large" if is_too_large else _VERDICTS.get(code, "unavailable")
        return Answer(verdict, f"The call ended with {code.name}{self.quoted(details)}.", wait_seconds=wait)


def _wait_seconds(error: grpc.RpcError) -> float:
    """`RetryInfo` comes among the status details, or from some servers in a trailer of its own."""
    pairs: Any = error.trailing_metadata() or ()
    trailers = dict(pairs)
    try:
        info = RetryInfo.FromString(trailers.get("google.rpc.retryinfo-bin", b""))
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            detail.Unpack(info)
    except DecodeError:
        return 0
    return float(max(info.retry_delay.seconds + info.retry_delay.nanos / 1e9, 0))
