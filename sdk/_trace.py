"""A trace as the user's code holds it: the spans of one run, sent when its `with` block ends."""

import os
from collections import deque
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self
lazy import asyncio

from spanreel.model.batch import Artifact, Batch, Declaration
from spanreel.model.conventions.faults import is_pause
from spanreel.model.tree import NATIVE_ROOT_NAME
from spanreel.proto.trace_v1_wire import MAX_COUNT
from spanreel.sdk import _context, _values
from spanreel.sdk._artifact import describe_file
from spanreel.sdk._delivery import Delivery, log
from spanreel.sdk._span import Span, gather

_DECLARED = ("name", "task_id", "task_fingerprint", "agent_name", "model")
_ROOT_ATTRIBUTES = {"agent_name": "agent.name", "session_key": "session.id", "person_id": "user.id"}


class Trace:
    """One run of an agent. `ReplayClient.trace` makes it."""

    def __init__(self, delivery: Delivery, fields: dict[str, object], attributes: dict[str, Any]) -> None:
        given = {name: _values.text(value) for name, value in fields.items() if value is not None}
        self.trace_id = given.get("trace_id") or os.urandom(16).hex()
        self.attributes = attributes
        self.failure_tag: str | None = None
        """Set it to name the kind of failure yourself."""
        self.result: dict[str, Any] | None = None
        """The server's answer once the trace has ended, or None if it was not delivered."""
        self._delivery = delivery
        self._project_id = given.get("project_id", "")
        self._declared: dict[str, Any] = {name: given.get(name) for name in _DECLARED}
        on_root = {key: given[name] for name, key in _ROOT_ATTRIBUTES.items() if name in given}
        self._root = Span(self, NATIVE_ROOT_NAME, None, on_root)
        # Each use of these is one atomic step, so threads need no lock.
        self._open: dict[str, Span] = {}
        self._waiting: deque[Span | Artifact] = deque()
        self._described: BaseException | None = None
        self._closed = False
        self._lost = False

    @property
    def status(self) -> str:
        """`ok` unless an exception ends the trace. Set it to `blocked`, `timeout` or `error` yourself."""
        return self._root.status

    @status.setter
    def status(self, status: str) -> None:
        self._root.status = status

    def span(
        self,
        name: str | None = None,
        /,
        attributes: Mapping[str, Any] | None = None,
        *,
        parent_span_id: str | None = None,
        **more: Any,
    ) -> Span:
        """Starts a span inside the one that the calling code is in."""
        label = more.pop("name", "span") if name is None else name
        span = Span(self, label, parent_span_id or self._current().span_id, gather(attributes, more))
        self._open[span.span_id] = span
        return span

    def event(
        self,
        name: str | None = None,
        /,
        severity: str = "info",
        attributes: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        """Records an event on the span that the calling code is in."""
        self._current().event(name, severity, attributes, **more)

    def set(self, attributes: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Adds attributes to the run."""
        self.attributes.update(gather(attributes, more))

    def usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        total_cost_micros: int | None = None,
    ) -> None:
        """Declares totals for the whole run, which win over the sums of its spans."""
        given = {name: value for name, value in locals().items() if name != "self" and value is not None}
        for name, value in _values.attributes(given).items():
            if type(value) in (int, float) and 0 <= value <= MAX_COUNT:
                self._declared[name] = round(value)
            else:
                # Sending it would have the server refuse the whole run.
                log.warning("Spanreel ignored %s: it must be a number from 0 to %d.", name, MAX_COUNT)

    def artifact(
        self,
        path: str | os.PathLike[str],
        /,
        content: bytes | str | None = None,
        *,
        mime_type: str | None = None,
        **attributes: Any,
    ) -> None:
        """Records the size and SHA-256 of a file, or of `content` under that name. The bytes stay here."""
        self._waiting.append(describe_file(path, content, mime_type, _values.attributes(attributes)))
        self._send_if_late()

    def flush(self) -> None:
        """Sends what has been recorded so far, so that a long run can be watched and outlives a crash."""
        self._send(with_open=True, final=False)

    def __enter__(self) -> Self:
        _context.follow_threads()
        self._root.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, stack: TracebackType | None
    ) -> None:
        self._leave(error)
        self._close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, stack: TracebackType | None
    ) -> None:

        self._leave(error)
        try:
            sending = asyncio.get_running_loop().run_in_executor(None, self._close)
        except RuntimeError:  # Another async library, or a loop that is shutting down.
            self._close()
        else:
            await asyncio.shield(sending)

    def _leave(self, error: BaseException | None) -> None:
        self._root.__exit__(None, error, None)
        # A job that schedules its next run from inside a trace would otherwise keep every earlier one alive.
        self._described = self._root._outer = None

    def _close(self) -> None:
        self._closed = True
        answer = self._send(with_open=True, final=True)
        self.result = None if self._lost else answer

    def _current(self) -> Span:
        span = _context.current()
        while span is not None and span._trace is not self:
            span = span._outer
        return span or self._root

    def _ended(self, span: Span) -> None:
        if span is not self._root:
            self._waiting.append(span)
            self._open.pop(span.span_id, None)
            self._send_if_late()

    def _send_if_late(self) -> None:
        if self._closed and not self._lost:
            self._send(with_open=False, final=False)

    def _send(self, *, with_open: bool, final: bool) -> dict[str, Any] | None:
        # Open spans are listed first, so that one which ends meanwhile is in at least one of the lists.
        still_open = [*self._open.copy().values(), self._root] if with_open else []
        taken = []
        try:
            while True:
                taken.append(self._waiting.popleft())
        except IndexError:
            pass
        answer = self._delivery.send(self.trace_id, lambda: self._batch(taken + still_open, final), final)
        if answer is None and self._closed:
            self._lost = True
        elif answer is None:
            self._waiting.extendleft(reversed(taken))
        return answer

    def _batch(self, records: list[Span | Artifact], final: bool) -> Batch:
        declaration = Declaration(
            self._project_id,
            self.trace_id,
            "",
            start_ns=self._root._start_ns,
            attributes=gather(self.attributes, {}),
            **self._declared,
        )
        if final:
            root = self._root._record()
            # A framework that raises to wait for approval has not failed, as the server reads from the root.
            declaration.status = None if root.status == "error" and is_pause(root) else root.status
            declaration.end_ns = root.end_ns
            declaration.failure_tag = None if self.failure_tag is None else _values.text(self.failure_tag)
        return Batch(
            spans=[record._record() for record in records if isinstance(record, Span)],
            artifacts=[record for record in records if isinstance(record, Artifact)],
            declarations=[declaration],
        )


class Turn(Trace):
    """A trace that is one turn of a conversation. `ReplayClient.turn` makes it."""

    def respond(self, response: str | None) -> None:
        """Records the agent's answer, exactly as the person got it."""
        self._say("spanreel.turn.response", response)

    def _hear(self, user_text: object) -> None:
        if user_text is not None and not isinstance(user_text, str | int):
            # A replay would send the object's text form, system prompt and all, as what the person typed.
            kind = type(user_text).__name__
            log.warning("Spanreel can't replay this turn: user_text must be a str, and is a %s.", kind)
            self._root.set({"spanreel.turn.user_value": user_text})
            user_text = f"<elided: a {kind}, not text>"
        self._say("spanreel.turn.user_text", user_text)

    def _say(self, key: str, words: object) -> None:
        if words is not None:
            self._root.attributes[key] = _values.text(words)
