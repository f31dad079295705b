"""What a receiver must offer, and what it is given. See `model.component` for the rules of a plugin."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from wsgiref.types import WSGIApplication

from spanreel.collector.access import Access
from spanreel.collector.admission import Admission
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.workers import Workers
from spanreel.model.component import Component, Consumer, Context
from spanreel.model.settings import Tls


@dataclass(frozen=True, kw_only=True)
class ReceiverContext(Context):
    consumer: Consumer
    """Every pipeline that lists this receiver."""
    admission: Admission
    workers: Workers | None = None
    """A faster way into the consumer, for large requests."""
    access: Access = field(default_factory=Access)
    tls: Tls | None = None
    host: str | None = None
    """`--host`, which moves every listener."""

    def endpoint(self, configured: str) -> Endpoint:
        endpoint = Endpoint.parse(configured)
        return endpoint._replace(host=self.host) if self.host else endpoint


class Receiver(Component):
    context: ReceiverContext

    def __init__(self, config: Any, context: ReceiverContext) -> None:
        super().__init__(config, context)

    def endpoints(self) -> Mapping[str, Endpoint]:
        """Its listeners by label, such as `OTLP/HTTP`. After `start` they hold the ports really bound."""
        return {}

    def web_routes(self) -> Mapping[str, WSGIApplication]:
        """Paths that it also serves on the web port. Each application checks access for itself."""
        return {}
