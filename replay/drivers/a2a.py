"""The `a2a` driver: JSON-RPC in versions 1.0 and 0.3, with direct messages and tasks."""

import uuid
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from spanreel.model.settings import Settings
from spanreel.model.values import Value
from spanreel.replay.driver import Channel, Driver, HeaderName, Reply, SendFailed, read_as
from spanreel.replay.drivers.a2a_card import Endpoint, discover

_RUNNING = ("submitted", "working")
_ANSWERED = ("completed", "input-required")
_UNANSWERED = ("failed", "canceled", "rejected", "auth-required")
_THOUGHT_MARKS = ("adk_thought", "thought")
_FIRST_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 0.5


class _Version(Struct, frozen=True):
    send: str
    poll: str
    message: dict[str, str]
    part: dict[str, str]
    configuration: dict[str, bool]
    headers: dict[str, str]


_VERSIONS = {
    "1.0": _Version("SendMessage", "GetTask", {"role": "ROLE_USER"}, {}, {}, {"A2A-Version": "1.0"}),
    "0.3": _Version(
        "message/send",
        "tasks/get",
        {"kind": "message", "role": "user"},
        {"kind": "text"},
        {"blocking": True},
        {},
    ),
}


class _Part(Struct):
    text: str | None = None


class _Message(Struct, rename="camel"):
    parts: list[_Part] = []
    role: str = ""
    message_id: str = ""
    context_id: str | None = None


class _Artifact(Struct, rename="camel"):
    artifact_id: str = ""
    parts: list[_Part] = []


class _Status(Struct):
    state: str = ""
    message: _Message | None = None
    timestamp: str | None = None


class _Task(Struct, rename="camel"):
    id: str
    status: _Status
    context_id: str | None = None
    artifacts: list[_Artifact] | None = None

    @property
    def state(self) -> str:
        """In the spelling of 0.3."""
        return self.status.state.removeprefix("TASK_STATE_").lower().replace("_", "-")


class _RpcError(Struct):
    code: int


class _Answer(Struct):
    id: Value = None
    result: dict[str, Value] | None = None
    error: _RpcError | None = None


class _Conversation(Struct, frozen=True):
    endpoint: Endpoint
    context_id: str | None
    waiting: _Task | None = None
    """The task that asked for input, as it was then."""


class A2ADriver(Driver):
    class Config(Settings, frozen=True):
        credential_header: HeaderName | None = None
        """By default the header that the card names for an API key, or else a bearer token."""
        own_context_id: bool = False
        """Makes up the conversation's id, for an agent whose replies carry none."""

    def send(self, channel: Channel, text: str, conversation: _Conversation | None) -> Reply:
        if conversation is None:
            endpoint = discover(channel, self.config.credential_header)
            conversation = _Conversation(endpoint, str(uuid.uuid4()) if self.config.own_context_id else None)
        elif not conversation.context_id and not conversation.waiting:
            raise SendFailed(
                "protocol_error",
                "The agent's reply had no contextId, so the conversation can't go on. "
                "Have it return one, or set own_context_id to true in driver_config.",
            )
        document, result = _deliver(channel, conversation, text)
        pause = _FIRST_POLL_SECONDS
        while isinstance(result, _Task) and _is_unfinished(result, conversation.waiting):
            channel.pause(pause)
            pause = min(pause * 2, _LONGEST_POLL_SECONDS)
            document, result = _poll(channel, conversation.endpoint, result.id)
        context_id = conversation.context_id or result.context_id
        if result.context_id and result.context_id != context_id:
            detail = "The agent answered in another conversation than the one that it was asked to continue."
            raise SendFailed("protocol_error", f"{detail} Have it keep the contextId.", document=document)
        following = _Conversation(conversation.endpoint, context_id)
        if isinstance(result, _Message):
            return Reply(_said(result), document, following)
        if result.state not in _ANSWERED:
            state = result.state if result.state in _UNANSWERED else "in an unknown state"
            raise SendFailed(
                "reply_incomplete", f"The agent's task ended {state}. See its log.", document=document
            )
        waiting = result if result.state == "input-required" else None
        return Reply(_new_texts(result, conversation.waiting), document, replace(following, waiting=waiting))


