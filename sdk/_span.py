"""A span as the user's code holds it. Nothing here may raise into that code."""

import os
import traceback
from collections.abc import Mapping
from time import time_ns
from types import TracebackType
from typing import Any, Self

from spanreel.model import batch
from spanreel.model.facts import Facts
from spanreel.sdk import _context, _values
lazy from spanreel.sdk._trace import Trace

_USAGE_KEYS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "response_id": "gen_ai.response.id",
}
_NO_RESOURCE, _NO_SCOPE, _NO_FACTS = batch.Resource(), batch.Scope(), Facts()


def gather(mapping: object, keywords: dict[str, Any]) -> dict[str, Any]:
    """One copy of attributes given as a mapping, which allows dotted keys, and as keywords."""
    copied = _values.attributes(keywords)
    if mapping is None:
        return copied
    given = _values.attributes(mapping) if type(mapping) is dict else _values.snapshot(mapping)
    return (given if isinstance(given, dict) else {"attributes": given}) | copied


def _is_failure(error: BaseException) -> bool:
    clean_exit = isinstance(error, SystemExit) and not error.code
    return not (clean_exit or isinstance(error, GeneratorExit))


class Span:
    """One step of a trace. It starts when `Trace.span` makes it, and ends with its `with` block."""

    __slots__ = (
        "_attributes",
        "_end_ns",
        "_events",
        "_exposed",
        "_message",
        "_outer",
        "_start_ns",
        "_trace",
        "name",
        "parent_span_id",
        "span_id",
        "status",
    )

    def __init__(
        self, trace: Trace, name: str, parent_span_id: str | None, attributes: dict[str, Any]
    ) -> None:
        self.span_id = os.urandom(8).hex()
        self.parent_span_id = parent_span_id
        self.name = name
        self.status = "ok"
        """Set it to `blocked`, `timeout` or `error` for a bad ending that raises nothing."""
        self._attributes = attributes
        self._exposed = False
        self._trace = trace
        self._outer: Span | None = None
        self._events: list[batch.Event] = []
        self._message = ""
        self._end_ns: int | None = None
        self._start_ns = time_ns()

    @property
    def attributes(self) -> dict[str, Any]:
        """The span's attributes. What is put here directly is read when the span is sent."""
        self._exposed = True
        return self._attributes

    def set(self, attributes: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Adds attributes, as they are at this moment."""
        self._attributes.update(gather(attributes, more))

    def event(
        self,
        name: str | None = None,
        /,
        severity: str = "info",
        attributes: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        """Records something that happened now."""
        label = _values.text(more.pop("name", "event") if name is None else name)
        self._events.append(
            batch.Event(label, time_ns(), gather(attributes, more), "", _values.text(severity))
        )

    def usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        model: str | None = None,
        provider: str | None = None,
        response_id: str | None = None,
    ) -> None:
        """Marks this span as a model call. Input includes cached tokens, and output includes reasoning."""
        given = locals()
        self._attributes.setdefault("gen_ai.operation.name", "chat")
        self.set({key: given[name] for name, key in _USAGE_KEYS.items() if given[name] is not None})

    def end(self) -> None:
        """Ends a span that is used without `with`."""
        if self._end_ns is None:
            self._end_ns = time_ns()
            self._trace._ended(self)

    def __enter__(self) -> Self:
        if (outer := _context.current()) is not self:
            self._outer = outer
        _context.active.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, stack: TracebackType | None
    ) -> None:
        if error is not None and _is_failure(error):
            self._fail(error)
        # A generator may close its span late, or in another task, where a different span is current.
        inner = _context.active.get()
        while inner is not None and inner is not self:
            inner = inner._outer
        if inner is self:
            _context.active.set(self._outer)
        self.end()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, stack: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, stack)

    def _fail(self, error: BaseException) -> None:
        kind = type(error)
        type_name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        if self.status == "ok":
            self.status = "error"
        self._message = _values.text(error)
        self._attributes.setdefault("error.type", type_name)
        # One exception passes through every enclosing span, and is described once, where it began.
        if self._trace._described is not error:
            self._trace._described = error
            details = {
                "exception.type": type_name,
                "exception.message": self._message,
                "exception.stacktrace": _stack_text(error),
            }
            self.event("exception", "error", details)

    def _record(self) -> batch.Span:
        """A copy that redaction may change. The user may have put anything in the public fields."""
        return batch.Span(
            "",
            "",
            self.span_id,
            None if self.parent_span_id is None else _values.text(self.parent_span_id),
            _values.text(self.name),
            self._start_ns,
            self._end_ns,
            _values.text(self.status),
            _values.attributes(self._attributes) if self._exposed else self._attributes.copy(),
            _NO_RESOURCE,
            _NO_SCOPE,
            status_message=self._message,
            events=self._events.copy(),
            facts=_NO_FACTS,
        )


def _stack_text(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(error))
    except Exception:
        return ""
