"""The demo's tool-using agent. Its model is a script; its instrumentation is the real OpenTelemetry SDK."""

import json
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer, use_span

from spanreel.cli.demo_script import SYSTEM_PROMPT, Scene, ToolStep

MODELS = {"gpt-5-mini": "openai", "claude-sonnet-4-5": "anthropic"}

_TOOL_DEFINITION_TOKENS = 1024


class Conversation:
    """Keeps its own clock, so that a day of runs is recorded in a moment."""

    def __init__(
        self, tracer: Tracer, clock_ns: int, session: str, person: str | None, model: str = "gpt-5-mini"
    ) -> None:
        self._tracer, self.clock_ns, self._model = tracer, clock_ns, model
        self._identity = {"session.id": session} | ({"user.id": person} if person else {})
        self._history: list[dict[str, Any]] = []
        self._jitter = random.Random(clock_ns)

    def turn(self, scene: Scene, parent: Context | None = None) -> None:
        asked = _message("user", type="text", content=scene.question)
        self._history.append(asked)
        attributes = {"gen_ai.agent.name": "support", "task.id": scene.task, **self._identity}
        with suppress(Exception), self._span("invoke_agent", "support", attributes, parent) as root:
            root.set_attribute("gen_ai.input.messages", json.dumps([asked]))
            for number, step in enumerate(scene.steps, 1):
                call_id = f"call_{len(self._history)}"
                self._ask_model(
                    _message(
                        "assistant", type="tool_call", id=call_id, name=step.name, arguments=step.arguments
                    )
                )
                try:
                    outcome = self._use_tool(step, call_id)
                except OSError as error:
                    if number == len(scene.steps):
                        raise
                    outcome = {"error": str(error)}
                self._history.append(
                    _message("tool", type="tool_call_response", id=call_id, response=outcome)
                )
            if scene.model_error and scene.steps:
                raise scene.model_error
            answer = _message("assistant", type="text", content=scene.answer)
            self._ask_model(answer, scene.model_error)
            root.set_attribute("gen_ai.output.messages", json.dumps([answer]))

    def _ask_model(self, reply: dict[str, Any], error: Exception | None = None) -> None:
        prompt = json.dumps([_message("system", type="text", content=SYSTEM_PROMPT), *self._history])
        attributes = {
            "gen_ai.provider.name": MODELS[self._model],
            "gen_ai.request.model": self._model,
            "gen_ai.input.messages": prompt,
        }
        with self._span("chat", self._model, attributes) as span:
            self._pass(0.2 if error else 0.9)
            if error:
                raise error
            span.set_attributes(
                {
                    "gen_ai.response.id": f"resp_{secrets.token_hex(8)}",
                    "gen_ai.response.model": self._model,
                    "gen_ai.output.messages": json.dumps([reply]),
                    "gen_ai.usage.input_tokens": _TOOL_DEFINITION_TOKENS + len(prompt) // 4,
                    "gen_ai.usage.cache_read.input_tokens": _TOOL_DEFINITION_TOKENS
                    * (len(self._history) > 1),
                    "gen_ai.usage.output_tokens": len(json.dumps(reply)) // 4,
                }
            )
        self._history.append(reply)

    def _use_tool(self, step: ToolStep, call_id: str) -> Any:
        attributes = {
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(step.arguments),
        }
        with self._span("execute_tool", step.name, attributes) as span:
            self._pass(0.004)
            decision = {"action": "deny" if step.denied_by else "allow", "rule": step.denied_by or "default"}
            span.add_event("policy.decision", decision, self.clock_ns)
            if step.denied_by:
                raise PermissionError(f"Denied by the rule {step.denied_by}")
            self._pass(step.seconds)
            if step.error:
                raise step.error
            span.set_attribute("gen_ai.tool.call.result", json.dumps(step.result))
        return step.result

    @contextmanager
    def _span(
        self, operation: str, subject: str, attributes: dict[str, str], parent: Context | None = None
    ) -> Iterator[Span]:
        attributes = {"gen_ai.operation.name": operation, **attributes}
        span = self._tracer.start_span(
            f"{operation} {subject}", parent, attributes=attributes, start_time=self.clock_ns
        )
        try:
            with use_span(span, record_exception=False, set_status_on_exception=False):
                self._pass(0.003)
                yield span
        except Exception as error:
            kind = type(error).__name__
            span.set_attribute("error.type", kind)
            span.set_status(StatusCode.ERROR, str(error))
            span.add_event(
                "exception", {"exception.type": kind, "exception.message": str(error)}, self.clock_ns
            )
            raise
        finally:
            self._pass(0.002)
            span.end(self.clock_ns)

    def _pass(self, seconds: float) -> None:
        self.clock_ns += int(seconds * self._jitter.uniform(1, 1.6) * 10**9)


def _message(role: str, **part: Any) -> dict[str, Any]:
    return {"role": role, "parts": [part]}
