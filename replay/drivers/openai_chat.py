"""The `openai_chat` driver, for any endpoint that speaks OpenAI's Chat Completions."""

from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from spanreel.model.settings import Settings
from spanreel.model.values import Value
from spanreel.replay.destination import below
from spanreel.replay.driver import Channel, Driver, HeaderName, Reply, SendFailed, read_as

_PATH = "chat/completions"
_OWN_PARAMETERS = ("messages", "model", "stream", "n")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_WANTS_TOOLS = "asks its caller to run a tool. Register an endpoint that runs its own"
_UNFINISHED = {
    "length": "was cut off at the token limit. Raise that limit",
    "content_filter": "was stopped by a content filter. See the provider's log",
    "error": "ended in an error. See the provider's log",
    "tool_calls": _WANTS_TOOLS,
    "function_call": _WANTS_TOOLS,
}


class _Part(Struct):
    type: str = "text"
    text: str | None = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[Value] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class OpenAIChatDriver(Driver):
    """The endpoint keeps no state, so each request repeats this replay's own messages and replies."""

    class Config(Settings, frozen=True):
        model: str | None = None
        system: str | None = None
        parameters: dict[str, Value] = field(default_factory=dict)
        """More fields of the request, such as `temperature`."""
        credential_header: HeaderName | None = None
        """By default the credential is a bearer token."""

        def __post_init__(self) -> None:
            if taken := [name for name in _OWN_PARAMETERS if name in self.parameters]:
                raise ValueError(f"the driver sets `{taken[0]}` itself, so take it out of `parameters`")

    def send(self, channel: Channel, text: str, conversation: list[dict[str, str]] | None) -> Reply:
        config = self.config
        opening = [{"role": "system", "content": config.system}] if config.system else []
        messages = [*(conversation or opening), {"role": "user", "content": text}]
        whole_url = urlsplit(channel.url).path.rstrip("/").endswith(f"/{_PATH}")
        document = channel.deliver(
            channel.url if whole_url else below(channel.url, _PATH),
            config.parameters | ({"model": config.model} if config.model else {}) | {"messages": messages},
            text_at=("messages", -1, "content"),
            headers=channel.credential_headers(config.credential_header),
        )
        choice = read_as(_Completion, document, "a chat completion").choices[0]
        _drop_reasoning(document)
        ending = "tool_calls" if choice.message.tool_calls else choice.finish_reason
        if ending in _UNFINISHED:
            raise SendFailed("reply_incomplete", f"The reply {_UNFINISHED[ending]}.", document=document)
        content = choice.message.content or choice.message.refusal or []
        parts = [_Part(text=content)] if isinstance(content, str) else content
        texts = [part.text for part in parts if part.type == "text" and part.text is not None]
        return Reply(texts, document, [*messages, {"role": "assistant", "content": "".join(texts)}])


def _drop_reasoning(completion: Value) -> None:
    """These fields go whatever they hold. The scan that every reply gets knows only the usual shapes."""
    for choice in completion["choices"]:
        message = choice["message"] = {k: v for k, v in choice["message"].items() if k not in _REASONING}
        if isinstance(message.get("content"), list):
            message["content"] = [
                p for p in message["content"] if p.get("type") not in ("thinking", "reasoning")
            ]
