"""The attributes of Langfuse's SDKs."""

from spanreel.model.conventions.convention import Convention, Source, parse_object
from spanreel.model.conventions.usage import usage_in_object
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes

_USAGE = "langfuse.observation.usage_details"
_LEVEL = "langfuse.observation.level"
_INPUT = Source("langfuse.observation.input")
_OUTPUT = Source("langfuse.observation.output")


def _read_usage(facts: Facts, attributes: Attributes) -> None:
    usage = parse_object(attributes[_USAGE])
    # In Langfuse's own shape, and in Anthropic's, each token is in one bucket only.
    exclusive = "input" in usage or ("input_tokens" in usage and "cache_read_input_tokens" in usage)
    facts.usage = usage_in_object(usage, exclusive=exclusive) or facts.usage


def _read_level(facts: Facts, attributes: Attributes) -> None:
    facts.reported_failure |= attributes[_LEVEL] == "ERROR"


LANGFUSE = Convention(
    kinds={
        "langfuse.observation.type": {
            **dict.fromkeys(("chain", "retriever", "guardrail", "evaluator", "event"), "other"),
            "generation": "llm",
            "embedding": "llm",
            "tool": "tool",
            "agent": "agent",
        }
    },
    model=("langfuse.observation.model.name",),
    session=("langfuse.session.id",),
    person=("langfuse.user.id",),
    metadata=("langfuse.trace.metadata", "langfuse.observation.metadata"),
    inputs=(_INPUT, Source("langfuse.trace.input")),
    outputs=(_OUTPUT, Source("langfuse.trace.output")),
    tool_arguments=(Source(_INPUT.key, "text"),),
    tool_result=(Source(_OUTPUT.key, "text"),),
    refine={_USAGE: _read_usage, _LEVEL: _read_level},
)
