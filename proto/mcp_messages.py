"""Reads the JSON-RPC lines of MCP's stdio transport, and writes the answers to calls that are refused."""

import json
import re
from collections.abc import Collection
from typing import NoReturn

import msgspec
from msgspec import Struct

from spanreel.model.errors import BadInput
from spanreel.model.settings import Limits
from spanreel.model.values import Attributes, Value
from spanreel.proto.attachments import blob_part, without_binary
from spanreel.proto.json_text import parse_json
from spanreel.proto.model_api import as_object, as_objects, as_text

RequestId = str | int | float | None

_MAX_NESTING = Limits().max_nesting * 2
_INVALID_REQUEST = -32600
_CONTROL = re.compile("[\x00-\x1f\x7f]").search
_SURROGATE = re.compile("[\ud800-\udfff]")
_META = "io.modelcontextprotocol/"


class ToolCall(Struct):
    name: str
    arguments: Value


class ToolResult(Struct):
    value: Value
    """Text where the tool gave only text. Images and other binary content are described."""
    error_type: str = ""
    error_message: str = ""
    structured: Value = None
    """Unless the text says the same."""
    form: str = ""
    """Set where the server has not finished: it needs input, or has started a task."""


class Message(Struct):
    fields: Attributes

    @property
    def id(self) -> RequestId:
        value = self.fields.get("id")
        return value if isinstance(value, str | int | float) else None

    @property
    def method(self) -> str:
        """As the most lenient server would read it."""
        return as_text(self.fields.get("method")).strip().lower()

    @property
    def params(self) -> Attributes:
        return as_object(self.fields.get("params"))

    @property
    def tool_call(self) -> ToolCall | None:
        if self.method != "tools/call":
            return None
        arguments = self.params.get("arguments")
        return ToolCall(as_text(self.params.get("name")), {} if arguments is None else arguments)

    @property
    def cancels(self) -> RequestId:
        named = self.params.get("requestId") if self.method == "notifications/cancelled" else None
        return named if isinstance(named, str | int | float) else None

    @property
    def client_name(self) -> str:
        return _party(self.params, "clientInfo")

    @property
    def server_name(self) -> str:
        return _party(as_object(self.fields.get("result")), "serverInfo")

    @property
    def is_response(self) -> bool:
        return "method" not in self.fields and ("result" in self.fields or "error" in self.fields)

    def tool_result(self) -> ToolResult:
        if error := as_object(self.fields.get("error")):
            return ToolResult(error, str(error.get("code", "error")), as_text(error.get("message")))
        result = as_object(self.fields.get("result"))
        if "content" not in result and (
            "task" in result or result.get("resultType", "complete") != "complete"
        ):
            return ToolResult(None, form=as_text(result.get("resultType")) or "task")
        blocks = as_objects(result.get("content"))
        text = "\n".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text")
        value: Value = text
        if any(block.get("type") != "text" for block in blocks):
            value = without_binary([_described(block) for block in blocks])
        structured = result.get("structuredContent")
        structured = None if structured is None or _repeats(structured, text) else without_binary(structured)
        if structured is not None and not blocks:
            value, structured = structured, None
        failure = ("tool_error", text) if result.get("isError") is True else ("", "")
        return ToolResult(value, *failure, structured)


def _repeats(structured: Value, text: str) -> bool:
    """Servers wrap a result that is no object in one."""
    forms = [structured, as_object(structured).get("result", structured)]
    try:
        return text in forms or parse_json(text, _MAX_NESTING) in forms
    except BadInput:
        return False


def _party(holder: Attributes, key: str) -> str:
    """Named in the handshake, or since 2026 in each message."""
    info = holder.get(key) or as_object(holder.get("_meta")).get(_META + key)
    return as_text(as_object(info).get("name"))[:200]


def _described(block: Attributes) -> Attributes:
    resource = as_object(block.get("resource"))
    if "blob" in resource:
        return blob_part(resource["blob"], resource.get("mimeType")) | {"uri": resource.get("uri")}
    return blob_part(block["data"], block.get("mimeType")) if "data" in block else block


def read_line(line: bytes) -> list[Message]:
    """The one message of a line, or those of its batch. Empty if it can't be read."""
    try:
        value = parse_json(line, _MAX_NESTING)
    except BadInput:
        return []
    return [Message(fields) for fields in as_objects(value if isinstance(value, list) else [value])]


def check_unambiguous(line: bytes, messages: list[Message]) -> None:
    """Raises `BadInput` unless every server would read the line as `read_line` did."""
    if not line.strip():
        return
    if b"\r" in line.rstrip():
        raise BadInput("it holds a carriage return, which ends the line for some servers")
    try:
        value = json.loads(line.decode(), object_pairs_hook=_unique_keys, parse_constant=_not_json)
    except ValueError, RecursionError:
        raise BadInput("it is not one JSON value in UTF-8") from None
    if len(messages) != (len(value) if isinstance(value, list) else 1):
        raise BadInput(f"it is not JSON-RPC, or is nested more than {_MAX_NESTING} levels deep")
    for message in messages:
        _check_spelling(message.fields, ("method", "params"))
        if "method" in message.fields:
            _check_name(message.fields["method"], "method")
        if call := message.tool_call:
            _check_spelling(message.params, ("name", "arguments"))
            _check_name(message.params.get("name"), "tool name")
            if not isinstance(call.arguments, dict):
                raise BadInput("its arguments are not an object")


def _unique_keys(pairs: list[tuple[str, Value]]) -> None:
    keys = {key if key.isascii() else _SURROGATE.sub("\ufffd", key) for key, _ in pairs}
    if len(keys) < len(pairs):
        raise BadInput("an object in it has the same key twice")
    if any("\0" in key for key in keys):
        raise BadInput("a key in it holds a NUL")


def _not_json(constant: str) -> NoReturn:
    raise ValueError


def _check_spelling(fields: Attributes, names: tuple[str, ...]) -> None:
    """Go and .NET match keys in any case."""
    if any(key not in names and key.upper().casefold() in names for key in fields):
        raise BadInput(f"it spells `{names[0]}` or `{names[1]}` in another case")


def _check_name(name: Value, what: str) -> None:
    if not isinstance(name, str) or _CONTROL(name):
        raise BadInput(f"its {what} is not plain text")


def without_members(batch: bytes, dropped: Collection[int]) -> bytes:
    """A checked batch less the messages at these positions. The others keep their bytes."""
    text, decoder, kept = batch.decode(), json.JSONDecoder(), []
    end = position = 0
    while (start := text.find("{", end)) >= 0:
        _, end = decoder.raw_decode(text, start)
        kept += [] if position in dropped else [text[start:end]]
        position += 1
    return f"[{','.join(kept)}]\n".encode() if kept else b""


def tool_error(request: Message, text: str) -> Attributes:
    """A result rather than a protocol error, so that the model reads the reason."""
    result: Attributes = {"content": [{"type": "text", "text": text}], "isError": True}
    if f"{_META}protocolVersion" in as_object(request.params.get("_meta")):
        result["resultType"] = "complete"
    return {"jsonrpc": "2.0", "id": request.id, "result": result}


def invalid_request(request_id: RequestId, text: str) -> Attributes:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": _INVALID_REQUEST, "message": text}}


def answer_line(answers: list[Attributes], request_line: bytes) -> bytes:
    """A batch is answered with a batch."""
    if not answers:
        return b""
    return msgspec.json.encode(answers if request_line.lstrip().startswith(b"[") else answers[0]) + b"\n"
