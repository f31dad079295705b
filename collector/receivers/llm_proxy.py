"""The `llm_proxy` receiver: passes model requests on to fixed upstreams, and records them."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, field

from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
from spanreel.collector.receiver import Receiver, ReceiverContext
from spanreel.collector.receivers.llm_proxy_forward import ProxyApplication
from spanreel.collector.receivers.llm_proxy_recorder import LABEL, Recorder
from spanreel.collector.receivers.llm_proxy_upstream import Upstream
from spanreel.model.errors import ConfigError
from spanreel.model.settings import MIB, Positive, Settings


class LlmProxyConfig(Settings, frozen=True):
    endpoint: str = "127.0.0.1:8788"
    upstreams: dict[str, str] = field(default_factory=dict)
    """URLs by the first segment of the path that leads to them."""
    timeout_seconds: Annotated[float, Meta(gt=0)] = 900
    """How long an upstream may stay silent. The official clients give up first, after 600."""
    max_queue_bytes: Positive = 256 * MIB
    """Copies of the calls that are under way or wait to be stored. Past it, calls pass unrecorded."""
    max_state_bytes: Positive = 64 * MIB
    """What is remembered to link a call to the one before. Past it, the oldest is forgotten."""


class LlmProxyReceiver(Receiver):
    Config = LlmProxyConfig

    def __init__(self, config: LlmProxyConfig, context: ReceiverContext) -> None:
        super().__init__(config, context)
        if not config.upstreams:
            raise ConfigError('upstreams: name at least one, as in {openai: "https://api.openai.com"}.')
        self._upstreams = {
            name: Upstream(name, url, config.timeout_seconds) for name, url in config.upstreams.items()
        }
        self._recorder = Recorder(context, config.max_queue_bytes, config.max_state_bytes)
        self._application = ProxyApplication(context, self._upstreams, self._recorder)
        self._server = HttpServer(
            self._application,
            context.endpoint(config.endpoint),
            purpose=LABEL,
            setting=f"receivers.{context.id}.endpoint",
            tls=context.tls,
            limits=context.limits,
        )

    def start(self) -> None:
        for upstream in self._upstreams.values():
            upstream.open()
        self._server.start()
        self._recorder.start()

    def close(self) -> None:
        self._application.stopping = True
        self._server.close()
        self._recorder.close()
        for upstream in self._upstreams.values():
            upstream.close()

    def endpoints(self) -> Mapping[str, Endpoint]:
        return {LABEL: self._server.endpoint}
