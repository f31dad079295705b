"""Every operation of the HTTP API, as the OpenAPI document describes it."""

from typing import Literal

from spanreel.collector.http_body import PROJECT_HEADER
from spanreel.model.access import ContentPolicy
from spanreel.model.query import DIMENSIONS, Table
from spanreel.model.replay import Agent, Attempt, Capacity, ReplayCheck
from spanreel.proto.openapi import (
    BYTES,
    JSON,
    NDJSON,
    Error,
    Media,
    Operation,
    Parameter,
    any_of,
    array,
    record,
    trace_v1,
)
from spanreel.service.agents import AgentChange, NewAgent
from spanreel.service.erasure import Erased
from spanreel.service.export import Format
from spanreel.service.imports import ImportResult
from spanreel.service.maintenance import Compaction
from spanreel.webui import api_shapes as shapes
from spanreel.webui.api.agents import DriveRequest
from spanreel.webui.api.policy import AliasRequest, PolicyChange
from spanreel.webui.api.replays import StartRequest
from spanreel.webui.api.runs import AnnotationRequest, CompareRequest, PinRequest
from spanreel.webui.api.stats import SqlRequest
from spanreel.webui.api_shapes import FILTERS, PAGING, PROJECT, SORTING

_RUN, _BUNDLE, _SPAN, _EVENT, _ANNOTATION = map(trace_v1, ("run", "bundle", "span", "event", "annotation"))
_OBJECT = {"type": "object"}
_OTLP = Media({"application/x-protobuf": BYTES, JSON: _OBJECT})
_OTLP_JSON = record(resourceSpans=array(_OBJECT))
_RECORD_LINE = {"type": "object", "required": ["record_type"]}
_RECEIPT = record(schema_version=str, run=record(id=str, project_id=str, span_count=int, event_count=int))
_RECORD_ID = record(trace_id=str, id=str | None)

_INTO = [
    Parameter("project_id", str, "The project to write to, whichever the body names."),
    Parameter(PROJECT_HEADER, str, "Like `project_id`, and wins over it.", "header"),
]
_WRITING = [*_INTO, Parameter("Prefer", str, "`return=minimal` asks for only ids and counts.", "header")]
_EXPORTING = [PROJECT, Parameter("format", Format, "By default `json`.")]
_WAIT = Parameter("Prefer", str, "`wait=N` waits at most N seconds for the replay to end.", "header")
_ASSET = Parameter("asset_id", str, "A registered agent.")
_IN_PROJECT = Parameter("project_id", str, "By default, every project of the key.")

_WRITE = [
    Operation(
        "POST /api/v1/traces",
        "Record a run, or more of one. A key that may only write gets ids and counts.",
        any_of(_BUNDLE, _RECEIPT),
        trace_v1("trace_request"),
        _WRITING,
    ),
    Operation(
        "POST /api/v1/spans",
        "Add a span to a run.",
        any_of(_SPAN, _RECORD_ID),
        trace_v1("span_request"),
        _WRITING,
    ),
    Operation(
        "POST /api/v1/events/batch",
        "Add events to a run.",
        record(events=array(any_of(_EVENT, _RECORD_ID))),
        trace_v1("event_batch_request"),
        _WRITING,
    ),
    Operation("POST /v1/traces", "Take OTLP spans.", _OTLP, _OTLP, _INTO[1:], error=_OTLP),
    Operation(
        "POST /v1/logs", "Take OTLP log records that have a trace id.", _OTLP, _OTLP, _INTO[1:], error=_OTLP
    ),
    Operation(
        "POST /api/public/otel/v1/traces", "Take OTLP spans from Langfuse's SDK.", _OTLP, _OTLP, error=_OTLP
    ),
    Operation("POST /v1/metrics", "Answer that OTLP metrics are not kept.", _OTLP, _OTLP, error=_OTLP),
    Operation(
        "POST /api/v1/runs/import",
        "Import one bundle, under a new id if its own is taken.",
        any_of(_BUNDLE, _RECEIPT),
        record(bundle=_BUNDLE),
        _WRITING,
    ),
    Operation(
        "POST /api/v1/import",
        "Import a file of any size and supported kind. The last line has `result` or `error`.",
        Media({NDJSON: any_of(shapes.Progress, record(result=ImportResult), Error)}),
        Media({"application/octet-stream": BYTES}),
        _INTO,
    ),
]

