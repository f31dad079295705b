"""The routes that import a bundle, or a file of any size."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

from flask import Blueprint, Response, request
from werkzeug.exceptions import ClientDisconnected
from werkzeug.wsgi import get_input_stream

from spanreel.model.errors import BadInput, Conflict
from spanreel.proto.trace_v1_encode import bundle
from spanreel.service.imports import Import
from spanreel.service.runs import Runs
from spanreel.webui.api.ingest import named_project, receipt, wants_receipt
from spanreel.webui.exchange import json_document, json_response, progress_response
from spanreel.webui.guard import backend, caller, requires

blueprint = Blueprint("imports", __name__, url_prefix="/api/v1")


@blueprint.post("/runs/import")
@requires("traces:write")
def import_bundle() -> Response:
    with closing(Import(backend(), caller(), named_project())) as job, json_document() as document:
        if not isinstance(document, dict) or not isinstance(document.get("bundle"), dict):
            raise BadInput("The body must be an object whose `bundle` is an exported run.")
        job.read_bundle(document["bundle"])
        for _ in job.write():
            pass
    result = job.result
    if not result.runs:
        raise Conflict("That run was deleted for good, so it can't be imported.")
    key = result.runs[0].project_id, result.runs[0].id
    if wants_receipt():
        return json_response(receipt(*key, result.span_count, result.event_count))
    return json_response(bundle(*Runs(backend(), caller()).load(key), time.time_ns()))


@blueprint.post("/import")
@requires("traces:write")
def import_file() -> Response:
    """The answer starts once the file has been read, since many clients and proxies can't do both at once."""
    if request.mimetype == "multipart/form-data":
        raise BadInput("The body must be the file itself, not a form. With curl, use --data-binary @FILE.")
    body = get_input_stream(request.environ)

    def read(size: int) -> bytes:
        try:
            return body.read(size)
        except OSError, ClientDisconnected:
            raise BadInput("The upload stalled or was cut off. Send the whole file again.") from None

    with ExitStack() as stack:
        job = stack.enter_context(closing(Import(backend(), caller(), named_project())))
        job.read_file(read)
        writing = stack.enter_context(closing(job.write()))

        def steps() -> Iterator[dict[str, Any]]:
            yield from ({"done": done, "total": total} for done, total in writing)
            yield {"result": job.result}

        response = progress_response(steps())
        response.call_on_close(stack.pop_all().close)
        return response
