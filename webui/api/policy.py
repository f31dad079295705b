"""The routes for content policies and person aliases."""

from typing import Annotated

from flask import Blueprint, Response
from msgspec import Meta, Struct

from spanreel.model.access import ContentPolicy
from spanreel.service import policy
from spanreel.webui.exchange import json_response, typed_body
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("policy", __name__, url_prefix="/api/v1")

Id = Annotated[str, Meta(min_length=1, max_length=1024)]


class PolicyChange(Struct, forbid_unknown_fields=True):
    """A decision that is left out stays as it is, so that changing one never loosens another."""

    store: bool | None = None
    export: bool | None = None
    read: bool | None = None


class AliasRequest(Struct, forbid_unknown_fields=True):
    project_id: Id
    alias: Id


@blueprint.get("/projects/<project_id>/content-policy")
@requires("agents:read")
def get_policy(project_id: str) -> Response:
    return json_response(policy.content_policy(backend(), caller(), project_id))


@blueprint.put("/projects/<project_id>/content-policy")
@requires("admin")
def put_policy(project_id: str) -> Response:
    change = typed_body(PolicyChange)
    now = policy.content_policy(backend(), caller(), project_id)
    changed = ContentPolicy(
        *(getattr(now if getattr(change, name) is None else change, name) for name in now.__struct_fields__)
    )
    policy.set_content_policy(backend(), caller(), project_id, changed)
    return json_response(changed)


@blueprint.post("/persons/<person_id>/aliases")
@requires("admin")
def add_alias(person_id: str) -> Response:
    body = typed_body(AliasRequest)
    main, *aliases = policy.add_alias(backend(), caller(), body.project_id, person_id, body.alias)
    return json_response({"project_id": body.project_id, "person_id": main, "aliases": aliases})
