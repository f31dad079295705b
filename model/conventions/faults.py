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


def _places(span: Span) -> list[Attributes]:
    """Earlier exception events may be attempts that were retried, so only the last one counts."""
    exceptions = [event.attributes for event in span.events if event.name == "exception"]
    return [span.attributes, *exceptions[-1:]]


def error_types(span: Span) -> list[str]:
    return [text[:200] for attributes in _places(span) for text in texts_in(attributes, _TYPE_KEYS)]


def error_messages(span: Span) -> list[str]:
    found = [text for attributes in _places(span) for text in texts_in(attributes, _MESSAGE_KEYS)]
    whole = [_FRAMES.sub("", text) for text in (span.status_message, *found) if text]
    return [text[:_MESSAGE_CHARACTERS] for text in whole]


def is_pause(span: Span) -> bool:
    return any(_PAUSE.match(text) for text in (*error_types(span), span.status_message[:200]))