def _deliver(channel: Channel, conversation: _Conversation, text: str) -> tuple[Value, _Message | _Task]:
    endpoint = conversation.endpoint
    version = _VERSIONS[endpoint.version]
    ids = {"contextId": conversation.context_id, "taskId": conversation.waiting and conversation.waiting.id}
    message = {
        "messageId": str(uuid.uuid4()),
        **version.message,
        **{name: id for name, id in ids.items() if id},
        "parts": [{**version.part, "text": text}],
    }
    request = _request(endpoint, version.send, message=message, configuration=version.configuration)
    path = ("params", "message", "parts", 0, "text")
    document = channel.deliver(endpoint.url, request, text_at=path, headers=_headers(channel, endpoint))
    return document, _result(request, document)


def _poll(channel: Channel, endpoint: Endpoint, task_id: str) -> tuple[Value, _Message | _Task]:
    request = _request(endpoint, _VERSIONS[endpoint.version].poll, id=task_id)
    document = channel.fetch(endpoint.url, request, headers=_headers(channel, endpoint))
    return document, _result(request, document)


def _request(endpoint: Endpoint, method: str, **params: Any) -> dict[str, Value]:
    tenant = {"tenant": endpoint.tenant} if endpoint.tenant else {}
    return {"jsonrpc": "2.0", "id": str(uuid.uuid4()), "method": method, "params": params | tenant}


def _headers(channel: Channel, endpoint: Endpoint) -> dict[str, str]:
    return _VERSIONS[endpoint.version].headers | channel.credential_headers(endpoint.credential_header)


def _result(request: dict[str, Value], document: Value) -> _Message | _Task:
    _drop_thoughts(document)
    answer = read_as(_Answer, document, "a JSON-RPC response")
    if answer.error:
        detail = f"The agent answered with the JSON-RPC error {answer.error.code}. See its log."
        raise SendFailed("protocol_error", detail, document=document)
    if answer.result is None or answer.id != request["id"]:
        detail = "The agent's answer is no result for this request. Check its URL and driver."
        raise SendFailed("protocol_error", detail, document=document)
    # 1.0 wraps what a message gave, but not a polled task. 0.3 wraps neither.
    result = answer.result.get("task") or answer.result.get("message") or answer.result
    if isinstance(result, dict) and "status" in result:
        return read_as(_Task, result, "an A2A task")
    if isinstance(result, dict) and result.keys() & {"parts", "messageId"}:
        return read_as(_Message, result, "an A2A message")
    detail = "The agent's answer is neither a message nor a task. Check its URL and driver."
    raise SendFailed("protocol_error", detail, document=document)


def _drop_thoughts(document: Value) -> None:
    """Google's ADK sends a model's hidden reasoning as marked text parts. They are no part of the answer."""
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if isinstance(value.get("parts"), list):
                value["parts"] = [part for part in value["parts"] if not _is_thought(part)]
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _is_thought(part: Value) -> bool:
    metadata = part.get("metadata") if isinstance(part, dict) else None
    return isinstance(metadata, dict) and any(metadata.get(mark) is True for mark in _THOUGHT_MARKS)


def _is_unfinished(task: _Task, before: _Task | None) -> bool:
    """A server that does not wait may first hand back the task just as the last turn left it."""
    return task.state in _RUNNING or task == before


def _new_texts(task: _Task, before: _Task | None) -> list[str]:
    """A task that spans turns still holds what it said in the earlier ones."""
    before = before if before and before.id == task.id else None
    known = {each.artifact_id: each.parts for each in before.artifacts or ()} if before else {}
    texts = []
    for artifact in task.artifacts or ():
        old = known.get(artifact.artifact_id, [])
        texts += _texts(artifact.parts[len(old) :] if artifact.parts[: len(old)] == old else artifact.parts)
    message = task.status.message
    if any(texts) or message is None or (before and message == before.status.message):
        return texts
    return _said(message)


def _said(message: _Message) -> list[str]:
    return [] if message.role in ("user", "ROLE_USER") else _texts(message.parts)


def _texts(parts: list[_Part]) -> list[str]:
    return [part.text for part in parts if part.text is not None]
