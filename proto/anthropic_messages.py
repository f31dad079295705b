"""Reads Anthropic's Messages API."""

from collections import defaultdict

from spanreel.model.facts import Usage
from spanreel.model.values import Attributes
from spanreel.proto.attachments import blob_part, linked_part, without_binary
from spanreel.proto.model_api import (
    Message,
    ModelApi,
    ModelRequest,
    ModelResponse,
    Part,
    as_count,
    as_object,
    as_objects,
    as_text,
    content_parts,
    failure_of,
    other_part,
    parameters_of,
    text_parts,
    tool_call_part,
    tool_definition,
    tool_result_part,
)

_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
}
"""The field that holds the piece, and the field of the block that it adds to."""


def read_request(request: Attributes) -> ModelRequest:
    return ModelRequest(
        model=as_text(request.get("model")),
        messages=[each for message in as_objects(request.get("messages")) for each in _messages(message)],
        instructions=content_parts(request.get("system"), _plain_block),
        tools=[tool_definition(tool.get("type"), tool) for tool in as_objects(request.get("tools"))],
        parameters=parameters_of(request),
        user=as_text(as_object(request.get("metadata")).get("user_id")),
        forces_tool=as_object(request.get("tool_choice")).get("type") == "tool",
    )


def read_response(response: Attributes) -> ModelResponse:
    parts, reason = content_parts(response.get("content"), _block), as_text(response.get("stop_reason"))
    return ModelResponse(
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        choices=[Message("assistant", parts, finish_reason=reason or None)] if parts or reason else [],
        usage=_usage(as_object(response.get("usage"))),
        failure=failure_of(response),
        paused=reason == "pause_turn",
    )


def _usage(usage: Attributes) -> Usage | None:
    if not usage:
        return None
    read, written = (as_count(usage.get(f"cache_{how}_input_tokens")) for how in ("read", "creation"))
    return Usage(
        # Anthropic's own input count leaves out what was cached.
        input=as_count(usage.get("input_tokens")) + read + written,
        output=as_count(usage.get("output_tokens")),
        cache_read=read,
        cache_write=written,
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("thinking_tokens")),
    )


def _messages(message: Attributes) -> list[Message]:
    """Tool results travel in a user's message here, and get one of their own."""
    whole = Message(as_text(message.get("role")), content_parts(message.get("content"), _block))
    results = whole.parts_of("tool_call_response")
    if not results:
        return [whole]
    rest = [part for part in whole.parts if part["type"] != "tool_call_response"]
    return [Message("tool", results)] + ([Message(whole.role, rest)] if rest else [])


def _block(block: Attributes) -> list[Part]:
    kind = as_text(block.get("type"))
    if kind.endswith("tool_use"):
        form = "tool_call" if kind == "tool_use" else "server_tool_call"
        return [tool_call_part(block.get("id"), block.get("name"), block.get("input"), form)]
    if kind == "tool_result":
        part = tool_result_part(block.get("tool_use_id"), block.get("content"), _plain_block)
        return [part | {"is_error": True} if block.get("is_error") else part]
    if kind.endswith("_tool_result"):
        response = without_binary(block.get("content"))
        return [{"type": "server_tool_call_response", "id": block.get("tool_use_id"), "response": response}]
    return _plain_block(block)


def _plain_block(block: Attributes) -> list[Part]:
    kind, source = block.get("type"), as_object(block.get("source"))
    match kind, source.get("type"):
        case "text", _:
            return text_parts(block.get("text"))
        case "thinking", _:
            return text_parts(block.get("thinking"), "reasoning")
        case "redacted_thinking", _:
            return []
        case _, "base64":
            return [blob_part(source.get("data"), source.get("media_type"))]
        case _, "url":
            return [linked_part(source.get("url"), as_text(kind))]
        case _, "file":
            return [{"type": "file", "modality": kind, "file_id": source.get("file_id")}]
    return [other_part(block)]


class _Assembler:
    def __init__(self) -> None:
        self.complete = False
        self._message: Attributes = {}
        self._blocks: dict[int, Attributes] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: Attributes) -> bool:
        index, delta = as_count(event.get("index")), as_object(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._message = as_object(event.get("message"))
            case "content_block_start":
                self._blocks[index] = as_object(event.get("content_block"))
            case "content_block_delta" if fields := _DELTAS.get(as_text(delta.get("type"))):
                self._blocks.setdefault(index, {"type": fields[1]})
                self._pieces[index, fields[1]].append(as_text(delta.get(fields[0])))
                return True
            case "message_delta":
                # The counts are totals so far, and a null one has not changed.
                counts = {k: v for k, v in as_object(event.get("usage")).items() if v is not None}
                self._message |= {**delta, "usage": as_object(self._message.get("usage")) | counts}
            case "message_stop":
                self.complete = True
            case "error":
                self._message["error"] = event.get("error")
        return False

    def document(self) -> Attributes:
        for (index, field), pieces in self._pieces.items():
            if text := "".join(pieces):
                self._blocks[index][field] = as_text(self._blocks[index].get(field)) + text
        blocks = [self._blocks[index] for index in sorted(self._blocks)]
        return {**self._message, "content": as_objects(self._message.get("content")) + blocks}


API = ModelApi("messages", "anthropic", "/v1/messages", read_request, read_response, _Assembler)
