"""The attributes that are known to hold no content. Withholding drops every other."""

import re

from spanreel.model.conventions.plan import CONVENTIONS


def _keys(*fields: str) -> set[str]:
    return {key for convention in CONVENTIONS for field in fields for key in getattr(convention, field)}


LABELS = frozenset(
    _keys("kinds", "provider", "model", "request_model", "response_id", "tool_name", "agent_name", "task_id")
    | _keys("session", "person")
    | {
        *("project.id", "project_id", "openinference.project.name", "model", "model_name", "provider"),
        *("service.name", "service.namespace", "service.version", "service.instance.id"),
        *("deployment.environment", "deployment.environment.name", "cloud.provider", "cloud.region"),
        *("telemetry.sdk.name", "telemetry.sdk.language", "telemetry.sdk.version", "host.name"),
        *("server.address", "http.request.method", "http.method", "http.route", "url.scheme"),
        *("rpc.system", "rpc.service", "rpc.method", "db.system", "db.system.name", "db.operation.name"),
        *("error.type", "exception.type", "error_type", "error.code", "langfuse.observation.level"),
        *(
            "gen_ai.agent.id",
            "gen_ai.tool.call.id",
            "gen_ai.tool.type",
            "gen_ai.tool.status",
            "ai.toolCall.id",
        ),
        *(
            "gen_ai.output.type",
            "gen_ai.response.finish_reasons",
            "llm.finish_reason",
            "ai.response.finishReason",
        ),
        *("openai.response.service_tier", "anthropic.response.service_tier"),
        *("spanreel.failure_tag", "failure_tag", "failure.tag", "policy.action", "policy.decision"),
        *("test.status", "test.case.result.status", "test.suite.run.status"),
    }
)
"""Names, ids and codes. Their values are kept if they are short."""

_NUMBERS = (
    _keys("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
    | _keys("total_tokens", "turn_number")
    | {
        *(
            "http.response.status_code",
            "http.status_code",
            "status_code",
            "rpc.grpc.status_code",
            "server.port",
        ),
        *("exit_code", "process.exit.code", "returncode", "exception.escaped", "loop.detected"),
        *("operation.cost", "smolagents.max_steps", "spanreel.content_withheld"),
    }
)
_NUMBER_FAMILIES = (
    *("gen_ai.usage", "gen_ai.aggregated_usage", "gen_ai.cost", "gen_ai.request", "gen_ai.server"),
    *("gen_ai.client", "llm.token_count", "llm.usage", "llm.cost", "ai.usage", "anthropic.usage"),
)
NUMBERS = re.compile(
    "|".join([*map(re.escape, _NUMBERS), *(rf"{re.escape(family)}\.[\w.]+" for family in _NUMBER_FAMILIES)])
)
"""Counts, costs, times and flags. Any other value under such a key is dropped."""

FILTERABLE_NUMBERS = frozenset(_NUMBERS)
"""A family may also hold text, such as `gen_ai.request.stop_sequences`, which a filter would reveal."""

USAGE_DOCUMENTS = frozenset(("langfuse.observation.usage_details", "mlflow.chat.tokenUsage"))
"""JSON objects of token counts. Only their numbers are kept."""

METADATA = frozenset(_keys("metadata"))
"""JSON objects of an application's own. Only a session or person id in them is kept."""

RAW_RESPONSES = frozenset(
    ("output.value", "mlflow.spanOutputs", "gcp.vertex.agent.llm_response", "metadata.usage_object")
)
"""Content that a model call's numbers may have been read from."""
