"""The Vercel AI SDK's own `ai.*` attributes. From version 7 it uses the GenAI ones for all but identity."""

from spanreel.model.conventions.convention import Convention, Keys, Source, parse_json
from spanreel.model.facts import Facts, Role
from spanreel.model.values import Attributes, Value

_OPERATIONS: dict[str, Role] = {"ai.toolCall": "tool"}
for _function, _step in {
    "generateText": "doGenerate",
    "generateObject": "doGenerate",
    "streamText": "doStream",
    "streamObject": "doStream",
    "embed": "doEmbed",
    "embedMany": "doEmbed",
}.items():
    _OPERATIONS[f"ai.{_function}"] = "other" if _step == "doEmbed" else "agent"
    _OPERATIONS[f"ai.{_function}.{_step}"] = "llm"


def _metadata(*names: str) -> Keys:
    return tuple(
        f"{group}.{name}" for name in names for group in ("ai.telemetry.metadata", "ai.settings.context")
    )


def _prompt(value: Value, attributes: Attributes) -> Value:
    return value.get("messages") or value.get("prompt") if isinstance(value, dict) else value


def _response(_: Value, attributes: Attributes) -> Value:
    calls = parse_json(attributes.get("ai.response.toolCalls"))
    text = attributes.get("ai.response.text") or attributes.get("ai.response.object")
    return [{"role": "assistant", "content": text, "tool_calls": calls}]


def _drop_api_from_provider(facts: Facts, attributes: Attributes) -> None:
    """The SDK names a provider together with its API, as in `openai.responses`."""
    facts.provider = facts.provider and facts.provider.partition(".")[0]


VERCEL = Convention(
    kinds={"ai.operationId": _OPERATIONS},
    provider=("ai.model.provider",),
    model=("ai.response.model",),
    request_model=("ai.model.id",),
    response_id=("ai.response.id",),
    tool_name=("ai.toolCall.name",),
    agent_name=("ai.telemetry.functionId",),
    session=_metadata("sessionId", "session_id", "conversationId", "chatId", "threadId"),
    person=_metadata("userId", "user_id"),
    input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens"),
    cache_read_tokens=("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    cache_write_tokens=("ai.usage.inputTokenDetails.cacheWriteTokens",),
    reasoning_tokens=("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
    total_tokens=("ai.usage.totalTokens",),
    inputs=(Source("ai.prompt.messages", "json"), Source("ai.prompt", "json", _prompt)),
    outputs=tuple(
        Source(f"ai.response.{name}", "text", _response) for name in ("text", "object", "toolCalls")
    ),
    tool_arguments=(Source("ai.toolCall.args", "text"),),
    tool_result=(Source("ai.toolCall.result", "json"),),
    refine={"ai.model.provider": _drop_api_from_provider},
)
