"""Libraries that follow the GenAI conventions but for a few attributes or habits."""

from spanreel.model.conventions.convention import Convention, Source
from spanreel.model.conventions.shapes import role_of
from spanreel.model.conventions.usage import add_details
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes, Value


def _up_to_new_message(messages: Value, attributes: Attributes) -> Value:
    """`all_messages` goes on to the run's own answers, which are no part of its input."""
    index = attributes.get("pydantic_ai.new_message_index", 0)
    if not isinstance(messages, list) or type(index) is not int or not 0 <= index <= len(messages):
        return None
    answers = (at for at in range(index, len(messages)) if role_of(messages[at]) == "assistant")
    return messages[: next(answers, None)]


PYDANTIC_AI = Convention(
    agent_name=("agent_name",),
    input_tokens=("gen_ai.aggregated_usage.input_tokens",),
    output_tokens=("gen_ai.aggregated_usage.output_tokens",),
    cache_read_tokens=("gen_ai.aggregated_usage.cache_read.input_tokens",),
    cache_write_tokens=("gen_ai.aggregated_usage.cache_creation.input_tokens",),
    reasoning_tokens=("gen_ai.aggregated_usage.reasoning.output_tokens",),
    inputs=(Source("pydantic_ai.all_messages", "json", _up_to_new_message),),
    outputs=(Source("final_result", "text"),),
    tool_arguments=(Source("tool_arguments", "text"),),
    tool_result=(Source("tool_response", "text"),),
)


def _read_strands(facts: Facts, attributes: Attributes) -> None:
    if facts.role == "agent":
        # These counts are the sum over every run since the agent was made.
        facts.usage = None
    facts.reported_failure |= attributes.get("gen_ai.tool.status") == "error"


STRANDS = Convention(scope="strands", refine={"gen_ai.operation.name": _read_strands})

ANTHROPIC_SDK = Convention(trim_marks=("anthropic.content.truncated",))

OPENLIT_ANTHROPIC = Convention(scope="openlit.instrumentation.anthropic", input_excludes_cache=True)


def _read_litellm_usage(facts: Facts, attributes: Attributes) -> None:
    add_details(facts, attributes["metadata.usage_object"])


LITELLM = Convention(
    session=("metadata.session_id", "litellm.session_id"),
    person=("llm.user", "gen_ai.request.user", "metadata.user_api_key_end_user_id"),
    refine={"metadata.usage_object": _read_litellm_usage},
)
