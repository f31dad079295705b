"""The route that describes all the others."""

from importlib.metadata import version

from flask import Blueprint, Response, current_app, request

from spanreel.proto.openapi import Access, document
from spanreel.webui.exchange import json_response
from spanreel.webui.guard import backend, requires
lazy from spanreel.webui.api_operations import OPERATIONS

blueprint = Blueprint("openapi", __name__)


@blueprint.get("/openapi.json")
@requires()
def describe() -> Response:

    return json_response(document(OPERATIONS, _served(), version("spanreel"), request.script_root))


def _served() -> dict[str, Access]:
    """Scopes are read off the views, so the document can't disagree with the guard."""
    served = {
        f"POST {path}": Access("otlp" + path.replace("/", "_"), ["traces:write"])
        for path in backend().collector.web_routes()
    }
    for rule in current_app.url_map.iter_rules():
        scopes = vars(current_app.view_functions[rule.endpoint]).get("scopes")
        path = rule.rule.replace("<", "{").replace(">", "}")
        for method in rule.methods or ():
            served[f"{method} {path}"] = Access(rule.endpoint.replace(".", "_"), scopes)
    return served
