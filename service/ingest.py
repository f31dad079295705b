"""Takes in trace.v1 documents on a caller's behalf."""

import time
from collections.abc import Callable

from spanreel.collector.receivers.trace_v1 import TraceV1Receiver
from spanreel.model.access import Caller
from spanreel.model.batch import DEFAULT_PROJECT, Batch, RunKey
from spanreel.model.errors import BadInput, Conflict, NotFound
from spanreel.model.run import Run
from spanreel.model.values import Value
from spanreel.proto.trace_v1 import decode_events, decode_span, decode_trace
from spanreel.service.backend import Backend
from spanreel.service.runs import Runs
from spanreel.storage.prepared_records import as_loaded


def default_project(caller: Caller) -> str:
    """Where records go that name no project. A key for exactly one project writes to that one."""
    return min(caller.projects) if caller.projects and len(caller.projects) == 1 else DEFAULT_PROJECT


class Ingest:
    """Each method returns the batch as the pipeline left it: redacted, but not yet disclosed."""

    def __init__(self, backend: Backend, caller: Caller, project_id: str | None) -> None:
        self._backend, self._caller, self._project_id = backend, caller, project_id
        receivers = [r for r in backend.collector.receivers.values() if isinstance(r, TraceV1Receiver)]
        if not receivers:
            raise NotFound("This server takes no trace.v1. Add `trace_v1` to a pipeline's receivers.")
        self._receiver = receivers[0]

    def trace(self, document: Value) -> Batch:
        return self._receive(self._decoded_trace(document))

    def trace_with_run(self, document: Value) -> tuple[Batch, tuple[Run, Batch] | None]:
        """Also gives the whole run as it is stored now. A new run is at hand, and is not read back."""
        batch, collector = self._decoded_trace(document), self._backend.collector
        key = batch.declarations[0].project_id, batch.declarations[0].run_id
        pipeline, workers = collector.store_pipeline(), self._receiver.context.workers
        if workers is not collector.workers[pipeline] or key in self._backend.store.locate([key[1]]):
            return self._receive(batch), self._backend.store.load(key)
        stored = None

        def consume(batch: Batch) -> None:
            nonlocal stored
            kept = pipeline.gate(pipeline.process(batch))
            encoded = workers.bench().encode(kept)
            workers.export(encoded)
            if kept.run_keys() == {key}:
                stored = as_loaded(key, kept, encoded[pipeline.exporters.index(collector.store_exporter)])

        return self._receive(batch, consume), stored

    def _decoded_trace(self, document: Value) -> Batch:
        default = default_project(self._caller)
        return decode_trace(
            document, project_id=self._project_id, default_project=default, now_ns=time.time_ns()
        )

    def span(self, document: Value) -> Batch:
        project_id, _ = self._existing_run(document)
        return self._receive(decode_span(document, project_id=project_id, now_ns=time.time_ns()))

    def events(self, document: Value) -> Batch:
        project_id, _ = self._existing_run(document)
        return self._receive(decode_events(document, project_id=project_id, now_ns=time.time_ns()))

    def _existing_run(self, document: Value) -> RunKey:
        run_id = document.get("trace_id") if isinstance(document, dict) else None
        if not run_id or not isinstance(run_id, str | int):
            raise BadInput("The body must be an object whose `trace_id` is the id of a stored run.")
        named = document.get("project_id")
        project_id = self._project_id or (named if isinstance(named, str) else None)
        return Runs(self._backend, self._caller).resolve(str(run_id), project_id)

    def _receive(self, batch: Batch, consume: Callable[[Batch], None] | None = None) -> Batch:
        keys = batch.run_keys()
        for project_id, _ in keys:
            self._caller.require("traces:write", project_id)
        if self._backend.has_store and self._backend.store.erased(keys):
            raise Conflict("A run with that id was deleted for good. Send this one under another trace_id.")
        self._receiver.receive(batch, consume)
        return batch
