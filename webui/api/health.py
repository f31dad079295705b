"""How the server is doing."""

from flask import Blueprint, Response
from prometheus_client import CONTENT_TYPE_LATEST

from spanreel.model.errors import Forbidden, TryAgain
from spanreel.webui.exchange import json_response
from spanreel.webui.guard import backend, caller, public, requires

blueprint = Blueprint("health", __name__)


@blueprint.get("/healthz")
@public
def healthz() -> Response:
    if not backend().ready:
        raise TryAgain("The server is starting or stopping.")
    return json_response({"status": "ok"})


@blueprint.get("/metrics")
@requires("agents:read")
def metrics() -> Response:
    if caller().projects is not None:
        raise Forbidden("Metrics cover every project. Use a key that has no `projects`.")
    return Response(backend().meter.exposition(), content_type=CONTENT_TYPE_LATEST)
