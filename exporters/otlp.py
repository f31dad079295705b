"""The `otlp_grpc` and `otlp_http` exporters, which forward to any OTLP backend through a queue on disk."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import ClassVar

from spanreel.exporters import otlp_entries
from spanreel.exporters.findings import Signal
from spanreel.exporters.otlp_backend import Backend, OtlpConfig
from spanreel.exporters.otlp_forwarder import Forwarder
from spanreel.exporters.otlp_grpc import GrpcBackend, GrpcConfig
from spanreel.exporters.otlp_http import HttpBackend, HttpConfig
from spanreel.exporters.otlp_schedule import BackOff
from spanreel.exporters.queueing import Report, open_queue, seconds
from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Context, TwoStepExporter
from spanreel.storage.outbox import Entry

_SIGNALS: tuple[Signal, ...] = ("traces", "logs")
_DRAIN_SECONDS = 0.6
_CLOSE_SECONDS = 0.9


class _OtlpExporter(TwoStepExporter):
    """Each signal has a queue of its own, so that trouble with logs never holds traces up."""

    backend_type: ClassVar[type[Backend]]

    def __init__(self, config: OtlpConfig, context: Context) -> None:
        super().__init__(config, context)
        self._back_off = BackOff(
            seconds(config.retry.initial_interval, "retry.initial_interval"),
            seconds(config.retry.max_interval, "retry.max_interval"),
        )
        self._backend = self.backend_type(config)
        self._forwarders: dict[Signal, Forwarder] = {}
        self._opened = ExitStack()

    def start(self) -> None:
        with ExitStack() as opened:
            for signal in _SIGNALS:
                outbox = open_queue(self.context, signal, self.config.sending_queue)
                opened.callback(outbox.close)
                report = Report(self.context, signal)
                self._forwarders[signal] = Forwarder(signal, outbox, self._backend, self._back_off, report)
            self._opened = opened.pop_all()
        # An address that was given just for logs is meant to work.
        if not getattr(self.config, "logs_endpoint", None):
            self._forwarders["logs"].optional_beside = self._forwarders["traces"]

    def serve(self) -> None:
        self._backend.open()
        self._opened.callback(self._backend.close)
        for forwarder in self._forwarders.values():
            forwarder.start(self.config.sending_queue.num_consumers)

    def close(self) -> None:
        began = time.monotonic()
        with self._opened:
            for forwarder in self._forwarders.values():
                forwarder.drain(began + _DRAIN_SECONDS)
            for forwarder in self._forwarders.values():
                forwarder.join(began + _CLOSE_SECONDS)

    def encoder(self) -> Callable[[Batch], dict[Signal, Entry]]:
        return partial(otlp_entries.entries_of, logs=self.config.logs)

    def deliver(self, encoded: dict[Signal, Entry]) -> None:
        for signal, entry in encoded.items():
            self._forwarders[signal].put(entry)

    def erase(self, keys: Collection[RunKey]) -> str | None:
        keys = frozenset(keys)
        for signal, forwarder in self._forwarders.items():
            forwarder.outbox.erase({id for _, id in keys}, partial(otlp_entries.without, signal, keys))
        return super().erase(keys)


class OtlpGrpcExporter(_OtlpExporter):
    Config = GrpcConfig
    backend_type = GrpcBackend


class OtlpHttpExporter(_OtlpExporter):
    Config = HttpConfig
    backend_type = HttpBackend
