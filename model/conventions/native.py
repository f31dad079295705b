"""The names that `trace.v1` senders and Spanreel's own SDK use."""

from spanreel.model.conventions.convention import Convention, Source
from spanreel.model.facts import Role

SPAN_ROLES: dict[str, Role] = {"gen_ai.request": "llm", "tool.call": "tool", "agent.run": "agent"}

TURN = Convention(
    turn_number=("spanreel.turn.number",),
    inputs=(Source("spanreel.turn.user_text", "text"),),
    outputs=(Source("spanreel.turn.response", "text"),),
)
"""What an application states outright. It outranks everything a framework records."""

NATIVE = Convention(
    tool_name=("tool_name",),
    task_id=("task.id",),
    session=("session_id",),
    person=("user_id",),
    input_tokens=("input_tokens",),
    output_tokens=("output_tokens",),
    cache_read_tokens=("cache_read_tokens",),
    cache_write_tokens=("cache_write_tokens",),
    reasoning_tokens=("reasoning_tokens",),
    tool_arguments=tuple(
        Source(key, "text") for key in ("tool.arguments", "tool.input", "arguments", "args", "input")
    ),
    tool_result=tuple(Source(key, "text") for key in ("tool.result", "tool.output", "result", "output")),
)
