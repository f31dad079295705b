"""Session replays: the form that starts one, the list, and one replay's progress and differences."""

import secrets
import time
from hashlib import sha256

import msgspec
from flask import Blueprint, Response, redirect, request, url_for
from werkzeug.wrappers import Response as BaseResponse

from spanreel.model.replay import Agent, Replay, ReplayCheck
from spanreel.service.agents import Agents
from spanreel.service.replays import Replays
from spanreel.webui import run_query
from spanreel.webui.exchange import project_argument
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store

blueprint = Blueprint("replay_pages", __name__)
blueprint.before_request(needs_store)

_WAIT_FOR_RUNS_NS = 15 * 10**9


@blueprint.get("/replays")
@requires("agents:read")
def index() -> Response:
    page = run_query.page(request.args)
    found, position = Replays(backend(), caller()).find(
        project_argument(),
        session_key=request.args.get("session_key"),
        agent_id=request.args.get("agent_id"),
        limit=page.limit,
        after=page.after,
    )
    return _refreshing(
        "replays.html",
        found,
        live=any(replay.running for replay in found),
        replays=found,
        cursor=position and run_query.cursor_of(position),
    )


@blueprint.get("/replays/<replay_id>")
@requires("agents:read")
def show(replay_id: str) -> Response:
    replay = Replays(backend(), caller()).get(replay_id, project_id=project_argument())
    # An instrumented agent's own runs arrive a little after its answers.
    awaits_runs = time.time_ns() - (replay.ended_ns or 0) < _WAIT_FOR_RUNS_NS and any(
        turn.sent and turn.changes is None for turn in replay.turns
    )
    return _refreshing("replay.html", [replay], live=replay.running or awaits_runs, replay=replay)


def _refreshing(template: str, shown: list[Replay], *, live: bool, **context: object) -> Response:
    version = _digest(shown, live)
    if request.headers.get("X-Seen-Version") == version:
        return Response(status=204)
    return render(template, version=version, live=live, **context)


def _digest(*parts: object) -> str:
    return sha256(msgspec.msgpack.encode(parts)).hexdigest()


def _offer() -> tuple[list[Agent], Agent | None, ReplayCheck]:
    project_id = request.args["project_id"]
    agents = Agents(backend(), caller()).find(project_id)
    wanted = request.args.get("agent_id")
    # Of several destinations, none is ever chosen for the user.
    chosen = [agent for agent in agents if agent.id == wanted or (not wanted and len(agents) == 1)]
    agent = chosen[0] if chosen else None
    check = Replays(backend(), caller()).check(request.args["key"], project_id, agent.id if agent else None)
    return agents, agent, check


def _terms(agent: Agent | None, check: ReplayCheck) -> str:
    """What the user confirms: these words, to this address."""
    return _digest(agent and (agent.id, agent.url), [turn.user_text for turn in check.turns])


@blueprint.get("/session/replay")
@requires("agents:write", "agents:content:read")
def form(problem: str | None = None) -> Response:
    agents, agent, check = _offer()
    return render(
        "replay_form.html",
        409 if problem else 200,
        agents=agents,
        agent=agent,
        check=check,
        problem=problem,
        terms=_terms(agent, check),
        once=secrets.token_hex(16),
        capacity=Replays(backend(), caller()).capacity(request.args["project_id"]),
    )


@blueprint.post("/session/replay")
@requires("agents:write", "agents:content:read")
def start() -> BaseResponse:
    _, agent, check = _offer()
    if agent is None or request.form.get("terms") != _terms(agent, check):
        return form("The session or the agent changed after you saw it, so nothing was sent. Check it again.")
    replay = Replays(backend(), caller()).start(
        agent.id,
        agent.project_id,
        request.args["key"],
        confirmed=request.form.get("confirm") == "true",
        idempotency_key=request.form.get("once") or None,
        wait_seconds=0,
    )
    return redirect(url_for(".show", replay_id=replay.id, project_id=replay.project_id), 303)
