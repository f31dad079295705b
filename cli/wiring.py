"""Puts the parts together, for a server or for one command that serves itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from wsgiref.types import WSGIApplication

from spanreel.cli.data_folder import DataFolder
from spanreel.collector.access import Access, is_loopback
from spanreel.collector.collector import Collector
from spanreel.collector.config import Config
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
from spanreel.collector.metrics import ServerMeter
from spanreel.collector.processors.redaction import RedactionProcessor
from spanreel.model.errors import ConfigError
from spanreel.model.redactor import Redactor
from spanreel.replay.engine import ReplayEngine
from spanreel.service.backend import Backend
from spanreel.service.imports import undo_unfinished
from spanreel.service.retention import upkeep
from spanreel.storage.aliases import Aliases
from spanreel.storage.control import ControlStore
from spanreel.storage.policies import LocalPolicies
from spanreel.webui.app import create_app

VIEWER = "Viewer"


@dataclass(frozen=True)
class Server:
    backend: Backend
    urls: dict[str, str]
    """Where each listener is reached, by label."""

    @property
    def url(self) -> str:
        return self.urls[VIEWER]


class Assembly:
    """Making one checks the whole config and opens nothing."""

    def __init__(
        self, config: Config, folder: DataFolder, host: str | None = None, *, keys: bool = True
    ) -> None:
        """Without `keys` the caller may do everything, as befits one who can open the files anyway."""
        self._config, self._folder = config, folder
        self._meter = ServerMeter()
        self.collector = Collector(
            config, folder.path, self._meter, Access(config.keys() if keys else ()), host
        )
        try:
            web = Endpoint.parse(config.webui.endpoint)
        except ConfigError as error:
            raise ConfigError(f"webui.endpoint: {error}") from None
        self._web = web._replace(host=host) if host else web
        if keys and not self.collector.access.has_keys:
            self._require_loopback()

    def endpoints(self) -> dict[str, Endpoint]:
        return {VIEWER: self._web, **self.collector.endpoints()}

    def _require_loopback(self) -> None:
        remedy = "Make one with `spanreel keys new`, or set SPANREEL_ADMIN_KEY."
        if self._config.webui.public_url:
            raise ConfigError(f"webui.public_url is set, and a server behind a proxy needs a key. {remedy}")
        for label, endpoint in self.endpoints().items():
            if not is_loopback(endpoint.host):
                raise ConfigError(
                    f"{label} would listen on {endpoint}, beyond this machine, which needs a key. {remedy}"
                )

    def _redactor(self) -> Redactor:
        """For what replays store: the rules of the store's own pipeline, else of any, else the defaults."""
        own = self.collector.store_pipeline().processors if self.collector.store_exporter else []
        processors = [*own, *self.collector.processors.values()]
        return next((p.redactor for p in processors if isinstance(p, RedactionProcessor)), None) or Redactor()

    def _open(self, stack: ExitStack) -> Backend:
        stack.enter_context(self._folder.owned())
        control = ControlStore(self._folder.path)
        stack.callback(control.close)
        self.collector.start_pipelines(stack)
        store = self.collector.store_exporter
        policies = store.policies(control) if store else LocalPolicies(control)
        replays = ReplayEngine(self._config.replay, control, policies, self._redactor(), self._folder.path)
        stack.callback(replays.close)
        backend = Backend(
            data_dir=self._folder.path,
            config=self._config,
            collector=self.collector,
            meter=self._meter,
            control=control,
            policies=policies,
            aliases=Aliases(control),
            replays=replays,
        )
        gate = self.collector.gate
        gate.projects_without_content = lambda: {
            id for id, p in backend.policies.all().items() if not p.store
        }
        # The store drops late records of erased runs by itself. Other exporters must not see them either.
        if store and len(self.collector.exporters) > 1:
            gate.erased = store.store.erased
        self._meter.gauge("inflight_bytes", lambda: self.collector.admission.held_bytes)
        undo_unfinished(backend)
        return backend

    @contextmanager
    def in_process(self) -> Iterator[WSGIApplication]:
        """The API, with no listener."""
        with ExitStack() as stack:
            backend = self._open(stack)
            backend.ready = True
            yield create_app(backend, self._folder.cookie_secret())

    @contextmanager
    def serving(self) -> Iterator[Server]:
        config = self._config
        with ExitStack() as stack:
            backend = self._open(stack)
            app = create_app(backend, self._folder.cookie_secret())
            web = HttpServer(
                app, self._web, purpose="the viewer", setting="--port", tls=config.tls, limits=config.limits
            )
            web.start()
            stack.callback(web.close)
            self._web = web.endpoint
            self.collector.start_receivers(stack)
            server = Server(
                backend, {label: e.url(bool(config.tls)) for label, e in self.endpoints().items()}
            )
            self._folder.announce(server.url)
            stack.enter_context(upkeep(backend))
            # Sends end first, so that their callers get an answer while the listeners drain.
            stack.callback(backend.replays.close)
            backend.ready = True
            stack.callback(setattr, backend, "ready", False)
            yield server
