"""The routes that delete, erase, compact and back up."""

from flask import Blueprint, Response, request

from spanreel.collector.yaml_file import unknown_name
from spanreel.model.errors import BadInput
from spanreel.service import maintenance
from spanreel.service.erasure import Erasure
from spanreel.webui import run_query
from spanreel.webui.exchange import download, json_response, project_argument
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("maintenance", __name__, url_prefix="/api/v1")


def _flags(**defaults: bool) -> list[bool]:
    """Nothing here can be undone, so a misspelt `dry_run` or `project_id` must not pass for an absent one."""
    known = [*defaults, "project_id"]
    for name in request.args:
        if name not in known:
            raise BadInput(unknown_name("parameter", name, known))
        if not request.args[name].strip():
            raise BadInput(f"`{name}` is empty. Give it a value, or leave it out.")
    return [
        run_query.argument(request.args, name, run_query.boolean) if name in request.args else default
        for name, default in defaults.items()
    ]


@blueprint.delete("/runs/<run_id>")
@requires("admin")
def delete_run(run_id: str) -> Response:
    [purge] = _flags(purge=True)
    return json_response(Erasure(backend(), caller()).run(run_id, project_argument(), purge_now=purge))


@blueprint.delete("/persons/<person_id>")
@requires("admin")
def erase_person(person_id: str) -> Response:
    every, dry_run = _flags(all_projects=False, dry_run=False)
    erasure = Erasure(backend(), caller())
    return json_response(erasure.person(person_id, project_argument(), all_projects=every, dry_run=dry_run))


@blueprint.post("/compact")
@requires("admin")
def compact() -> Response:
    return json_response(maintenance.compact(backend(), caller()))


@blueprint.post("/backup")
@requires("admin")
def backup() -> Response:
    archive = maintenance.Backup(backend(), caller())
    response = download(archive, "application/x-tar", "spanreel-backup.tar")
    response.content_length = archive.size
    return response
