"""OpenLLMetry (Traceloop). Its model spans use the GenAI attributes."""

from spanreel.model.conventions.convention import Convention, Source

_PROPERTY = "traceloop.association.properties."
_INPUT = Source("traceloop.entity.input", "json")
_OUTPUT = Source("traceloop.entity.output", "json")

OPENLLMETRY = Convention(
    kinds={
        "traceloop.span.kind": {"workflow": "agent", "agent": "agent", "task": "other", "tool": "tool"},
        "llm.request.type": dict.fromkeys(("chat", "completion", "embedding"), "llm"),
    },
    tool_name=("traceloop.entity.name",),
    agent_name=("traceloop.workflow.name",),
    session=tuple(_PROPERTY + name for name in ("session_id", "conversation_id", "chat_id", "thread_id")),
    person=(_PROPERTY + "user_id",),
    cache_read_tokens=("llm.usage.cache_read_input_tokens",),
    cache_write_tokens=("llm.usage.cache_creation_input_tokens",),
    reasoning_tokens=("llm.usage.reasoning_tokens",),
    total_tokens=("llm.usage.total_tokens",),
    inputs=(_INPUT,),
    outputs=(_OUTPUT,),
    tool_arguments=(_INPUT,),
    tool_result=(_OUTPUT,),
)
