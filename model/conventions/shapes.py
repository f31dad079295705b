"""One message model, and the reading of every provider's and framework's message shapes into it."""

from typing import Literal

import msgspec
from msgspec import Struct

from spanreel.model.values import Value

PartKind = Literal["text", "reasoning", "tool_call", "tool_result", "attachment"]


class Part(Struct, gc=False, omit_defaults=True):
    kind: PartKind
    text: str = ""
    """The words, a tool call's arguments or its result. An attachment's data is left out."""
    name: str | None = None
    """The tool, or the kind of attachment."""
    call_id: str | None = None
    media_type: str | None = None
    uri: str | None = None


class Message(Struct, gc=False):
    role: str
    """`system`, `user`, `assistant`, `tool`, or a sender's own word."""
    parts: list[Part]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if part.kind == "text")


ROLES = {
    name: role
    for role, names in {
        "system": "system developer systemmessage",
        "user": "user human humanmessage",
        "assistant": "assistant ai model chatbot aimessage aimessagechunk tool-call function_call reasoning",
        "tool": "tool function ipython toolmessage tool-response function_call_output",
    }.items()
    for name in names.split()
}

_PART_KINDS: dict[str, PartKind] = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("reasoning", "thinking", "redacted_thinking", "compaction"), "reasoning"),
    **dict.fromkeys(("tool_call", "tool-call", "tool_use", "function_call", "function"), "tool_call"),
    **dict.fromkeys(("tool_call_response", "tool-result", "tool_result"), "tool_result"),
    **dict.fromkeys(("function_call_output", "function_result", "tool-approval-response"), "tool_result"),
}

_PROVIDER_RUN_TOOLS: dict[str, PartKind] = {
    "server_tool_call": "tool_call",
    "server_tool_use": "tool_call",
    "server_tool_call_response": "tool_result",
    "web_search_tool_result": "tool_result",
}

_WRAPPED_PARTS: dict[str, PartKind] = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse", "tool_call"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    "reasoningContent": "reasoning",
}
"""Gemini and Bedrock name a part by its only key."""

_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_TOOL_NAMES = ("name", "toolName", "tool_name")
_ARGUMENTS = ("arguments", "input", "args", "tool_kwargs")
_RESULTS = ("response", "result", "output", "content")
_MESSAGE_LISTS = ("messages", "contents", "input", "output", "prompt")
_CONTENT = ("parts", "contents", "blocks", "content")


def as_text(value: Value) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return msgspec.json.encode(value).decode()
    except RecursionError:
        return "[nested too deeply]"


def first_of(fields: dict[str, Value], keys: tuple[str, ...]) -> Value:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def _name_in(fields: dict[str, Value], keys: tuple[str, ...]) -> str | None:
    value = first_of(fields, keys)
    return value if isinstance(value, str) else None


def role_of(raw: Value) -> str | None:
    """The role of a message in any shape, or None for what is no message."""
    if isinstance(raw, dict):
        name = raw.get("role")
        if isinstance(name, str):
            return ROLES.get(name) or ROLES.get(name.lower().removeprefix("messagerole."), name)
        name = raw.get("type")
        if name == "constructor" and isinstance(path := raw.get("id"), list) and path:
            name = path[-1]
        # A tool's definition and a bare tool call have the type "function" too.
        return ROLES.get(name.lower()) if isinstance(name, str) and name != "function" else None
    if isinstance(raw, list) and len(raw) == 2 and isinstance(raw[0], str):
        return ROLES.get(raw[0])
    return None


def message_list(value: Value) -> list[Value] | None:
    """The raw messages in a request, a response, a graph's state or a function's arguments."""
    for _ in range(4):
        if isinstance(value, list):
            if value and (role_of(value[-1]) or role_of(value[0])):
                return value
            value = value[0] if len(value) == 1 else None
        elif not isinstance(value, dict):
            return None
        elif role_of(value):
            return [value]
        elif isinstance(choices := value.get("choices") or value.get("candidates"), list):
            return [
                first_of(choice, ("message", "content")) for choice in choices if isinstance(choice, dict)
            ]
        else:
            inner = (value.get(key) for key in (*_MESSAGE_LISTS, "message", "content", "inputs", "outputs"))
            value = next((item for item in inner if item and isinstance(item, list | dict)), None)
    return None


