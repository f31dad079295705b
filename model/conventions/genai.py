"""OpenTelemetry's GenAI conventions, current and older, and the general session and user attributes."""

from spanreel.model.conventions.convention import Convention, Keys, Source
from spanreel.model.facts import Role

OPERATIONS: dict[str, Role] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "embeddings"), "llm"),
    **dict.fromkeys(("chat.completions", "chat.streaming_completions", "responses"), "llm"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "invoke_graph", "invoke_swarm"), "agent"),
    **dict.fromkeys(("create_agent", "retrieval", "plan", "agent_step", "execute_event_loop_cycle"), "other"),
    "execute_tool": "tool",
}


def _usage(*names: str) -> Keys:
    return tuple(f"gen_ai.usage.{name}" for name in names)


GENAI = Convention(
    kinds={"gen_ai.operation.name": OPERATIONS, "mcp.method.name": {"tools/call": "tool"}},
    provider=("gen_ai.provider.name", "gen_ai.system"),
    model=("gen_ai.response.model",),
    request_model=("gen_ai.request.model",),
    response_id=("gen_ai.response.id",),
    tool_name=("gen_ai.tool.name",),
    agent_name=("gen_ai.agent.name", "gen_ai.workflow.name"),
    # An application sets session.id on purpose, whereas some frameworks invent a conversation id per run.
    session=("session.id", "gen_ai.conversation.id", "gen_ai.session.id"),
    person=("user.id", "enduser.id", "gen_ai.user.id", "enduser.pseudo.id", "user.hash"),
    input_tokens=_usage("input_tokens", "prompt_tokens"),
    output_tokens=_usage("output_tokens", "completion_tokens"),
    cache_read_tokens=_usage(
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
        "cached_tokens",
        "cached_input_tokens",
        "input_tokens.cached",
        "details.cache_read_tokens",
        "details.cache_read_input_tokens",
        "details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_tokens_details.cached_tokens",
    ),
    cache_write_tokens=_usage(
        "cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_write_input_tokens",
        "cache_creation_input_tokens",
        "cache_write_tokens",
        "cache_creation_tokens",
        "input_tokens.cache_write",
        "details.cache_write_tokens",
        "details.cache_creation_input_tokens",
    ),
    reasoning_tokens=_usage(
        "reasoning.output_tokens",
        "reasoning_tokens",
        "reasoning_output_tokens",
        "output_tokens.reasoning",
        "details.reasoning_tokens",
        "details.thoughts_tokens",
        "output_tokens_details.reasoning_tokens",
        "completion_tokens_details.reasoning_tokens",
        "experimental.reasoning_tokens",
    ),
    total_tokens=_usage("total_tokens"),
    inputs=(Source("gen_ai.input.messages"), Source("gen_ai.prompt", "indexed"), Source("gen_ai.prompt")),
    outputs=(
        Source("gen_ai.output.messages"),
        Source("gen_ai.completion", "indexed"),
        Source("gen_ai.completion"),
    ),
    instructions=(Source("gen_ai.system_instructions"),),
    tool_arguments=(Source("gen_ai.tool.call.arguments", "text"),),
    tool_result=(Source("gen_ai.tool.call.result", "text"),),
)
