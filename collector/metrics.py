"""The server's meter: figures for `/metrics`, and the latest refusals for the log and the viewer."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from spanreel.model.component import Meter

log = logging.getLogger(__name__)

_MOST_REFUSALS = 200
_LOG_AGAIN_NS = 30 * 10**9


class Refusal(Struct):
    """One kind of refused input, since the server started."""

    source: str
    code: str
    project_id: str | None
    message: str
    """The latest."""
    count: int = 0
    last_ns: int = 0
    logged_ns: int = 0


class ServerMeter(Meter):
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._lock = threading.Lock()
        self._metrics: dict[str, Any] = {}
        self._refusals: dict[tuple[str, str, str | None], Refusal] = {}

    def _metric(self, kind: type, name: str, labels: dict[str, str]) -> Any:
        with self._lock:
            if name not in self._metrics:
                about = name.replace("_", " ").capitalize()
                self._metrics[name] = kind(f"spanreel_{name}", about, list(labels), registry=self._registry)
        return self._metrics[name].labels(**labels) if labels else self._metrics[name]

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        self._metric(Counter, name, labels).inc(amount)

    def observe(self, name: str, seconds: float) -> None:
        self._metric(Histogram, f"{name}_seconds", {}).observe(seconds)

    def gauge(self, name: str, read: Callable[[], float], **labels: str) -> None:
        self._metric(Gauge, name, labels).set_function(read)

    def refused(self, source: str, code: str, message: str, project_id: str | None = None) -> None:
        self.count("refusals", source=source, code=code)
        key, now_ns = (source, code, project_id), time.time_ns()
        with self._lock:
            refusal = self._refusals.pop(key, None) or Refusal(*key, message)
            self._refusals[key] = refusal
            if len(self._refusals) > _MOST_REFUSALS:
                del self._refusals[next(iter(self._refusals))]
            refusal.message, refusal.count, refusal.last_ns = message, refusal.count + 1, now_ns
            if now_ns - refusal.logged_ns < _LOG_AGAIN_NS:
                return
            refusal.logged_ns = now_ns
        log.warning("Refused on %s (%s, %d so far): %s", source, code, refusal.count, message)

    def refusals(self) -> list[Refusal]:
        """Latest first."""
        with self._lock:
            return [replace(refusal) for refusal in reversed(self._refusals.values())]

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
