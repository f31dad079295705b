"""Reads OpenAI's Chat Completions, as OpenAI and the servers that imitate it speak them."""

from collections import defaultdict

from spanreel.model.facts import Usage
from spanreel.model.values import Attributes, Value
from spanreel.proto.attachments import blob_part, linked_part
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

_ROLES = {"developer": "system", "function": "tool"}
_STREAMED_TEXT = ("content", "refusal", "reasoning_content", "reasoning")


def read_request(request: Attributes) -> ModelRequest:
    tools = [
        tool_definition(tool.get("type"), as_object(tool.get("function") or tool.get("custom")))
        for tool in as_objects(request.get("tools"))
    ]
    choice = as_object(request.get("tool_choice"))
    return ModelRequest(
        model=as_text(request.get("model")),
        messages=[_message(message) for message in as_objects(request.get("messages"))],
        tools=tools + [tool_definition(None, tool) for tool in as_objects(request.get("functions"))],
        parameters=parameters_of(request),
        user=as_text(request.get("safety_identifier") or request.get("user")),
        forces_tool="function" in choice or isinstance(request.get("function_call"), dict),
    )


def read_response(response: Attributes) -> ModelResponse:
    choices = []
    for choice in as_objects(response.get("choices")):
        message = _message({**as_object(choice.get("message")), "role": "assistant"})
        message.finish_reason = as_text(choice.get("finish_reason")) or None
        choices.append(message)
    return ModelResponse(
        id=as_text(response.get("id")),
        model=as_text(response.get("model")),
        choices=choices,
        usage=_usage(as_object(response.get("usage"))),
        failure=failure_of(response),
    )


def _usage(usage: Attributes) -> Usage | None:
    if usage.get("prompt_tokens") is None and usage.get("completion_tokens") is None:
        return None
    details = as_object(usage.get("prompt_tokens_details"))
    return Usage(
        input=as_count(usage.get("prompt_tokens")),
        output=as_count(usage.get("completion_tokens")),
        cache_read=as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        cache_write=as_count(details.get("cache_write_tokens")),
        reasoning=as_count(as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")),
    )


def _message(message: Attributes) -> Message:
    role, name = as_text(message.get("role")), as_text(message.get("name")) or None
    role = _ROLES.get(role, role)
    if role == "tool":
        call_id = message.get("tool_call_id") or name
        return Message(role, [tool_result_part(call_id, message.get("content"), _block)])
    parts = text_parts(message.get("reasoning_content") or message.get("reasoning"), "reasoning")
    parts += content_parts(message.get("content"), _block) + text_parts(message.get("refusal"))
    if audio := as_object(message.get("audio")):
        parts += text_parts(audio.get("transcript"))
        parts += [blob_part(audio["data"], "audio/*")] if "data" in audio else []
    for call in as_objects(message.get("tool_calls")):
        tool = as_object(call.get("function") or call.get("custom"))
        parts.append(
            tool_call_part(call.get("id"), tool.get("name"), tool.get("arguments", tool.get("input")))
        )
    if call := as_object(message.get("function_call")):
        # This older form has no ids, and its result names the function instead.
        parts.append(tool_call_part(call.get("name"), call.get("name"), call.get("arguments")))
    return Message(role, parts, name)


def _block(block: Attributes) -> list[Part]:
    kind = as_text(block.get("type"))
    inner = block.get(kind)
    match kind:
        case "text" | "refusal":
            return text_parts(inner)
        case "thinking" | "reasoning":
            pieces = [as_text(piece.get("text")) for piece in as_objects(inner)]
            return text_parts("".join(pieces) or inner or block.get("text"), "reasoning")
        case "image_url":
            return [linked_part(as_object(inner).get("url", inner), "image")]
        case "input_audio":
            return [audio_part(as_object(inner))]
        case "file":
            return [file_part(as_object(inner), "document")]
    return [other_part(block)]


def audio_part(audio: Attributes) -> Part:
    return blob_part(audio.get("data"), f"audio/{as_text(audio.get('format')) or '*'}")


def file_part(file: Attributes, modality: str) -> Part:
    data, url = as_text(file.get("file_data")), file.get("file_url") or file.get("image_url")
    if url or data.startswith("data:"):
        part = linked_part(url or data, modality)
    elif data:
        part = blob_part(data)
    else:
        part = {"type": "file", "modality": modality, "file_id": file.get("file_id")}
    return part | ({"filename": file["filename"]} if file.get("filename") else {})


class _Choice:
    def __init__(self) -> None:
        self.finish_reason: Value = None
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Value, Value, list[str]]] = []
        """The id, the name and the pieces of the arguments."""
        self._latest: dict[int, int] = {}

    def add(self, delta: Attributes) -> bool:
        texts = {name: delta[name] for name in _STREAMED_TEXT if as_text(delta.get(name))}
        if transcript := as_text(as_object(delta.get("audio")).get("transcript")):
            texts["content"] = transcript
        for block in as_objects(delta.get("content")):
            for part in _block(block):
                name = "content" if part["type"] == "text" else "reasoning"
                texts[name] = texts.get(name, "") + as_text(part.get("content"))
        for name, text in texts.items():
            self._texts[name].append(text)
        calls = as_objects(delta.get("tool_calls"))
        if old := as_object(delta.get("function_call")):
            calls.append({"id": old.get("name"), "function": old})
        for call in calls:
            self._add_call(call)
        return bool(texts or calls)

    def _add_call(self, call: Attributes) -> None:
        index, tool = as_count(call.get("index")), as_object(call.get("function") or call.get("custom"))
        at = self._latest.get(index)
        # Some servers give every call the index 0, and only a new id tells them apart.
        if at is None or (call.get("id") and tool.get("name") and call["id"] != self._calls[at][0]):
            at = self._latest[index] = len(self._calls)
            self._calls.append((None, None, []))
        call_id, name, pieces = self._calls[at]
        pieces.append(as_text(tool.get("arguments", tool.get("input"))))
        self._calls[at] = call_id or call.get("id"), name or tool.get("name"), pieces

    def document(self) -> Attributes:
        calls = [
            {"id": call_id, "function": {"name": name, "arguments": "".join(pieces)}}
            for call_id, name, pieces in self._calls
        ]
        message = {name: "".join(pieces) for name, pieces in self._texts.items()}
        return {"message": {**message, "tool_calls": calls}, "finish_reason": self.finish_reason}


class _Assembler:
    def __init__(self) -> None:
        self.complete = False
        self._top: Attributes = {}
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)

    def add(self, event: Attributes) -> bool:
        self._top |= {name: event[name] for name in ("id", "model", "usage", "error") if event.get(name)}
        output = False
        for each in as_objects(event.get("choices")):
            choice = self._choices[as_count(each.get("index"))]
            output |= choice.add(as_object(each.get("delta")))
            if each.get("finish_reason"):
                choice.finish_reason = each["finish_reason"]
                self.complete = all(other.finish_reason for other in self._choices.values())
        return output

    def document(self) -> Attributes:
        return {**self._top, "choices": [self._choices[index].document() for index in sorted(self._choices)]}


API = ModelApi("chat_completions", "openai", "/chat/completions", read_request, read_response, _Assembler)
