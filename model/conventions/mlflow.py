"""MLflow Tracing, which encodes every attribute value as JSON, so that strings carry quotes."""

from spanreel.model.conventions.convention import Convention, Source, name_of, parse_json, parse_object
from spanreel.model.conventions.raw_response import add_response_details
from spanreel.model.conventions.usage import usage_in_object
from spanreel.model.facts import Facts, Role
from spanreel.model.values import Attributes

_TYPES: dict[str, Role] = {
    **dict.fromkeys(("CHAT_MODEL", "LLM", "EMBEDDING"), "llm"),
    **dict.fromkeys(("CHAIN", "RETRIEVER", "PARSER", "RERANKER", "MEMORY", "TASK", "GUARDRAIL"), "other"),
    "AGENT": "agent",
    "WORKFLOW": "agent",
    "TOOL": "tool",
}
_INPUT = Source("mlflow.spanInputs", "json")
_OUTPUT = Source("mlflow.spanOutputs", "json")


def _read(facts: Facts, attributes: Attributes) -> None:
    for name in ("model", "request_model", "provider", "session_key", "person_id", "tool_name"):
        if (quoted := getattr(facts, name)) and quoted.startswith('"'):
            setattr(facts, name, name_of(parse_json(quoted)))
    facts.usage = usage_in_object(parse_object(attributes.get("mlflow.chat.tokenUsage"))) or facts.usage
    add_response_details(facts, attributes.get(_OUTPUT.key))


MLFLOW = Convention(
    kinds={"mlflow.spanType": _TYPES | {f'"{name}"': role for name, role in _TYPES.items()}},
    provider=("mlflow.llm.provider",),
    model=("mlflow.llm.model",),
    session=("mlflow.trace.session",),
    person=("mlflow.trace.user",),
    inputs=(_INPUT,),
    outputs=(_OUTPUT,),
    tool_arguments=(_INPUT,),
    tool_result=(_OUTPUT,),
    refine={"mlflow.spanType": _read},
)
