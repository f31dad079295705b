"""Reads JSON from a request and writes it to an answer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from flask import Response, request, stream_with_context

from spanreel.collector.http_body import admitted_body
from spanreel.model.errors import BadInput, SpanreelError
from spanreel.model.query import Position
from spanreel.model.values import Value
from spanreel.proto.json_text import parse_json
from spanreel.webui.guard import backend
from spanreel.webui.run_query import cursor_of


@contextmanager
def json_document() -> Iterator[Value]:
    """The body, which counts toward the server's bound on memory until the block ends."""
    limits = backend().config.limits
    with admitted_body(request.environ, limits, backend().collector.admission) as body:
        yield parse_json(body or b"{}", limits.max_nesting)


def typed_body[T](shape: type[T]) -> T:
    with json_document() as document:
        try:
            return msgspec.convert(document, shape)
        except msgspec.ValidationError as error:
            raise BadInput(f"The body is not what this route takes: {error}.") from None


def project_argument() -> str | None:
    return request.args.get("project_id") or None


def json_response(document: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, mimetype="application/json")


def page_response(documents: list[Any], position: Position | None) -> Response:
    response = json_response(documents)
    if position is not None:
        kept = [item for item in request.args.items(multi=True) if item[0] != "cursor"]
        query = urlencode([*kept, ("cursor", cursor_of(position))])
        response.headers["Link"] = f'<{request.root_url.rstrip("/")}{request.path}?{query}>; rel="next"'
    return response


def progress_response(steps: Iterable[dict[str, Any]]) -> Response:
    """One JSON line for each step of a long job. An error on the way becomes the last line."""

    def lines() -> Iterator[bytes]:
        try:
            for step in steps:
                yield msgspec.json.encode(step) + b"\n"
        except SpanreelError as error:
            yield msgspec.json.encode({"error": {"code": error.code, "message": str(error)}}) + b"\n"

    return Response(stream_with_context(lines()), mimetype="application/x-ndjson")


def download(content: bytes | Iterable[bytes], mimetype: str, file_name: str) -> Response:
    response = Response(content, mimetype=mimetype)
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"
    return response
