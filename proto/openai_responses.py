"""Reads OpenAI's Responses API."""

from collections import defaultdict

from spanreel.model.facts import Usage
from spanreel.model.values import Attributes
from spanreel.proto.attachments import without_binary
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
from spanreel.proto.openai_chat import audio_part, file_part

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_BOOKKEEPING = ("type", "id", "call_id", "status", "name")
_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
}
"""The type of item that each adds to."""


def read_request(request: Attributes) -> ModelRequest:
    given, conversation = request.get("input"), request.get("conversation")
    return ModelRequest(
        model=as_text(request.get("model")),
        messages=_messages([{"role": "user", "content": given}] if as_text(given) else as_objects(given)),
        instructions=text_parts(request.get("instructions")),
        tools=[tool_definition(tool.get("type"), tool) for tool in as_objects(request.get("tools"))],
        parameters=parameters_of(request),
        user=as_text(request.get("safety_identifier") or request.get("user")),
        forces_tool=as_object(request.get("tool_choice")).get("type") == "function",
        previous_response_id=as_text(request.get("previous_response_id")),
        conversation_id=as_text(as_object(conversation).get("id", conversation)),
    )


def read_response(response: Attributes) -> ModelResponse:
    parts = [part for message in _messages(as_objects(response.get("output"))) for part in message.parts]
    answer = Message("assistant", parts)
    if response.get("status") == "incomplete":
        reason = as_text(as_object(response.get("incomplete_details")).get("reason"))
        answer.finish_reason = "content_filter" if reason == "content_filter" else "length"
    elif response.get("status") == "completed":
        answer.finish_reason = "tool_calls" if answer.parts_of("tool_call") else "stop"
    return ModelResponse(
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        choices=[answer] if parts else [],
        usage=_usage(as_object(response.get("usage"))),
        failure=failure_of(response),
    )


def _usage(usage: Attributes) -> Usage | None:
    if not usage:
        return None
    details = as_object(usage.get("input_tokens_details"))
    return Usage(
        input=as_count(usage.get("input_tokens")),
        output=as_count(usage.get("output_tokens")),
        cache_read=as_count(details.get("cached_tokens")),
        cache_write=as_count(details.get("cache_write_tokens")),
        reasoning=as_count(as_object(usage.get("output_tokens_details")).get("reasoning_tokens")),
    )


def _messages(items: list[Attributes]) -> list[Message]:
    """The items of one answer, such as its reasoning, its text and its calls, make one message."""
    messages: list[Message] = []
    for message in map(_item, items):
        if messages and message.role == messages[-1].role == "assistant":
            messages[-1].parts += message.parts
        else:
            messages.append(message)
    return messages


def _item(item: Attributes) -> Message:
    kind = as_text(item.get("type")) or "message"
    if kind == "message":
        role = as_text(item.get("role")) or "assistant"
        return Message("system" if role == "developer" else role, content_parts(item.get("content"), _block))
    if kind == "reasoning":
        blocks = as_objects(item.get("content")) or as_objects(item.get("summary"))
        return Message("assistant", [p for block in blocks for p in text_parts(block.get("text"), kind)])
    if kind.endswith("_call_output"):
        return Message("tool", [tool_result_part(item.get("call_id"), item.get("output"), _block)])
    details = {name: value for name, value in item.items() if name not in _BOOKKEEPING}
    if kind == "mcp_approval_response":
        return Message("tool", [tool_result_part(item.get("approval_request_id"), details, _block)])
    if not kind.endswith(("_call", "_approval_request")):
        return Message("assistant", [other_part(item)])
    name = item.get("name") or kind.removesuffix("_call")
    if kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments", item.get("input"))
    else:
        arguments = without_binary(details)
    # The provider runs a hosted tool itself, so its call has no id for the caller to answer to.
    form = "tool_call" if "call_id" in item or kind.endswith("_request") else "server_tool_call"
    return Message(
        "assistant", [tool_call_part(item.get("call_id") or item.get("id"), name, arguments, form)]
    )


def _block(block: Attributes) -> list[Part]:
    match block.get("type"):
        case "input_text" | "output_text" | "text":
            return text_parts(block.get("text"))
        case "refusal":
            return text_parts(block.get("refusal"))
        case "reasoning_text" | "summary_text":
            return text_parts(block.get("text"), "reasoning")
        case "input_image":
            return [file_part(block, "image")]
        case "input_file":
            return [file_part(block, "document")]
        case "input_audio":
            return [audio_part(as_object(block.get("input_audio")))]
    return [other_part(block)]


class _Assembler:
    """The last event normally holds the whole answer. The pieces serve a stream that never gets there."""

    def __init__(self) -> None:
        self.complete = False
        self._response: Attributes = {}
        self._items: dict[int, Attributes] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)

    def add(self, event: Attributes) -> bool:
        kind, index = as_text(event.get("type")), as_count(event.get("output_index"))
        if kind in _DELTAS:
            self._items.setdefault(index, {"type": _DELTAS[kind]})
            self._pieces[index].append(as_text(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[index] = as_object(event.get("item"))
            self._pieces.pop(index, None)
        elif kind == "error" or event.get("error"):
            self._response["error"] = event.get("error") or event
        elif "response" in event:
            self._response |= {k: v for k, v in as_object(event["response"]).items() if v is not None}
            self.complete |= kind in _ENDINGS
        return kind.endswith(".delta")

    def document(self) -> Attributes:
        for index, pieces in self._pieces.items():
            text, item = "".join(pieces), self._items[index]
            kind = "reasoning_text" if item.get("type") == "reasoning" else "output_text"
            item |= {"content": [{"type": kind, "text": text}], "arguments": text}
        output = self._response.get("output") if self.complete else None
        return {**self._response, "output": output or [self._items[index] for index in sorted(self._items)]}


API = ModelApi("responses", "openai", "/responses", read_request, read_response, _Assembler)
