"""Builds the components and pipelines that a config names, and starts and stops them in order."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

from spanreel.collector import registry
from spanreel.collector.access import Access
from spanreel.collector.admission import Admission
from spanreel.collector.config import Config
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.gate import Gate
from spanreel.collector.pipeline import FanOut, Pipeline
from spanreel.collector.receiver import Receiver, ReceiverContext
from spanreel.collector.workers import Workers
from spanreel.collector.yaml_file import unknown_name
from spanreel.exporters.store import StoreExporter
from spanreel.model.component import Component, Context, Exporter, Meter, Processor
from spanreel.model.conventions.reader import FactReader
from spanreel.model.errors import ConfigError

_ALWAYS_DEFINED = {
    "receivers": ("otlp", "trace_v1"),
    "processors": ("redaction", "tagging", "cost"),
    "exporters": ("duckdb",),
}
"""A pipeline may name these without a section of their own, so a file can change just one of them."""


class Collector:
    def __init__(
        self, config: Config, data_dir: Path, meter: Meter, access: Access, host: str | None = None
    ) -> None:
        """Checks the whole config and opens nothing."""
        self.config, self.access = config, access
        self.admission = Admission(config.limits.max_inflight_bytes)
        self.gate = Gate()
        self._unused: list[str] = []
        shared: dict[str, Any] = {"limits": config.limits, "conventions": config.conventions, "meter": meter}
        context = Context(data_dir=data_dir, **shared)
        self.processors: dict[str, Processor] = self._build("processors", lambda id: replace(context, id=id))
        self.exporters: dict[str, Exporter] = self._build(
            "exporters", lambda id: replace(context, id=id, requests_in_progress=self.admission.requests)
        )
        self.pipelines = {name: self._pipeline(name) for name in config.service.pipelines}
        self.workers = {p: Workers(p, context, config.service.workers) for p in self.pipelines.values()}
        shared |= {"admission": self.admission, "access": access, "tls": config.tls, "host": host}

        def receiver_context(id: str) -> ReceiverContext:
            consumer = self._fan_out(id)
            workers = self.workers[consumer.only] if consumer.only else None
            return ReceiverContext(data_dir=data_dir, id=id, consumer=consumer, workers=workers, **shared)

        self.receivers: dict[str, Receiver] = self._build("receivers", receiver_context)
        stores = {id: e for id, e in self.exporters.items() if isinstance(e, StoreExporter)}
        if len(stores) > 1:
            raise ConfigError(f"service.pipelines: {' and '.join(stores)} are both stores. Keep one.")
        self.store_exporter = next(iter(stores.values()), None)

    def _build(self, kind: registry.Kind, context_of: Callable[[str], Context]) -> dict[str, Any]:
        written: dict[str, Any] = getattr(self.config, kind)
        defined = dict.fromkeys(_ALWAYS_DEFINED[kind]) | written
        named: dict[str, None] = {}
        for name, pipeline in self.config.service.pipelines.items():
            ids = getattr(pipeline, kind)
            for id in ids:
                at = f"service.pipelines.{name}.{kind}"
                if id not in defined:
                    hint = unknown_name(kind[:-1], id, defined)
                    raise ConfigError(f"{at}: {hint} A new one needs an entry under `{kind}`.")
                if ids.count(id) > 1:
                    raise ConfigError(f"{at}: {id!r} is listed twice. Remove one.")
                named[id] = None
        self._unused += [f"{kind}.{id}" for id in written if id not in named]
        components = {}
        for id in named | written:
            component, config = registry.configured(kind, id, defined[id])
            if id in named:
                try:
                    components[id] = component(config, context_of(id))
                except ConfigError as error:
                    at = "" if str(error).startswith(f"{kind}.") else f"{kind}.{id}: "
                    raise ConfigError(f"{at}{error}") from None
        return components

    def _pipeline(self, name: str) -> Pipeline:
        if name.partition("/")[0] not in ("traces", "logs"):
            raise ConfigError(f"service.pipelines.{name}: name it `traces`, `traces/NAME` or `logs`.")
        settings = self.config.service.pipelines[name]
        return Pipeline(
            [self.processors[id] for id in settings.processors],
            FactReader(self.config.conventions),
            self.gate,
            [self.exporters[id] for id in settings.exporters],
        )

    def _fan_out(self, receiver_id: str) -> FanOut:
        names = [name for name, p in self.config.service.pipelines.items() if receiver_id in p.receivers]
        # The first pipeline works on the receiver's own batch, which some routes answer with.
        names.sort(
            key=lambda name: not any(isinstance(e, StoreExporter) for e in self.pipelines[name].exporters)
        )
        return FanOut(*([self.pipelines[n] for n in names if n.startswith(s)] for s in ("traces", "logs")))

    def notes(self) -> list[str]:
        """What is valid, yet probably not meant."""
        notes = [f"{name} is configured, but no pipeline names it, so it is off." for name in self._unused]
        for name, pipeline in self.config.service.pipelines.items():
            if "redaction" not in map(registry.type_of, pipeline.processors):
                notes.append(f"The pipeline {name} has no redaction, so secrets pass through it.")
        return notes

    def store_pipeline(self) -> Pipeline:
        """The pipeline that imports and annotations take: the first that ends in the store."""
        storing = [name for name, p in self.pipelines.items() if self.store_exporter in p.exporters]
        return self.pipelines[min(storing, key=lambda name: name.startswith("logs"))]

    def endpoints(self) -> dict[str, Endpoint]:
        """Every receiver's listeners. A label that two receivers share gets the later one's id."""
        found: dict[str, Endpoint] = {}
        for id, receiver in self.receivers.items():
            for label, endpoint in receiver.endpoints().items():
                found[f"{label} ({id})" if label in found else label] = endpoint
        return found

    def web_routes(self) -> Mapping[str, WSGIApplication]:
        return {path: app for r in reversed(self.receivers.values()) for path, app in r.web_routes().items()}

    def start_pipelines(self, stack: ExitStack) -> None:
        _start(stack, [*self.exporters.values(), *self.processors.values()])
        for workers in self.workers.values():
            stack.callback(workers.close)

    def start_receivers(self, stack: ExitStack) -> None:
        for exporter in self.exporters.values():
            exporter.serve()
        _start(stack, self.receivers.values())


def _start(stack: ExitStack, components: Iterable[Component]) -> None:
    for component in components:
        component.start()
        stack.callback(component.close)
