"""What a failed span says about its failure: error types and messages, never stack frames."""

import re
from collections.abc import Iterator

from spanreel.model.batch import Span
from spanreel.model.values import Attributes

_TYPE_KEYS = ("error.type", "exception.type", "error_type", "error.code")
_MESSAGE_KEYS = ("exception.message", "error.message", "langfuse.observation.status_message", "error")
_MESSAGE_CHARACTERS = 2000
_FRAMES = re.compile(r'^(?:[ \t]+File "[^\n]*(?:\n    [^\n]*)*|[ \t]+at [^\n]*)', re.MULTILINE)

_PAUSE = re.compile(
    r"(?:[\w.]+\.)?(?:GraphInterrupt|NodeInterrupt|GraphBubbleUp|ParentCommand|Interrupt(?=\()|InterruptException"
    r"|ApprovalRequired|CallDeferred|WaitingForEvent)\b"
)
"""Exceptions with which frameworks wait for a person or hand over control."""


def texts_in(attributes: Attributes, keys: tuple[str, ...]) -> Iterator[str]:
    return (str(value) for key in keys if type(value := attributes.get(key)) in (str, int) and value)


def _stated(span: Span, keys: tuple[str, ...], bare_key: str) -> list[str]:
    """Earlier exception events may be attempts that were retried, so only the last one counts."""
    thrown = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    return [*texts_in(span.attributes, keys), *texts_in(thrown, (*keys, bare_key))]


def error_types(span: Span) -> list[str]:
    return [text[:200] for text in _stated(span, _TYPE_KEYS, "type")]


def error_messages(span: Span) -> list[str]:
    found = _stated(span, _MESSAGE_KEYS, "message")
    whole = [_FRAMES.sub("", text) for text in (span.status_message, *found) if text]
    return [text[:_MESSAGE_CHARACTERS] for text in whole]


def is_pause(span: Span) -> bool:
    stated = (*error_types(span), span.status_message, *texts_in(span.attributes, _MESSAGE_KEYS))
    return any(_PAUSE.match(text[:200]) for text in stated)
