"""Writes one step of an agent's run in each tracing convention."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Written = tuple[str, dict[str, str | int]]


@dataclass
class Step:
    role: str
    name: str
    input: list[dict[str, Any]]
    output: dict[str, Any]
    provider: str = ""
    response_id: str = ""
    usage: tuple[int, int, int] = (0, 0, 0)
    """Input, output and cached tokens."""
    session: str = ""
    person: str = ""

    @property
    def identity(self) -> dict[str, str | int]:
        return {"session.id": self.session, "user.id": self.person} if self.session else {}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parts(message: dict[str, Any]) -> dict[str, Any]:
    if "tool" in message:
        part = {"type": "tool_call", "id": message["id"], "name": message["tool"]}
        part["arguments"] = message["arguments"]
    elif message["role"] == "tool":
        part = {"type": "tool_call_response", "id": message["id"], "response": message["text"]}
    else:
        part = {"type": "text", "content": message["text"]}
    return {"role": message["role"], "parts": [part]}


def _chat(message: dict[str, Any]) -> dict[str, Any]:
    if "tool" not in message:
        return {"role": message["role"], "content": message["text"]}
    function = {"name": message["tool"], "arguments": _json(message["arguments"])}
    call = {"id": message["id"], "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}


def _plain_io(step: Step) -> tuple[str, str]:
    first = step.input[0]
    return _json(first["arguments"]) if step.role == "tool" else first["text"], step.output["text"]


def genai(step: Step) -> Written:
    operation = {"llm": "chat", "tool": "execute_tool", "agent": "invoke_agent"}[step.role]
    attributes: dict[str, str | int] = {"gen_ai.operation.name": operation, **step.identity}
    if step.role == "tool":
        arguments, result = _plain_io(step)
        attributes |= {
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": step.output["id"],
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
    else:
        attributes["gen_ai.input.messages"] = _json([_parts(message) for message in step.input])
        attributes["gen_ai.output.messages"] = _json([_parts(step.output)])
    if step.role == "agent":
        attributes["gen_ai.agent.name"] = step.name
    if step.role == "llm":
        attributes |= {
            "gen_ai.provider.name": step.provider,
            "gen_ai.request.model": step.name,
            "gen_ai.request.max_tokens": 4096,
            "gen_ai.response.model": step.name,
            "gen_ai.response.id": step.response_id,
            "gen_ai.usage.input_tokens": step.usage[0],
            "gen_ai.usage.output_tokens": step.usage[1],
            "gen_ai.usage.cache_read.input_tokens": step.usage[2],
        }
    return f"{operation} {step.name}", attributes


def openinference(step: Step) -> Written:
    attributes: dict[str, str | int] = {"openinference.span.kind": step.role.upper(), **step.identity}
    if step.role != "llm":
        attributes["input.value"], attributes["output.value"] = _plain_io(step)
        attributes[f"{step.role}.name"] = step.name
        return step.name, attributes
    for side, messages in (("input", step.input), ("output", [step.output])):
        for index, message in enumerate(messages):
            at = f"llm.{side}_messages.{index}.message"
            attributes[f"{at}.role"] = message["role"]
            if "tool" in message:
                attributes[f"{at}.tool_calls.0.tool_call.function.name"] = message["tool"]
                attributes[f"{at}.tool_calls.0.tool_call.function.arguments"] = _json(message["arguments"])
            else:
                attributes[f"{at}.content"] = message["text"]
    return "ChatCompletion", attributes | {
        "llm.provider": step.provider,
        "llm.model_name": step.name,
        "llm.token_count.prompt": step.usage[0],
        "llm.token_count.completion": step.usage[1],
        "llm.token_count.prompt_details.cache_read": step.usage[2],
    }


def openllmetry(step: Step) -> Written:
    if step.role == "llm":
        return f"{step.provider}.chat", genai(step)[1]
    kind = "tool" if step.role == "tool" else "workflow"
    given, returned = _plain_io(step)
    return f"{step.name}.{kind}", step.identity | {
        "traceloop.span.kind": kind,
        "traceloop.entity.name": step.name,
        "traceloop.entity.input": _json({"args": [given], "kwargs": {}}),
        "traceloop.entity.output": _json(returned),
    }


def vercel(step: Step) -> Written:
    name = {"llm": "ai.generateText.doGenerate", "tool": "ai.toolCall", "agent": "ai.generateText"}[step.role]
    attributes: dict[str, str | int] = {"ai.operationId": name, **step.identity}
    if step.role == "tool":
        attributes["ai.toolCall.args"], attributes["ai.toolCall.result"] = _plain_io(step)
        return name, attributes | {"ai.toolCall.name": step.name}
    messages = [_chat(message) for message in step.input]
    attributes["ai.response.text"] = step.output.get("text", "")
    if step.role == "agent":
        return name, attributes | {"ai.prompt": _json({"messages": messages})}
    return name, attributes | {
        "ai.prompt.messages": _json(messages),
        "ai.model.provider": f"{step.provider}.chat",
        "ai.response.model": step.name,
        "ai.response.id": step.response_id,
        "ai.usage.inputTokens": step.usage[0],
        "ai.usage.outputTokens": step.usage[1],
        "ai.usage.cachedInputTokens": step.usage[2],
    }


def langfuse(step: Step) -> Written:
    at = "langfuse.observation"
    kind = "generation" if step.role == "llm" else step.role
    attributes: dict[str, str | int] = {f"{at}.type": kind, **step.identity}
    if step.role != "llm":
        attributes[f"{at}.input"], attributes[f"{at}.output"] = _plain_io(step)
        return step.name, attributes
    usage = {"prompt_tokens": step.usage[0], "completion_tokens": step.usage[1]}
    return "OpenAI-generation", attributes | {
        f"{at}.input": _json({"messages": [_chat(message) for message in step.input]}),
        f"{at}.output": _json(_chat(step.output)),
        f"{at}.model.name": step.name,
        f"{at}.usage_details": _json(usage | {"prompt_tokens_details": {"cached_tokens": step.usage[2]}}),
    }


def mlflow(step: Step) -> Written:
    values: dict[str, Any] = {"mlflow.spanType": "CHAT_MODEL" if step.role == "llm" else step.role.upper()}
    if step.role == "llm":
        values["mlflow.spanInputs"] = {"messages": [_chat(message) for message in step.input]}
        values["mlflow.spanOutputs"] = {"id": step.response_id, "choices": [{"message": _chat(step.output)}]}
        values["mlflow.llm.model"] = step.name
        keys = ("input_tokens", "output_tokens", "cache_read_input_tokens")
        values["mlflow.chat.tokenUsage"] = dict(zip(keys, step.usage, strict=True))
    else:
        given, values["mlflow.spanOutputs"] = _plain_io(step)
        values["mlflow.spanInputs"] = {"message": given}
    return step.name, step.identity | {key: _json(value) for key, value in values.items()}


def _gemini(message: dict[str, Any]) -> dict[str, Any]:
    if "tool" in message:
        return {
            "role": "model",
            "parts": [{"function_call": {"name": message["tool"], "args": message["arguments"]}}],
        }
    if message["role"] == "tool":
        return {"role": "user", "parts": [{"function_response": {"response": {"result": message["text"]}}}]}
    return {"role": "user" if message["role"] == "user" else "model", "parts": [{"text": message["text"]}]}


def google_adk(step: Step) -> Written:
    if step.role != "llm":
        return genai(step)
    system, *contents = step.input
    request = {"config": {"system_instruction": system["text"]}, "contents": [_gemini(m) for m in contents]}
    response = {"model_version": step.name, "content": _gemini(step.output)}
    return "call_llm", {
        "gen_ai.request.model": step.name,
        "gcp.vertex.agent.llm_request": _json(request),
        "gcp.vertex.agent.llm_response": _json(response),
        "gen_ai.usage.input_tokens": step.usage[0],
        "gen_ai.usage.output_tokens": step.usage[1],
    }


DIALECTS: dict[str, Callable[[Step], Written]] = {
    write.__name__: write
    for write in (genai, openinference, openllmetry, vercel, langfuse, mlflow, google_adk)
}
