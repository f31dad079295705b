"""The `otlp` receiver: traces and logs over gRPC and HTTP."""

from collections.abc import Mapping
from contextlib import ExitStack
from wsgiref.types import WSGIApplication

from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
from spanreel.collector.receiver import Receiver, ReceiverContext
from spanreel.collector.receivers import otlp_grpc, otlp_http
from spanreel.collector.receivers.otlp_grpc import GrpcServer
from spanreel.collector.receivers.otlp_http import OtlpApplication
from spanreel.model.settings import Settings


class GrpcConfig(Settings, frozen=True):
    endpoint: str = "127.0.0.1:4317"


class HttpConfig(Settings, frozen=True):
    endpoint: str = "127.0.0.1:4318"


class Protocols(Settings, frozen=True):
    """Naming one protocol turns the other off. Naming neither leaves both on."""

    grpc: GrpcConfig | None = None
    http: HttpConfig | None = None


class OtlpConfig(Settings, frozen=True):
    protocols: Protocols = Protocols()


class OtlpReceiver(Receiver):
    Config = OtlpConfig

    def __init__(self, config: OtlpConfig, context: ReceiverContext) -> None:
        super().__init__(config, context)
        protocols = config.protocols
        if protocols == Protocols():
            protocols = Protocols(GrpcConfig(), HttpConfig())
        self._servers: dict[str, GrpcServer | HttpServer] = {}
        if protocols.grpc:
            self._servers[otlp_grpc.LABEL] = GrpcServer(context.endpoint(protocols.grpc.endpoint), context)
        if protocols.http:
            self._servers[otlp_http.LABEL] = HttpServer(
                OtlpApplication(context),
                context.endpoint(protocols.http.endpoint),
                purpose=otlp_http.LABEL,
                setting="--otlp-http-port",
                tls=context.tls,
                limits=context.limits,
            )

    def start(self) -> None:
        with ExitStack() as started:
            for server in self._servers.values():
                server.start()
                started.callback(server.close)
            started.pop_all()

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    def endpoints(self) -> Mapping[str, Endpoint]:
        return {label: server.endpoint for label, server in self._servers.items()}

    def web_routes(self) -> Mapping[str, WSGIApplication]:
        return {path: OtlpApplication(self.context, signal) for path, signal in otlp_http.PATHS.items()}
