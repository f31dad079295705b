"""The routes that register and drive agents, which the API calls assets."""

from flask import Blueprint, Response, request
from msgspec import Struct

from spanreel.service.agents import AgentChange, Agents, Name, NewAgent
from spanreel.webui import run_query
from spanreel.webui.exchange import json_response, page_response, project_argument, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("assets", __name__, url_prefix="/api/v1")


class Scope(Struct, forbid_unknown_fields=True):
    project_id: Name


class DriveRequest(Struct, forbid_unknown_fields=True):
    scope: Scope
    message: str


def _agents() -> Agents:
    return Agents(backend(), caller())


@blueprint.post("/assets")
@requires("agents:write")
def register() -> Response:
    return json_response(_agents().register(typed_body(NewAgent)))


@blueprint.get("/assets")
@requires("agents:read")
def list_agents() -> Response:
    return json_response(_agents().find(project_argument()))


@blueprint.get("/assets/<agent_id>")
@requires("agents:read")
def get_agent(agent_id: str) -> Response:
    return json_response(_agents().get(agent_id))


@blueprint.patch("/assets/<agent_id>")
@requires("agents:write")
def change(agent_id: str) -> Response:
    return json_response(_agents().change(agent_id, typed_body(AgentChange)))


@blueprint.delete("/assets/<agent_id>")
@requires("agents:write")
def remove(agent_id: str) -> Response:
    _agents().remove(agent_id)
    return json_response({"id": agent_id, "deleted": True})


@blueprint.post("/assets/<agent_id>/drive")
@requires("agents:write")
def drive(agent_id: str) -> Response:
    body = typed_body(DriveRequest)
    return json_response(_agents().drive(agent_id, body.scope.project_id, body.message))


@blueprint.get("/assets/<agent_id>/drive-attempts")
@requires("agents:read")
def attempts(agent_id: str) -> Response:
    page = run_query.page(request.args, default_limit=100)
    return page_response(*_agents().attempts(agent_id, page.limit, page.after))
