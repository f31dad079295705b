"""Writes a proxied call as spans: the request, the tools whose results it brought, and the run's root."""

import re
from collections.abc import Iterator
from hashlib import blake2b

import msgspec

from spanreel.collector.receivers.llm_proxy_conversations import Placement
from spanreel.collector.receivers.llm_proxy_credentials import Credentials
from spanreel.collector.receivers.llm_proxy_reading import ProxiedCall
from spanreel.model.batch import PARENT_IS_REMOTE, Resource, Scope, Span
from spanreel.model.values import Attributes, Value

_RESOURCE = Resource({"service.name": "llm_proxy"})
_SCOPE = Scope("spanreel.llm_proxy")
_INTERNAL, _CLIENT = 1, 3
_KEPT_HEADER = re.compile(
    r"(?:x-)?request-id|retry-after(?:-ms)?|(?:x|anthropic)-ratelimit-[a-z-]+"
).fullmatch
_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read.input_tokens",
    "cache_write": "cache_creation.input_tokens",
    "reasoning": "reasoning.output_tokens",
}
_PROVIDERS = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "deepseek.com": "deepseek",
    "x.ai": "x_ai",
    "openrouter.ai": "openrouter",
    "together.xyz": "together",
    "fireworks.ai": "fireworks",
    "perplexity.ai": "perplexity",
    "cerebras.ai": "cerebras",
}
"""By domain. One model has different prices at different providers."""


def spans_of(call: ProxiedCall, placement: Placement) -> list[Span]:
    return list(_Writer(call, placement).spans())