_RUNS = [
    Operation(
        "GET /api/v1/runs",
        "List runs, newest first, with `user_text` and `response_text` shortened.",
        array(_RUN),
        parameters=[*FILTERS, *PAGING, *SORTING],
    ),
    Operation(
        "GET /api/v1/runs/{run_id}",
        "Get a run with its spans, events, artifacts and annotations.",
        _BUNDLE,
        parameters=[
            PROJECT,
            Parameter("payloads", bool, "`false` leaves out attributes and spans' own events."),
        ],
    ),
    Operation(
        "GET /api/v1/runs/{run_id}/spans/{span_id}",
        "Get one span with its events.",
        record(span=_SPAN, events=array(_EVENT)),
        parameters=[PROJECT],
    ),
    Operation(
        "GET /api/v1/runs/{run_id}/export",
        "Download a run as a file.",
        Media({JSON: any_of(_BUNDLE, _OTLP_JSON), NDJSON: _RECORD_LINE}),
        parameters=_EXPORTING,
    ),
    Operation(
        "GET /api/v1/runs/{run_id}/known-good",
        "Get the latest pinned, else successful, other run of the same task.",
        _RUN,
        parameters=[PROJECT],
    ),
    Operation(
        "POST /api/v1/runs/{run_id}/pin",
        "Pin or unpin a run.",
        any_of(_RUN, record(id=str, project_id=str, pinned=bool)),
        PinRequest,
        [PROJECT],
    ),
    Operation(
        "POST /api/v1/runs/{run_id}/annotations",
        "Add a label, score or note.",
        _ANNOTATION,
        AnnotationRequest,
        [PROJECT],
    ),
    Operation(
        "GET /api/v1/runs/{run_id}/annotations",
        "List a run's annotations.",
        array(_ANNOTATION),
        None,
        [PROJECT],
    ),
    Operation("POST /api/v1/compare", "Compare two runs.", trace_v1("comparison"), CompareRequest, [PROJECT]),
    Operation(
        "GET /api/v1/stats",
        "Total runs, tokens and cost.",
        shapes.Stats,
        parameters=[
            *FILTERS,
            Parameter("group_by", str, f"One of {', '.join(DIMENSIONS)} or `attr:KEY`."),
            Parameter("limit", shapes.Count, "Keeps only this many groups, the costliest."),
        ],
    ),
    Operation(
        "POST /api/v1/sql", "Run one SELECT over the documented views.", Table, SqlRequest, [_IN_PROJECT]
    ),
]

_SESSIONS = [
    Operation(
        "GET /api/v1/sessions",
        "List the sessions that have a matching run, latest first. Totals cover all their runs.",
        list[shapes.SessionHead],
        parameters=[*FILTERS, *PAGING],
    ),
    Operation(
        "GET /api/v1/sessions/{session_key}", "Get a session with its turns.", shapes.Session, None, [PROJECT]
    ),
    Operation(
        "GET /api/v1/sessions/{session_key}/export",
        "Download all the runs of a session as one file.",
        Media({JSON: any_of(array(_BUNDLE), _OTLP_JSON), NDJSON: _RECORD_LINE}),
        parameters=_EXPORTING,
    ),
    Operation(
        "POST /api/v1/sessions/{session_key}/pin",
        "Pin or unpin every run that a session has now.",
        record(session_key=str, project_id=str, pinned=bool, run_ids=list[str]),
        PinRequest,
        [PROJECT],
    ),
]

