"""OpenInference, which instruments LangChain, LlamaIndex, CrewAI, the OpenAI Agents SDK and many more."""

from spanreel.model.conventions.convention import Convention, Source, parse_json
from spanreel.model.conventions.raw_response import add_response_details
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes, Value


def _by_mime_type(key: str) -> Source:
    def shape(value: Value, attributes: Attributes) -> Value:
        if attributes.get(f"{key}.mime_type") == "application/json" and isinstance(value, str):
            return parse_json(value) if value.startswith('"') else value
        return value

    return Source(f"{key}.value", "either", shape)


def _of_model_only(messages: Value, attributes: Attributes) -> Value:
    """On a LangChain chain these attributes hold the oldest message of its state, and nothing else."""
    return None if attributes.get("openinference.span.kind") == "CHAIN" else messages


def _read_raw_response(facts: Facts, attributes: Attributes) -> None:
    add_response_details(facts, attributes["output.value"])


def _drop_session_total(facts: Facts, attributes: Attributes) -> None:
    """A smolagents run reports the tokens of every run since the agent was made."""
    facts.usage = None


OPENINFERENCE = Convention(
    kinds={
        "openinference.span.kind": {
            **dict.fromkeys(("CHAIN", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"), "other"),
            "LLM": "llm",
            "EMBEDDING": "llm",
            "TOOL": "tool",
            "AGENT": "agent",
        }
    },
    provider=("llm.provider", "llm.system"),
    model=("llm.response.model_name", "llm.model_name", "embedding.model_name"),
    request_model=("llm.request.model_name",),
    tool_name=("tool.name",),
    agent_name=("agent.name",),
    metadata=("metadata",),
    input_tokens=("llm.token_count.prompt",),
    output_tokens=("llm.token_count.completion",),
    cache_read_tokens=(
        "llm.token_count.prompt_details.cache_read",
        "llm.token_count.prompt_details.cache_input",
    ),
    cache_write_tokens=("llm.token_count.prompt_details.cache_write",),
    reasoning_tokens=("llm.token_count.completion_details.reasoning",),
    total_tokens=("llm.token_count.total",),
    inputs=(Source("llm.input_messages", "indexed", _of_model_only), _by_mime_type("input")),
    outputs=(Source("llm.output_messages", "indexed"), _by_mime_type("output")),
    tool_arguments=(Source("input.value", "text"),),
    tool_result=(Source("output.value", "text"),),
    refine={"output.value": _read_raw_response, "smolagents.max_steps": _drop_session_total},
)

LLAMA_INDEX = Convention(
    scope="openinference.instrumentation.llama_index",
    not_calls=("._prepare_chat_with_tools", "._prepare_chat_with_tools_compat"),
)
