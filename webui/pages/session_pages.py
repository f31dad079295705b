"""The list of sessions, and one session's transcript."""

from flask import Blueprint, Response, request
from msgspec import Struct

from spanreel.model.errors import BadInput
from spanreel.model.replay import Stop
from spanreel.model.run import Run
from spanreel.model.sessions import Session
from spanreel.service.replays import Replays
from spanreel.service.sessions import Sessions
from spanreel.webui import run_query
from spanreel.webui.exchange import project_argument
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store

blueprint = Blueprint("session_pages", __name__)
blueprint.before_request(needs_store)

_SESSIONS_A_PAGE = 25
_TURNS_A_PAGE = 20


class Checked(Struct):
    session: Session
    stop: Stop | None
    """Why it can't be replayed."""


def _checked(sessions: Sessions, runs: list[Run]) -> Checked:
    recording = Replays(backend(), caller()).recording(runs)
    stop = Stop(recording.stop_code, recording.stop_detail or "") if recording.stop_code else None
    return Checked(sessions.disclosed(runs), stop)


@blueprint.get("/sessions")
@requires("agents:read")
def index() -> Response:
    sessions = Sessions(backend(), caller())
    try:
        where = run_query.run_filter(request.args, also=("limit", "cursor"))
        page = run_query.page(request.args, _SESSIONS_A_PAGE)
        found, position = sessions.find_runs(where, page.limit, page.after)
    except BadInput as error:
        return render("sessions.html", error.http_status, problem=str(error))
    return render(
        "sessions.html",
        found=[_checked(sessions, runs) for runs in found],
        cursor=position and run_query.cursor_of(position),
    )


@blueprint.get("/sessions/<session_key>")
@requires("agents:read")
def show(session_key: str) -> Response:
    sessions = Sessions(backend(), caller())
    runs = sessions.runs_of(session_key, project_argument())
    checked = _checked(sessions, runs)
    session = checked.session
    pages = -(-len(session.turns) // _TURNS_A_PAGE)
    page = min(run_query.argument(request.args, "page", run_query.whole_number) or 1, pages)
    return render(
        "session.html",
        recorded=session,
        stop=checked.stop,
        stripped=any(run.content_withheld for run in runs),
        turns=session.turns[(page - 1) * _TURNS_A_PAGE : page * _TURNS_A_PAGE],
        page=page,
        pages=pages,
        replays=Replays(backend(), caller()).find(session.project_id, session_key=session_key, limit=5)[0],
    )


@blueprint.get("/session")
@requires("agents:read")
def by_query() -> Response:
    return show(request.args["key"])
