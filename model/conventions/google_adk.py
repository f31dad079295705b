"""Google's Agent Development Kit, which before version 2 keeps content in Gemini's JSON shapes."""

from spanreel.model.conventions.convention import Convention, Source, name_of, parse_object
from spanreel.model.conventions.usage import usage_in_object
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes

_RESPONSE = "gcp.vertex.agent.llm_response"


def _read_response(facts: Facts, attributes: Attributes) -> None:
    if facts.tool_name == "(merged tools)":
        # This span only collects the results of parallel calls, each of which has a span of its own.
        facts.role, facts.tool_name = "other", None
    elif facts.role == "llm":
        response = parse_object(attributes[_RESPONSE])
        facts.model = facts.model or name_of(response.get("model_version"))
        facts.usage = usage_in_object(parse_object(response.get("usage_metadata"))) or facts.usage


GOOGLE_ADK = Convention(
    session=("gcp.vertex.agent.session_id",),
    inputs=(Source("gcp.vertex.agent.llm_request", "json"),),
    outputs=(Source(_RESPONSE, "json"),),
    tool_arguments=(Source("gcp.vertex.agent.tool_call_args", "text"),),
    tool_result=(Source("gcp.vertex.agent.tool_response", "text"),),
    refine={_RESPONSE: _read_response},
)
