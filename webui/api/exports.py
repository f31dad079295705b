"""The routes that give a run or a session as a file."""

from collections.abc import Iterable

from flask import Blueprint, Response, request

from spanreel.model.errors import BadInput
from spanreel.service.export import Format, export_run, export_runs
from spanreel.service.runs import Runs
from spanreel.service.sessions import Sessions
from spanreel.webui.api.runs import resolved
from spanreel.webui.exchange import download, project_argument
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("exports", __name__, url_prefix="/api/v1")

FILE_TYPES: dict[Format, tuple[str, str]] = {
    "json": ("application/json", ".json"),
    "jsonl": ("application/x-ndjson", ".jsonl"),
    "otel": ("application/json", ".otel.json"),
}


def _format() -> Format:
    asked = request.args.get("format") or "json"
    for format in FILE_TYPES:
        if format == asked:
            return format
    raise BadInput(f"`format` must be one of {', '.join(FILE_TYPES)}.")


def _file(content: Iterable[bytes], name: str, format: Format) -> Response:
    mimetype, extension = FILE_TYPES[format]
    return download(content, mimetype, name + extension)


@blueprint.get("/runs/<run_id>/export")
@requires("agents:read")
def run(run_id: str) -> Response:
    format = _format()
    runs, key = resolved(run_id)
    return _file(export_run(*runs.load(key), format), run_id, format)


@blueprint.get("/sessions/<session_key>/export")
@requires("agents:read")
def session(session_key: str) -> Response:
    format = _format()
    members = Sessions(backend(), caller()).runs_of(session_key, project_argument())
    return _file(export_runs(Runs(backend(), caller()).load_all(members), format), session_key, format)
