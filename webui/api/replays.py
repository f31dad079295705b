"""The routes that check, start and read session replays."""

import re
from typing import Annotated, Any

from flask import Blueprint, Response, request
from msgspec import Meta, Struct

from spanreel.service.replays import Replays
from spanreel.webui import run_query
from spanreel.webui.api.agents import Scope
from spanreel.webui.exchange import json_response, page_response, project_argument, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("session_replays", __name__, url_prefix="/api/v1")


class StartRequest(Struct, forbid_unknown_fields=True):
    scope: Scope
    session_key: Annotated[str, Meta(min_length=1, max_length=4096)]
    confirm_real_person_content_export: Any = None
    """Any value but `true` is a refusal that gets stored, and no malformed body."""


def _replays() -> Replays:
    return Replays(backend(), caller())


def _preferred_wait() -> int | None:
    """The seconds of `Prefer: wait=N`, as in RFC 7240."""
    found = re.search(r"(?i)\bwait *= *([0-9]{1,6})\b", request.headers.get("Prefer", ""))
    return int(found[1]) if found else None


@blueprint.post("/assets/<agent_id>/session-replays")
@requires("agents:write", "agents:content:read")
def start(agent_id: str) -> Response:
    body = typed_body(StartRequest)
    replay = _replays().start(
        agent_id,
        body.scope.project_id,
        body.session_key,
        confirmed=body.confirm_real_person_content_export is True,
        idempotency_key=request.headers.get("Idempotency-Key"),
        wait_seconds=_preferred_wait(),
    )
    return json_response(replay.document(), 202 if replay.running else 200)


@blueprint.get("/sessions/<session_key>/replay-check")
@requires("agents:read")
def check(session_key: str) -> Response:
    return json_response(_replays().check(session_key, project_argument(), request.args.get("asset_id")))


@blueprint.get("/agent-session-replays")
@requires("agents:read")
def list_replays() -> Response:
    page = run_query.page(request.args)
    found, position = _replays().find(
        project_argument(),
        session_key=request.args.get("session_key"),
        agent_id=request.args.get("asset_id"),
        limit=page.limit,
        after=page.after,
        content=run_query.argument(request.args, "content", run_query.boolean) is not False,
    )
    return page_response([replay.document() for replay in found], position)


@blueprint.get("/agent-session-replays/<replay_id>")
@requires("agents:read")
def get_replay(replay_id: str) -> Response:
    replay = _replays().get(replay_id, _preferred_wait() or 0, project_argument())
    return json_response(replay.document())


@blueprint.get("/projects/<project_id>/replay-capacity")
@requires("agents:read")
def capacity(project_id: str) -> Response:
    return json_response(_replays().capacity(project_id))