_REPLAY = [
    Operation("POST /api/v1/assets", "Register an agent.", Agent, NewAgent),
    Operation("GET /api/v1/assets", "List the registered agents.", list[Agent], parameters=[_IN_PROJECT]),
    Operation("GET /api/v1/assets/{agent_id}", "Get a registered agent.", Agent),
    Operation("PATCH /api/v1/assets/{agent_id}", "Change, enable or contain an agent.", Agent, AgentChange),
    Operation("DELETE /api/v1/assets/{agent_id}", "Remove an agent.", record(id=str, deleted=bool)),
    Operation("POST /api/v1/assets/{agent_id}/drive", "Send an agent one message.", Attempt, DriveRequest),
    Operation(
        "GET /api/v1/assets/{agent_id}/drive-attempts",
        "List every attempt to send an agent a message.",
        list[Attempt],
        parameters=PAGING,
    ),
    Operation(
        "GET /api/v1/sessions/{session_key}/replay-check",
        "Check whether a session could be replayed. Sends nothing.",
        ReplayCheck,
        parameters=[PROJECT, _ASSET],
    ),
    Operation(
        "POST /api/v1/assets/{agent_id}/session-replays",
        "Replay a session against an agent. A replay that is refused or stopped is a 200 too: read `status`.",
        shapes.ReplayResult,
        StartRequest,
        [
            _WAIT,
            Parameter("Idempotency-Key", str, "A repeat gets the same replay, and sends nothing.", "header"),
        ],
        also={202: "The wait is over, and the replay is still running."},
    ),
    Operation(
        "GET /api/v1/agent-session-replays",
        "List replays.",
        array(shapes.ReplayResult),
        parameters=[
            _IN_PROJECT,
            _ASSET,
            Parameter("session_key", str, "The session that was replayed."),
            Parameter("content", bool, "`false` leaves out the words."),
            *PAGING,
        ],
    ),
    Operation(
        "GET /api/v1/agent-session-replays/{replay_id}",
        "Get a replay.",
        shapes.ReplayResult,
        None,
        [_IN_PROJECT, _WAIT],
    ),
    Operation(
        "GET /api/v1/projects/{project_id}/replay-capacity",
        "Get what is left of the replay limits.",
        Capacity,
    ),
]

_DATA = [
    Operation("GET /api/v1/projects", "List the projects that have runs.", list[str]),
    Operation(
        "GET /api/v1/projects/{project_id}/content-policy", "Get a project's content policy.", ContentPolicy
    ),
    Operation(
        "PUT /api/v1/projects/{project_id}/content-policy",
        "Change a project's content policy.",
        ContentPolicy,
        PolicyChange,
    ),
    Operation(
        "POST /api/v1/persons/{person_id}/aliases",
        "Record another id of the same person.",
        record(project_id=str, person_id=str, aliases=list[str]),
        AliasRequest,
    ),
    Operation(
        "DELETE /api/v1/persons/{person_id}",
        "Erase everything that belongs to a person.",
        Erased,
        parameters=[
            Parameter("project_id", str, "The project to erase them from."),
            Parameter("all_projects", bool, "Erases them from every project."),
            Parameter("dry_run", bool, "Only counts."),
        ],
    ),
    Operation(
        "DELETE /api/v1/runs/{run_id}",
        "Delete a run for good.",
        Erased,
        parameters=[
            PROJECT,
            Parameter("purge", bool, "`false` leaves its bytes to the next round of upkeep."),
        ],
    ),
    Operation(
        "POST /api/v1/reprocess",
        "Derive facts, tags and cost again from the stored spans.",
        Media({NDJSON: any_of(shapes.Progress, Error)}),
    ),
    Operation("POST /api/v1/compact", "Give disk space back.", Compaction),
    Operation(
        "POST /api/v1/backup", "Download a consistent copy of the data.", Media({"application/x-tar": BYTES})
    ),
]

_SERVER = [
    Operation("GET /healthz", "Answer 200 once every listener is ready.", record(status=Literal["ok"])),
    Operation("GET /metrics", "Get Prometheus metrics.", Media({"text/plain": str})),
    Operation("GET /openapi.json", "Get this document.", _OBJECT),
]

OPERATIONS = {
    "Recording and importing": _WRITE,
    "Runs": _RUNS,
    "Sessions": _SESSIONS,
    "Agents and replays": _REPLAY,
    "Projects, people and upkeep": _DATA,
    "Server": _SERVER,
}