class _Writer:
    def __init__(self, call: ProxiedCall, placement: Placement) -> None:
        self._call, self._capture, self._placement = call, call.capture, placement
        self._link, self._turn = placement.link, placement.link.turn
        self._credentials = Credentials(call.capture.headers, call.capture.query)

    def spans(self) -> Iterator[Span]:
        # Whoever owns a trace records its root and its tools, which would otherwise count twice.
        if not self._turn.joined:
            yield from self._tools()
            if self._link.ended_run or self._placement.reopens:
                yield self._root()
        yield self._request()

    def _root(self) -> Span:
        end_ns = self._capture.end_ns if self._link.ended_run else None
        attributes = {"gen_ai.operation.name": "invoke_agent", **self._identity()}
        span = self._span("agent.run", self._turn.parent_id, self._turn.start_ns, end_ns, attributes)
        span.parent_id = None
        span.status = "error" if self._call.failure else "ok" if end_ns else "unset"
        return span

    def _tools(self) -> Iterator[Span]:
        """A tool ran between the answer that asked for it and the request that has its result."""
        placement, end_ns = self._placement, self._capture.start_ns
        asked_by = placement.asked_by
        start_ns = min(asked_by.end_ns, end_ns) if asked_by else end_ns
        calls = {part["id"]: part for part in placement.tool_calls}
        for position, result in enumerate(placement.tool_results):
            asked = calls.get(result["id"], {})
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": asked.get("name"),
                "gen_ai.tool.call.id": result["id"],
                "gen_ai.tool.call.arguments": _as_text(asked.get("arguments")),
                "gen_ai.tool.call.result": _as_text(result["response"]),
            }
            # Results that are sent again replace their spans.
            seed = f"{(asked_by or self._link).span_id} {position}".encode()
            # A nanosecond apart, calls that were asked for together keep their order.
            start = min(start_ns + position + 1, end_ns)
            span = self._span(
                "tool.call", blake2b(seed, digest_size=8).hexdigest(), start, end_ns, attributes
            )
            span.status = "error" if result.get("is_error") else "ok"
            yield span

    def _request(self) -> Span:
        call, capture = self._call, self._capture
        attributes = {**self._identity(), **self._asked(), **self._answered()}
        span = self._span("gen_ai.request", self._link.span_id, capture.start_ns, capture.end_ns, attributes)
        span.kind, span.status = _CLIENT, "error" if call.failure else "ok"
        if call.failure:
            span.attributes["error.type"] = self._credentials.from_error(call.failure.type) or "_OTHER"
            span.status_message = self._credentials.from_error(call.failure.message)
        if self._turn.joined and not self._link.awaits:
            # The caller's spans may never come here, and then the call that ends the turn stands as its root.
            span.flags = PARENT_IS_REMOTE
        return span

    def _identity(self) -> Attributes:
        capture, request = self._capture, self._call.request
        # In a caller's trace, a session that is only inferred takes the attribute that yields to all others.
        inferred = (
            "session_id" if self._turn.joined and not request.conversation_id else "gen_ai.conversation.id"
        )
        return {
            "session.id": capture.session_key,
            inferred: request.conversation_id or (None if capture.session_key else self._turn.session_key),
            "user.id": capture.person_id or request.user,
            # Without a history in the request, only a number can show that a turn is missing.
            "spanreel.turn.number": self._turn.number if request.previous_response_id else None,
        }

    def _asked(self) -> Attributes:
        capture, request = self._capture, self._call.request
        upstream = capture.upstream
        domains = (name for domain, name in _PROVIDERS.items() if f".{upstream.host}".endswith(f".{domain}"))
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": next(domains, capture.api.provider),
            "gen_ai.request.model": request.model,
            **{f"gen_ai.request.{name}": value for name, value in request.parameters.items()},
            "gen_ai.request.previous_response.id": request.previous_response_id,
            "gen_ai.system_instructions": _as_text(request.instructions or None),
            "gen_ai.input.messages": _as_text(request.messages or None),
            "gen_ai.tool.definitions": _as_text(request.tools or None),
            "server.address": upstream.host,
            "server.port": upstream.port,
            "user_agent.original": capture.headers.get("user-agent"),
            "spanreel.proxy.upstream": upstream.name,
            "spanreel.proxy.api": capture.api.name,
            "spanreel.proxy.unread": self._call.unread,
        }

    def _answered(self) -> Attributes:
        call, capture, response = self._call, self._capture, self._call.response
        usage = msgspec.structs.asdict(response.usage) if response.usage else {}
        first_chunk_ns = capture.answer[0][0] if call.streamed and capture.answer else None
        reasons = [choice.finish_reason for choice in response.choices if choice.finish_reason]
        headers = capture.answer_headers
        return {
            "http.response.status_code": capture.status,
            **{f"http.response.header.{name}": [headers[name]] for name in headers if _KEPT_HEADER(name)},
            "gen_ai.response.id": response.id,
            "gen_ai.response.model": response.model,
            "gen_ai.response.finish_reasons": reasons or None,
            "gen_ai.response.time_to_first_chunk": self._seconds_until(first_chunk_ns),
            "gen_ai.server.time_to_first_token": self._seconds_until(call.first_token_ns),
            "gen_ai.output.messages": _as_text(response.choices or None),
            **{
                f"gen_ai.usage.{_USAGE[name]}": count
                for name, count in usage.items()
                if count or name in ("input", "output")
            },
        }

    def _seconds_until(self, time_ns: int | None) -> float | None:
        return None if time_ns is None else max(time_ns - self._capture.start_ns, 0) / 1e9

    def _span(self, name: str, span_id: str, start_ns: int, end_ns: int | None, given: Attributes) -> Span:
        attributes = {key: self._clean(value) for key, value in given.items() if value not in (None, "")}
        for key in ("session.id", "user.id"):
            if key in attributes and attributes[key] != given[key]:
                # Some gateways name a person by their key. A marker would make all such people one.
                attributes[key] = f"key-{blake2b(given[key].encode(), digest_size=16).hexdigest()}"
        return Span(
            self._capture.project_id,
            self._turn.run_id,
            span_id,
            self._turn.parent_id,
            name,
            start_ns,
            end_ns,
            attributes=attributes,
            resource=_RESOURCE,
            scope=_SCOPE,
            kind=_INTERNAL,
        )

    def _clean(self, value: Value) -> Value:
        if isinstance(value, list):
            return [self._credentials.from_content(text) for text in value]
        return self._credentials.from_content(value) if isinstance(value, str) else value


def _as_text(value: Value) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