def read_message(raw: Value) -> Message:
    role = role_of(raw) or "assistant"
    if not isinstance(raw, dict):
        pair: Value = raw
        return Message(role, read_parts(pair[1] if role_of(pair) else pair))
    if "role" not in raw:
        # LangChain wraps a message's fields, and the Responses API lists parts beside messages.
        if isinstance(fields := raw.get("kwargs") or raw.get("data"), dict):
            raw = fields
        elif str(raw.get("type")) in _PART_KINDS:
            return Message(role, read_parts(raw))
    parts = read_parts(next((raw[key] for key in _CONTENT if raw.get(key)), None))
    if role == "tool":
        call_id, name = _name_in(raw, _CALL_IDS), _name_in(raw, _TOOL_NAMES)
        parts = [
            Part("tool_result", part.text, name, call_id) if part.kind == "text" else part for part in parts
        ]
    elif isinstance(calls := raw.get("tool_calls"), list) and all(part.kind != "tool_call" for part in parts):
        parts += [_tool_part("tool_call", call) for call in calls if isinstance(call, dict)]
    if isinstance(reasoning := raw.get("reasoning_content"), str) and reasoning:
        parts.insert(0, Part("reasoning", reasoning))
    return Message(role, parts)


def read_parts(content: Value) -> list[Part]:
    parts = []
    for item in content if isinstance(content, list) else (content,):
        if isinstance(item, dict):
            part = _read_part(item)
            if part.text or part.kind not in ("text", "reasoning"):
                parts.append(part)
        elif item is not None and item != "":
            parts.append(Part("text", as_text(item)))
    return parts


def _read_part(raw: dict[str, Value]) -> Part:
    named = raw.get("type") or raw.get("block_type")
    if not isinstance(named, str):
        for key, wrapped in _WRAPPED_PARTS.items():
            if isinstance(inner := raw.get(key), dict):
                return _reasoning(inner) if wrapped == "reasoning" else _tool_part(wrapped, inner)
        named = "text" if raw.get("text") is not None else next(iter(raw), "text")
    kind = "reasoning" if raw.get("thought") is True else _PART_KINDS.get(named)
    if kind == "text":
        return Part("text", _flat_text(first_of(raw, ("content", "text", "refusal"))))
    if kind == "reasoning":
        return _reasoning(raw)
    if kind is not None:
        return _tool_part(kind, raw)
    if named in _PROVIDER_RUN_TOOLS:
        return _tool_part(_PROVIDER_RUN_TOOLS[named], raw)
    return _attachment(named, raw)


def _reasoning(raw: dict[str, Value]) -> Part:
    keys = ("thinking", "reasoning", "reasoningText", "text", "content", "summary")
    return Part("reasoning", _flat_text(first_of(raw, keys)))


def _flat_text(value: Value) -> str:
    """Text that may be wrapped in text blocks."""
    if isinstance(value, str):
        return value
    blocks = value if isinstance(value, list) else [value]
    if all(isinstance(block, dict) and isinstance(block.get("text"), str) for block in blocks):
        return "".join(block["text"] for block in blocks)
    return as_text(value)


def _tool_part(kind: PartKind, raw: dict[str, Value]) -> Part:
    for wrapper in ("tool_call", "function"):
        if isinstance(inner := raw.get(wrapper), dict):
            raw = raw | inner
    if kind == "tool_call":
        text = as_text(first_of(raw, _ARGUMENTS))
    else:
        result = first_of(raw, _RESULTS)
        if isinstance(result, dict) and result.keys() == {"type", "value"}:
            result = result["value"]
        text = _flat_text(result)
    return Part(kind, text, _name_in(raw, _TOOL_NAMES), _name_in(raw, _CALL_IDS))


def _attachment(kind: str, raw: dict[str, Value]) -> Part:
    fields = dict(raw)
    for inner in raw.values():
        if isinstance(inner, dict):
            fields |= inner
    uri = _name_in(fields, ("uri", "url", "file_uri", "fileUri", "file_id", "image_url"))
    media_type = _name_in(fields, ("mime_type", "mimeType", "media_type", "mediaType"))
    if uri and uri.startswith("data:"):
        media_type = media_type or uri[5:100].partition(";")[0]
        uri = None
    return Part("attachment", name=_name_in(raw, ("modality",)) or kind, media_type=media_type, uri=uri)
