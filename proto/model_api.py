"""What every model API is read into: messages and parts in the form of the GenAI conventions.

Requests and answers come from any client and any server, so a field of the wrong type reads as absent.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import Struct

from spanreel.model.errors import BadInput
from spanreel.model.facts import Usage
from spanreel.model.values import Attributes, Value
from spanreel.proto.attachments import without_binary
from spanreel.proto.json_text import parse_json

Part = Attributes

_MAX_ARGUMENT_NESTING = 48
_MAX_TOKENS = 10**12
_PARAMETERS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "n": "choice.count",
    "frequency_penalty": "frequency_penalty",
    "presence_penalty": "presence_penalty",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stream": "stream",
}


class Message(Struct, omit_defaults=True):
    role: str
    parts: list[Part]
    name: str | None = None
    finish_reason: str | None = None

    def parts_of(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part["type"] == kind]

    @property
    def text(self) -> str:
        return "".join(part["content"] for part in self.parts_of("text"))


class ModelRequest(Struct, kw_only=True):
    model: str = ""
    messages: list[Message] = []
    instructions: list[Part] = []
    tools: list[Attributes] = []
    parameters: Attributes = {}
    """By their names under `gen_ai.request`."""
    user: str = ""
    """The end user, as the caller names them to the provider."""
    forces_tool: bool = False
    """The caller named the tool to call, which is a way to ask for a structured answer."""
    previous_response_id: str = ""
    conversation_id: str = ""


class ApiFailure(Struct):
    type: str
    message: str


class ModelResponse(Struct, kw_only=True):
    id: str = ""
    model: str = ""
    choices: list[Message] = []
    usage: Usage | None = None
    failure: ApiFailure | None = None
    paused: bool = False
    """The model has not finished, and expects to be called again."""


class Assembler(Protocol):
    """Puts a stream's events together into the document that an unstreamed call would have returned."""

    complete: bool

    def add(self, event: Attributes) -> bool:
        """Whether the event carried output."""

    def document(self) -> Attributes: ...


class ModelApi(Struct, frozen=True):
    name: str
    provider: str
    path_suffix: str
    read_request: Callable[[Attributes], ModelRequest]
    read_response: Callable[[Attributes], ModelResponse]
    assembler: Callable[[], Assembler]


def as_object(value: Value) -> Attributes:
    return value if isinstance(value, dict) else {}


def as_objects(value: Value) -> list[Attributes]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Value) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Value) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < _MAX_TOKENS else 0


def text_parts(value: Value, kind: str = "text") -> list[Part]:
    return [{"type": kind, "content": value}] if as_text(value) else []


def content_parts(content: Value, read_block: Callable[[Attributes], Iterable[Part]]) -> list[Part]:
    """Content is a string or a list of blocks, in all three APIs."""
    return text_parts(content) or [part for block in as_objects(content) for part in read_block(block)]


def tool_call_part(call_id: Value, name: Value, arguments: Value, kind: str = "tool_call") -> Part:
    """Arguments that are cut off, or are no JSON object, stay text."""
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        try:
            arguments = parse_json(arguments, _MAX_ARGUMENT_NESTING)
        except BadInput:
            arguments = str(arguments)
    return {"type": kind, "id": as_text(call_id), "name": as_text(name), "arguments": arguments}


def tool_result_part(call_id: Value, content: Value, read_block: Callable[[Attributes], list[Part]]) -> Part:
    if isinstance(content, list):
        parts = content_parts(content, read_block)
        content = parts[0]["content"] if len(parts) == 1 and parts[0]["type"] == "text" else parts
    return {"type": "tool_call_response", "id": as_text(call_id), "response": without_binary(content)}


def other_part(block: Attributes) -> Part:
    """A block of a type that is not known here keeps its fields."""
    return {**without_binary(block), "type": as_text(block.get("type")) or "unknown"}


def tool_definition(kind: Value, tool: Attributes) -> Attributes:
    """Only these fields, since the definition of a hosted tool may hold its credentials."""
    fields = {
        "type": as_text(kind) or "function",
        "name": tool.get("name") or tool.get("server_label"),
        "description": tool.get("description"),
        "parameters": tool.get("parameters") or tool.get("input_schema"),
    }
    return {name: value for name, value in fields.items() if value}


def parameters_of(request: Attributes) -> Attributes:
    found = {
        name: request[key] for key, name in _PARAMETERS.items() if isinstance(request.get(key), int | float)
    }
    stop = request.get("stop") or request.get("stop_sequences")
    if stop := [each for each in (stop if isinstance(stop, list) else [stop]) if as_text(each)]:
        found["stop_sequences"] = stop
    return found


def failure_of(document: Attributes) -> ApiFailure | None:
    error = document.get("error")
    if not error:
        return None
    fields = as_object(error)
    kind = as_text(fields.get("code")) or as_text(fields.get("type"))
    return ApiFailure(kind, as_text(fields.get("message")) or as_text(error))
