"""Makes an OpenAPI 3.1 document from a table of operations, with schemas from the code's own types."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

Schema = dict[str, Any]
Shape = Any
"""A type that msgspec can describe, or a schema."""

JSON = "application/json"
NDJSON = "application/x-ndjson"
BYTES: Schema = {"type": "string", "format": "binary"}

_SCHEMAS = "#/components/schemas/"
_TRACE_V1 = "trace_v1."
_ERRORS = "An error. Only after a 503 is the same request worth sending again."


class Problem(Struct):
    code: str
    message: str


class Error(Struct):
    """The message says what was wrong, where, and what to do. It never quotes content."""

    error: Problem


class Parameter(NamedTuple):
    name: str
    shape: Shape
    description: str
    place: str = "query"


class Media(dict[str, Shape]):
    """Shapes by media type, for what is not only JSON. For NDJSON, the shape is that of each line."""


class Operation(NamedTuple):
    route: str
    """Such as `GET /runs/{run_id}`."""
    summary: str
    answer: Shape
    body: Shape = None
    parameters: Sequence[Parameter] = ()
    also: Mapping[int, str] = {}
    """Other statuses that come with the same answer, and what each means."""
    error: Shape = Error


class Access(NamedTuple):
    """What the server itself says of a route."""

    operation_id: str
    scopes: Sequence[str] | None
    """None when it needs no key."""


def trace_v1(name: str) -> Schema:
    """One of the definitions of the trace.v1 JSON Schema."""
    return {"$ref": f"{_SCHEMAS}{_TRACE_V1}{name}"}


def array(items: Shape) -> Schema:
    return {"type": "array", "items": items}


def any_of(*shapes: Shape) -> Schema:
    return {"anyOf": list(shapes)}


def record(**properties: Shape) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def document(
    groups: Mapping[str, Sequence[Operation]], access: Mapping[str, Access], version: str, root: str
) -> dict[str, Any]:
    """Leaves out the operations that `access` lacks, since this server does not serve them."""
    schemas = _Schemas()
    paths: dict[str, dict[str, Any]] = {}
    for tag, operations in groups.items():
        for operation in operations:
            if operation.route in access:
                method, path = operation.route.split()
                described = _operation(operation, access[operation.route], schemas)
                paths.setdefault(path, {})[method.lower()] = {"tags": [tag], **described}
    key = "One of `auth.keys`, with the scopes that the operation lists. Not needed if there are no keys."
    return {
        "openapi": "3.1.0",
        "info": {"title": "Spanreel", "version": version, "license": {"name": "Apache-2.0"}},
        "servers": [{"url": root or "/"}],
        "tags": [{"name": tag} for tag in groups],
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer", "description": key}},
        },
    }


def _operation(operation: Operation, access: Access, schemas: _Schemas) -> dict[str, Any]:
    in_path = "Percent-encoded, slashes too."
    parameters = [Parameter(name, str, in_path, "path") for name in re.findall(r"{(\w+)}", operation.route)]
    parameters += operation.parameters
    answer: dict[str, Any] = {"content": schemas.content(operation.answer, is_answer=True)}
    if any(parameter.name == "cursor" for parameter in parameters):
        link = 'The next page, with `rel="next"`, if there is one.'
        answer["headers"] = {"Link": {"description": link, "schema": {"type": "string"}}}
    statuses = {200: "Done.", **operation.also}
    described = {
        "operationId": access.operation_id,
        "summary": operation.summary,
        "security": [] if access.scopes is None else [{"key": list(access.scopes)}],
        "parameters": [
            {
                "name": name,
                "in": place,
                "required": place == "path",
                "description": description,
                "schema": schemas.of(shape, is_answer=False),
            }
            for name, shape, description, place in parameters
        ],
        "responses": {
            **{str(status): {"description": meaning, **answer} for status, meaning in statuses.items()},
            "default": {"description": _ERRORS, "content": schemas.content(operation.error, is_answer=True)},
        },
    }
    if operation.body is not None:
        described["requestBody"] = {
            "required": True,
            "content": schemas.content(operation.body, is_answer=False),
        }
    return described


class _Schemas:
    def __init__(self) -> None:
        published = Path(__file__).with_name("trace_v1.schema.json").read_text("utf-8")
        definitions = msgspec.json.decode(published.replace("#/$defs/", _SCHEMAS + _TRACE_V1))["$defs"]
        self.components: dict[str, Schema] = {_TRACE_V1 + name: each for name, each in definitions.items()}

    def content(self, shape: Shape, *, is_answer: bool) -> dict[str, Any]:
        media = shape if isinstance(shape, Media) else {JSON: shape}
        return {name: {"schema": self.of(each, is_answer=is_answer)} for name, each in media.items()}

    def of(self, shape: Shape, *, is_answer: bool) -> Any:
        """A schema may have types in the place of its parts."""
        if isinstance(shape, dict):
            return {key: self.of(part, is_answer=is_answer) for key, part in shape.items()}
        if isinstance(shape, list):
            return [self.of(part, is_answer=is_answer) for part in shape]
        if isinstance(shape, str | int):
            return shape
        [schema], components = msgspec.json.schema_components([shape], ref_template=_SCHEMAS + "{name}")
        for name, component in components.items():
            if is_answer:
                # A default lets a sender leave a field out, but an answer has it all the same.
                fields = component["properties"]
                component["required"] += [key for key, field in fields.items() if "default" in field]
            if self.components.setdefault(name, component) != component:
                raise TypeError(f"Two different types are named {name}.")
        return schema
