"""The routes that list, read and pin sessions."""

from flask import Blueprint, Response, request
from msgspec.structs import asdict, replace

from spanreel.model.run import NOT_FAILED, Run
from spanreel.model.sessions import Session, Turn
from spanreel.proto.trace_v1_encode import Document
from spanreel.proto.trace_v1_time import iso
from spanreel.service.disclosure import Disclosure
from spanreel.service.runs import Runs
from spanreel.service.sessions import Sessions
from spanreel.webui import run_query
from spanreel.webui.api.runs import PinRequest
from spanreel.webui.exchange import json_response, page_response, project_argument, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("sessions", __name__, url_prefix="/api/v1")

PAGE_NAMES = ("limit", "cursor")


def _measures(part: Session | Turn) -> Document:
    totals = asdict(part.totals)
    del totals["cost_picos"]
    return {
        "start_ns": part.start_ns,
        "end_ns": part.end_ns,
        "start_at": iso(part.start_ns),
        "end_at": iso(part.end_ns),
        **totals,
        "total_tokens": part.totals.total_tokens,
        "total_cost_micros": part.totals.total_cost_micros,
    }


def _turn_document(turn: Turn) -> Document:
    names = ("index", "number", "run_ids", "user_text", "response", "status", "failure_tag")
    return {**{name: getattr(turn, name) for name in names}, **_measures(turn)}


def _head_document(session: Session, runs: list[Run]) -> Document:
    withheld = Disclosure(backend(), caller()).withheld(session.project_id)
    return {
        "session_key": session.session_key,
        "project_id": session.project_id,
        "person_id": session.person_id,
        "person_ids": session.person_ids,
        "turn_count": len(session.turns),
        "failed_turns": sum(turn.status not in NOT_FAILED for turn in session.turns),
        "pinned": all(run.pinned for run in runs),
        "content_withheld": bool(withheld) or any(run.content_withheld for run in runs),
        **_measures(session),
    }


@blueprint.get("/sessions")
@requires("agents:read")
def list_sessions() -> Response:
    """A session is listed if any of its runs matches, and its totals are those of all its runs."""
    where, page = run_query.run_filter(request.args, also=PAGE_NAMES), run_query.page(request.args)
    sessions = Sessions(backend(), caller())
    found, position = sessions.find_runs(where, page.limit, page.after)
    return page_response([_head_document(sessions.disclosed(runs), runs) for runs in found], position)


@blueprint.get("/sessions/<session_key>")
@requires("agents:read")
def get_session(session_key: str) -> Response:
    sessions = Sessions(backend(), caller())
    runs = sessions.runs_of(session_key, project_argument())
    session = sessions.disclosed(runs)
    return json_response({**_head_document(session, runs), "turns": list(map(_turn_document, session.turns))})


@blueprint.post("/sessions/<session_key>/pin")
@requires("traces:write")
def pin(session_key: str) -> Response:
    """The answer holds no content, so a key that may only write can be lent the right to look the runs up."""
    pinned = typed_body(PinRequest).pinned
    finder = replace(caller(), scopes=caller().scopes | {"agents:read"})
    runs = Sessions(backend(), finder).runs_of(session_key, project_argument())
    Runs(backend(), caller()).pin([run.key for run in runs], pinned)
    answer = {"session_key": runs[0].session_key, "project_id": runs[0].project_id, "pinned": pinned}
    return json_response({**answer, "run_ids": [run.id for run in runs]})
