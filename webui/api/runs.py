"""The routes that read, pin, annotate and compare runs."""

import time
from typing import Annotated

from flask import Blueprint, Response, request
from msgspec import Meta, Struct
from msgspec.structs import replace

from spanreel.model.batch import RunKey
from spanreel.model.errors import NotFound
from spanreel.model.query import Page, RunFilter
from spanreel.proto import trace_v1_encode as encode
from spanreel.proto.trace_v1_compare import comparison_document
from spanreel.service.runs import Runs
from spanreel.webui import run_query
from spanreel.webui.exchange import json_response, page_response, project_argument, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("runs", __name__, url_prefix="/api/v1")


class PinRequest(Struct, forbid_unknown_fields=True):
    pinned: bool = True


class AnnotationRequest(Struct, forbid_unknown_fields=True):
    label: Annotated[str, Meta(max_length=200)] | None = None
    score: float | None = None
    note: Annotated[str, Meta(max_length=100_000)] | None = None
    span_id: Annotated[str, Meta(max_length=256)] | None = None


class CompareRequest(Struct, forbid_unknown_fields=True):
    left_trace_id: str
    right_trace_id: str
    project_id: str | None = None
    left_project_id: str | None = None
    right_project_id: str | None = None


def resolved(run_id: str) -> tuple[Runs, RunKey]:
    runs = Runs(backend(), caller())
    return runs, runs.resolve(run_id, project_argument())


@blueprint.get("/runs")
@requires("agents:read")
def list_runs() -> Response:
    where = run_query.run_filter(request.args, also=run_query.PAGE_NAMES)
    page = replace(run_query.page(request.args), openings=True)
    found, position = Runs(backend(), caller()).find(where, page)
    now_ns = time.time_ns()
    return page_response([encode.run_document(run, now_ns, shorten=True) for run in found], position)


@blueprint.get("/runs/<run_id>")
@requires("agents:read")
def get_run(run_id: str) -> Response:
    runs, key = resolved(run_id)
    payloads = run_query.argument(request.args, "payloads", run_query.boolean) is not False
    return json_response(encode.bundle(*runs.load(key, payloads=payloads), time.time_ns()))


@blueprint.get("/runs/<run_id>/spans/<span_id>")
@requires("agents:read")
def get_span(run_id: str, span_id: str) -> Response:
    runs, key = resolved(run_id)
    records = runs.span(key, span_id)
    if not records.spans:
        raise NotFound("That run has no stored span with that id. Check the id.")
    [span] = records.spans
    events = [*encode.span_event_documents(span), *map(encode.event_document, records.events)]
    return json_response({"span": encode.span_document(span), "events": events})


@blueprint.get("/runs/<run_id>/known-good")
@requires("agents:read")
def known_good(run_id: str) -> Response:
    runs, key = resolved(run_id)
    partner = runs.known_good(runs.load(key, payloads=False)[0])
    if partner is None:
        raise NotFound("No other run of this task is pinned or successful. Pin one that went well.")
    return json_response(encode.run_document(partner, time.time_ns()))


@blueprint.post("/runs/<run_id>/pin")
@requires("traces:write")
def pin(run_id: str) -> Response:
    pinned = typed_body(PinRequest).pinned
    runs, key = resolved(run_id)
    runs.pin([key], pinned)
    if caller().has("agents:read"):
        for run in runs.find(RunFilter(projects=key[:1], ids=key[1:]), Page())[0]:
            return json_response(encode.run_document(run, time.time_ns()))
    return json_response({"id": key[1], "project_id": key[0], "pinned": pinned})


@blueprint.post("/runs/<run_id>/annotations")
@requires("traces:write")
def annotate(run_id: str) -> Response:
    body = typed_body(AnnotationRequest)
    runs, key = resolved(run_id)
    annotation = runs.annotate(key, label=body.label, score=body.score, note=body.note, span_id=body.span_id)
    return json_response(encode.annotation_document(annotation))


@blueprint.get("/runs/<run_id>/annotations")
@requires("agents:read")
def annotations(run_id: str) -> Response:
    runs, key = resolved(run_id)
    return json_response(
        [encode.annotation_document(a) for a in runs.load(key, payloads=False)[1].annotations]
    )


@blueprint.post("/compare")
@requires("agents:read")
def compare() -> Response:
    body = typed_body(CompareRequest)
    runs, project_id = Runs(backend(), caller()), body.project_id or project_argument()
    left = runs.resolve(body.left_trace_id, body.left_project_id or project_id)
    right = runs.resolve(body.right_trace_id, body.right_project_id or project_id)
    return json_response(comparison_document(runs.compare(left, right), time.time_ns()))


@blueprint.get("/projects")
@requires("agents:read")
def projects() -> Response:
    return json_response(Runs(backend(), caller()).projects())
