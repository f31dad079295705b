"""The routes that take trace.v1."""

import time

from flask import Blueprint, Response, request

from spanreel.collector.http_body import headers_of
from spanreel.model.batch import Batch
from spanreel.model.errors import BadInput
from spanreel.proto import trace_v1_encode as encode
from spanreel.proto.trace_v1_wire import MAX_ID_LENGTH
from spanreel.service.disclosure import Disclosure
from spanreel.service.ingest import Ingest
from spanreel.webui.exchange import json_document, json_response, project_argument
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("ingest", __name__, url_prefix="/api/v1")


def named_project() -> str | None:
    project_id = headers_of(request.environ).get("x-spanreel-project") or project_argument()
    if len(project_id or "") > MAX_ID_LENGTH:
        raise BadInput(f"The project id is over {MAX_ID_LENGTH} characters. Shorten it.")
    return project_id


def wants_receipt() -> bool:
    """Whether to answer a write with only ids and counts."""
    return not caller().has("agents:read") or "return=minimal" in request.headers.get("Prefer", "")


def receipt(project_id: str, run_id: str, spans: int, events: int) -> dict[str, object]:
    """The counts are those of this request."""
    run = {"id": run_id, "project_id": project_id, "span_count": spans, "event_count": events}
    return {"schema_version": "trace.v1", "run": run}


def _ingest() -> Ingest:
    return Ingest(backend(), caller(), named_project())


def _disclosed(batch: Batch) -> Batch:
    return Disclosure(backend(), caller()).records(next(iter(batch)).project_id, batch) if batch else batch


@blueprint.post("/traces")
@requires("traces:write")
def trace() -> Response:
    with json_document() as document:
        if backend().has_store and not wants_receipt():
            batch, stored = _ingest().trace_with_run(document)
        else:
            batch, stored = _ingest().trace(document), None
    declared = batch.declarations[0]
    key = declared.project_id, declared.run_id
    if stored is None:
        events = len(batch.events) + sum(len(span.events) for span in batch.spans)
        return json_response(receipt(*key, len(batch.spans), events))
    disclosure = Disclosure(backend(), caller())
    run, records = disclosure.run(stored[0]), disclosure.records(key[0], stored[1])
    return json_response(encode.bundle(run, records, time.time_ns()))


@blueprint.post("/spans")
@requires("traces:write")
def span() -> Response:
    with json_document() as document:
        batch = _ingest().span(document)
    if not batch.spans:
        return json_response({"trace_id": document["trace_id"], "id": None})
    if wants_receipt():
        return json_response({"trace_id": batch.spans[0].run_id, "id": batch.spans[0].id})
    return json_response(encode.span_document(_disclosed(batch).spans[0]))


@blueprint.post("/events/batch")
@requires("traces:write")
def events() -> Response:
    with json_document() as document:
        batch = _ingest().events(document)
    if wants_receipt():
        return json_response({"events": [{"trace_id": e.run_id, "id": e.id} for e in batch.events]})
    return json_response({"events": [encode.event_document(event) for event in _disclosed(batch).events]})
