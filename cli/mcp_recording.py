"""Follows the tool calls between an MCP client and its server, as the spans of one run."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from spanreel.model.batch import Declaration, Event, Span
from spanreel.model.tool_policy import Decision
from spanreel.model.tree import NATIVE_ROOT_NAME
from spanreel.model.values import Attributes, Value
from spanreel.proto.attachments import without_binary
from spanreel.proto.mcp_messages import Message, RequestId, ToolCall, read_line

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
STRUCTURED_RESULT = "mcp.result.structured_content"

_MAX_OPEN_CALLS = 10_000
_MESSAGE_CHARACTERS = 2000
_ASKED_TO_STOP = (-1, -2, -15, 129, 130, 143)
"""The exit codes of SIGHUP, SIGINT and SIGTERM, with which clients end a server."""


@contextmanager
def _harmless() -> Iterator[None]:
    """A fault in recording must not end the relay. Only its type is told, since it may quote content."""
    try:
        yield
    except Exception as error:
        logging.getLogger(__name__).warning("Recording a message failed with %s.", type(error).__name__)


class Recording:
    """Safe to call from both relays. A server that is never asked for a tool leaves no run."""

    def __init__(
        self,
        submit: Callable[[Declaration, list[Span]], None],
        command_name: str,
        session_key: str | None,
        person_id: str | None,
    ) -> None:
        self._submit = submit
        self._run = Declaration("", secrets.token_hex(16), "", session_key=session_key, person_id=person_id)
        self._root = Span("", self._run.run_id, secrets.token_hex(8), None, NATIVE_ROOT_NAME, 0, None)
        self._command_name, self._server_name, self._client_name = command_name, "", ""
        self._open: dict[RequestId, list[Span]] = {}
        self._lock = threading.Lock()

    @_harmless()
    def sent(self, message: Message) -> None:
        self._client_name = self._client_name or message.client_name
        if message.cancels is not None:
            self._close(message.cancels, "cancelled", _as_message(message.params.get("reason")), "cancelled")

    @_harmless()
    def called(self, request_id: RequestId, call: ToolCall, decision: Decision, *, enforced: bool) -> None:
        now_ns = time.time_ns()
        blocked = enforced and decision.action == "deny"
        attributes: Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "mcp.method.name": "tools/call",
            "gen_ai.tool.name": call.name,
            ARGUMENTS: _as_text(without_binary(call.arguments)),
            **({} if request_id is None else {"jsonrpc.request.id": str(request_id)}),
        }
        # `action` is what happened. A policy that only records blocks nothing, whatever it would have done.
        decided: Attributes = {"action": "deny" if blocked else "allow", "rule": decision.rule}
        decided |= {"reason": decision.reason} if decision.reason else {}
        decided |= {"would_deny": True} if decision.action == "deny" and not blocked else {}
        event = Event("policy.decision", now_ns, decided, severity="warning" if blocked else "info")
        span_id, root = secrets.token_hex(8), self._root
        span = Span("", root.run_id, span_id, root.id, "tool.call", now_ns, None, "unset", attributes)
        span.events = [event]
        with self._lock:
            root.start_ns = root.start_ns or now_ns
            if blocked:
                span.end_ns, span.status, span.status_message = now_ns + 1, "blocked", decision.reason
            elif request_id is None or len(self._open) >= _MAX_OPEN_CALLS:
                span.end_ns = now_ns + 1
            else:
                self._open.setdefault(request_id, []).append(span)
            self._publish([span])

    @_harmless()
    def answered(self, line: bytes) -> None:
        if not self._open and (self._server_name or b"serverInfo" not in line):
            return
        for message in read_line(line):
            self._server_name = self._server_name or message.server_name
            if message.is_response and message.id in self._open:
                result = message.tool_result()
                outcome = {RESULT: _as_text(result.value), "mcp.result.type": result.form or None}
                outcome[STRUCTURED_RESULT] = _as_text(result.structured)
                status = "error" if result.error_type else "ok"
                self._close(message.id, status, _as_message(result.error_message), result.error_type, outcome)

    def end(self, exit_code: int) -> None:
        cause = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        while self._open:
            message = f"The server ended with {cause} before it answered."
            self._close(next(iter(self._open.copy()), None), "error", message, "server_exited")
        with self._lock:
            if self._root.start_ns and exit_code not in (0, *_ASKED_TO_STOP):
                self._root.status, self._root.status_message = "error", f"The server ended with {cause}."
                self._publish([])

    def _close(
        self,
        request_id: RequestId,
        status: str,
        message: str,
        error_type: str,
        outcome: Attributes | None = None,
    ) -> None:
        added = {**(outcome or {}), "error.type": error_type or None}
        with self._lock:
            waiting = self._open.get(request_id)
            if not waiting:
                return
            span = waiting.pop(0)
            if not waiting:
                del self._open[request_id]
            attributes = span.attributes | {key: value for key, value in added.items() if value is not None}
            ended = replace(span, end_ns=time.time_ns(), status=status, status_message=message)
            self._publish([replace(ended, attributes=attributes)])

    def _publish(self, spans: list[Span]) -> None:
        """Between calls the run reads as finished, since a client may stay idle for days, or be killed."""
        server_name = self._server_name or self._command_name
        root = replace(self._root, attributes={"mcp.server.name": server_name})
        if not self._open:
            root.end_ns = time.time_ns()
            root.status = "ok" if root.status == "unset" else root.status
        run = replace(self._run, name=f"mcp {server_name}", agent_name=self._client_name or None)
        self._submit(run, [*spans, root])


def _as_message(text: Value) -> str:
    """A long text is left to the result. Cutting it here could split a secret before it is redacted."""
    if not isinstance(text, str):
        return ""
    return text if len(text) <= _MESSAGE_CHARACTERS else "The tool failed. Its result says why."


def _as_text(value: Value) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
