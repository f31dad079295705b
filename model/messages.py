"""A span's messages and tool calls in one model, whatever convention recorded them."""

from collections.abc import Container, Iterable, Iterator

from msgspec import Struct

from spanreel.model.batch import Event, LooseEvent, Span
from spanreel.model.conventions.content import Content, contents, decode, tool_texts
from spanreel.model.conventions.plan import plan_for
from spanreel.model.conventions.shapes import (
    Message,
    Part,
    as_text,
    message_list,
    read_message,
    read_parts,
    role_of,
)

__all__ = ["Conversation", "Message", "Part", "ToolIO", "conversation", "tool_io"]


class Conversation(Struct):
    input: list[Message]
    """Begins with the system instructions, where they are recorded."""
    output: list[Message]


class ToolIO(Struct):
    """None is not recorded."""

    arguments: str | None
    result: str | None


def conversation(
    span: Span, loose_events: Iterable[LooseEvent] = (), input_roles: Container[str] | None = None
) -> Conversation:
    """Takes a whole span, not an outline. Loose events of other spans are passed over.

    Input or output that is no list of messages, such as a function's arguments, becomes one text message.
    Given `input_roles`, input messages with any other role are not even read.
    """
    events = _events_of(span, loose_events)
    plan = plan_for(span.scope.name, span.attributes)
    asked = _messages(contents("inputs", plan, span.attributes, events), "user", input_roles)
    if (input_roles is None or "system" in input_roles) and all(
        message.role != "system" for message in asked
    ):
        asked[:0] = _instructions(span, events)
    return Conversation(asked, _messages(contents("outputs", plan, span.attributes, events), "assistant"))


def tool_io(span: Span, loose_events: Iterable[LooseEvent] = ()) -> ToolIO:
    return ToolIO(*tool_texts(span, _events_of(span, loose_events)))


def _events_of(span: Span, loose_events: Iterable[LooseEvent]) -> list[Event]:
    own = [loose for loose in loose_events if loose.span_id == span.id]
    own.sort(key=lambda loose: (loose.event.time_ns, loose.position, loose.id))
    return [*span.events, *(loose.event for loose in own)]


def _messages(found: Iterator[Content], role: str, only: Container[str] | None = None) -> list[Message]:
    fallback = ""
    for value, text, _ in found:
        if raw_messages := message_list(value):
            wanted = (raw for raw in raw_messages if only is None or role_of(raw) in only)
            return [message for message in map(read_message, wanted) if message.parts]
        if value or value is None:
            fallback = fallback or text or as_text(value)
    return [Message(role, [Part("text", fallback)])] if fallback else []


def _instructions(span: Span, events: list[Event]) -> list[Message]:
    for attributes in (span.attributes, *(event.attributes for event in events)):
        for source in plan_for("", attributes).instructions:
            value, text, _ = decode(source, attributes)
            if parts := read_parts(text if value is None else value):
                return [Message("system", parts)]
    return []
