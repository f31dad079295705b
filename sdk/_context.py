"""Knows which span the running code is in, and carries that into the threads that the code starts."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor
lazy from multiprocessing.pool import ThreadPool

lazy from spanreel.sdk._span import Span

_INHERITED = "_spanreel_span"
_THREAD_POOL_METHODS = (
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
)

active: ContextVar[Span | None] = ContextVar("spanreel_span", default=None)


def current() -> Span | None:
    return active.get() or getattr(threading.current_thread(), _INHERITED, None)


@functools.cache
def follow_threads() -> None:
    """Wraps the standard ways to hand work to a thread, none of which passes context variables on.

    Only the current span is passed, and outside a trace the wrappers change nothing.
    """

    start = threading.Thread.start

    @functools.wraps(start)
    def start_in_span(self: threading.Thread) -> None:
        if span := current():
            setattr(self, _INHERITED, span)
        start(self)

    threading.Thread.start = start_in_span  # type: ignore[method-assign]
    # A pool's threads outlive the span that started them, so each piece of work carries its own.
    _pass_span(ThreadPoolExecutor, "submit")
    for method in _THREAD_POOL_METHODS:
        _pass_span(ThreadPool, method)


def _pass_span(pool: type, method: str) -> None:
    hand_over = getattr(pool, method)

    @functools.wraps(hand_over)
    def hand_over_in_span(self: object, /, *args: Any, **kwargs: Any) -> Any:
        # InterpreterPoolExecutor is a subclass that pickles its work, and a span can't cross to it.
        if args and (span := current()) and _shares_memory(self):
            args = (functools.partial(_run_in, span, args[0]), *args[1:])
        return hand_over(self, *args, **kwargs)

    setattr(pool, method, hand_over_in_span)


def _shares_memory(pool: object) -> bool:
    return all(kind.__name__ != "InterpreterPoolExecutor" for kind in type(pool).__mro__)


def _run_in(span: Span, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = active.set(span)
    try:
        return work(*args, **kwargs)
    finally:
        active.reset(token)
