"""Turns errors into answers: JSON for the API, a page for the viewer."""

from flask import Flask, Response, make_response, redirect, render_template, request, url_for
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.wrappers import Response as BaseResponse

from spanreel.collector.failure import let_go, unexpected
from spanreel.model.errors import SpanreelError
from spanreel.webui.exchange import json_response
from spanreel.webui.guard import MAX_FORM_MIB, backend, is_api_request

INGEST_BLUEPRINTS = {"ingest": "trace.v1", "imports": "import"}
"""Refusals on these are shown in the viewer, under the name given."""


def install(app: Flask) -> None:
    app.register_error_handler(Exception, _answer)


def _answer(error: Exception) -> BaseResponse:
    headers = {}
    if isinstance(error, HTTPException):
        status, code, message = (
            error.code or 500,
            error.name.lower().replace(" ", "_"),
            error.description or "",
        )
        headers = {name: value for name, value in error.get_headers() if name == "Allow"}
        if isinstance(error, RequestEntityTooLarge):
            message = f"A form may hold {MAX_FORM_MIB} MiB at most. Go back and shorten what you typed."
    else:
        known = error if isinstance(error, SpanreelError) else unexpected(error, str(request.endpoint))
        status, code, message = known.http_status, known.code, str(known)
    if request.blueprint in INGEST_BLUEPRINTS:
        let_go(error)
        backend().meter.refused(INGEST_BLUEPRINTS[request.blueprint], code, message)
    if status == 401:
        if not is_api_request() and request.method == "GET" and "Authorization" not in request.headers:
            return redirect(url_for("sign_in.form", next=request.full_path.removesuffix("?")))
        headers["WWW-Authenticate"] = "Bearer"
    if status == 503:
        headers["Retry-After"] = "1"
    response = _rendered(status, code, message)
    response.headers.update(headers)
    return response


def _rendered(status: int, code: str, message: str) -> Response:
    if is_api_request():
        return json_response({"error": {"code": code, "message": message}}, status)
    return make_response(render_template("error.html", status=status, message=message), status)
