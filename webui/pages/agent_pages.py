"""Registered agents, their drives and attempts, and each project's content policy."""

from flask import Blueprint, Response, redirect, request, url_for
from msgspec.structs import replace
from werkzeug.wrappers import Response as BaseResponse

from spanreel.model.access import ContentPolicy
from spanreel.model.errors import BadInput, Forbidden
from spanreel.model.replay import Agent
from spanreel.model.values import Value
from spanreel.proto.json_text import parse_json
from spanreel.service import policy
from spanreel.service.agents import AgentChange, Agents, NewAgent, driver_names
from spanreel.webui import run_query
from spanreel.webui.exchange import project_argument
from spanreel.webui.forms import lines, typed
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.long_text import render

blueprint = Blueprint("agent_pages", __name__)

_SWITCHES = {
    "enable": AgentChange(outbound_enabled=True),
    "disable": AgentChange(outbound_enabled=False),
    "contain": AgentChange(contained=True),
    "release": AgentChange(contained=False),
}


def _driver_config() -> Value:
    try:
        return parse_json(
            request.form.get("driver_config", "").strip() or "{}", backend().config.limits.max_nesting
        )
    except BadInput:
        raise BadInput('The driver settings must be a JSON object, such as {"model": "my-model"}.') from None


def _after(agent: Agent, anchor: str | None = None) -> BaseResponse:
    """A key that may write but not read has no page to go back to."""
    if not caller().has("agents:read"):
        return Response(status=204)
    return redirect(url_for(".show", agent_id=agent.id, project_id=agent.project_id, _anchor=anchor), 303)


@blueprint.get("/agents")
@requires("agents:read")
def index(problem: str | None = None) -> Response:
    return render(
        "agents.html",
        400 if problem else 200,
        agents=Agents(backend(), caller()).find(project_argument()),
        drivers=driver_names() if caller().has("agents:write") else [],
        policy_of=lambda project_id: policy.content_policy(backend(), caller(), project_id),
        problem=problem,
    )


@blueprint.post("/agents")
@requires("agents:write")
def register() -> BaseResponse:
    form = request.form
    fields: dict[str, Value] = {name: form.get(name, "").strip() for name in ("project_id", "name", "url")}
    fields |= {name: name in form for name in ("outbound_enabled", "allow_plain_http")}
    fields |= {"driver": form.get("driver", "a2a"), "credential": form.get("credential") or None}
    try:
        new = typed(fields | {"driver_config": _driver_config()}, NewAgent)
        return _after(Agents(backend(), caller()).register(new))
    except Forbidden:
        raise
    except BadInput as error:
        return index(str(error))


@blueprint.get("/agents/<agent_id>")
@requires("agents:read")
def show(agent_id: str, problem: str | None = None) -> Response:
    agents, page = Agents(backend(), caller()), run_query.page(request.args, 20)
    attempts, position = agents.attempts(agent_id, page.limit, page.after)
    return render(
        "agent.html",
        400 if problem else 200,
        agent=agents.get(agent_id),
        attempts=attempts,
        cursor=position and run_query.cursor_of(position),
        problem=problem,
    )


@blueprint.post("/agents/<agent_id>")
@requires("agents:write")
def act(agent_id: str) -> BaseResponse:
    agents, form = Agents(backend(), caller()), request.form
    action = form.get("do", "")
    try:
        if action == "remove":
            agents.remove(agent_id)
            return redirect(url_for(".index", project_id=project_argument()), 303)
        if action == "drive":
            agent = agents.get(agent_id)
            agents.drive(agent_id, agent.project_id, lines("message"))
            return _after(agent, "attempts")
        edited: dict[str, Value] = {name: form[name] for name in ("url", "credential") if form.get(name)}
        return _after(agents.change(agent_id, _SWITCHES.get(action) or typed(edited, AgentChange)))
    except BadInput as error:
        return show(agent_id, str(error))


@blueprint.post("/policy")
@requires("admin")
def set_policy() -> BaseResponse:
    """Only the boxes that were changed count, so that a page left open undoes nobody else's decision."""
    project_id, form = request.args["project"], request.form
    names = [
        name for name in ContentPolicy.__struct_fields__ if (name in form) != (name in form.getlist("was"))
    ]
    now = policy.content_policy(backend(), caller(), project_id)
    decided = replace(now, **{name: name in form for name in names})
    policy.set_content_policy(backend(), caller(), project_id, decided)
    return redirect(url_for(".index", project_id=project_argument(), saved=project_id, _anchor="policy"), 303)
