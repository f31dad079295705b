"""A span's messages and tool calls in one model, whatever convention recorded them."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.json import encode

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
from spanreel.model.values import Value

__all__ = ["Conversation", "Message", "Part", "RequestReader", "ToolIO", "conversation", "tool_io"]


class Conversation(Struct):
    input: list[Message]
    """Begins with the system instructions, where they are recorded."""
    output: list[Message]


class ToolIO(Struct):
    """None is not recorded."""

    arguments: str | None
    result: str | None


Read = Callable[[list[Value]], list[Message]]


def _read_all(raw_messages: list[Value]) -> list[Message]:
    return [message for message in map(read_message, raw_messages) if message.parts]


class RequestReader:
    """Reads only system and user messages. An agent repeats them in each call, so it remembers them."""

    def __init__(self) -> None:
        self._known: dict[bytes, list[Message]] = {}

    def __call__(self, raw_messages: list[Value]) -> list[Message]:
        wanted = [raw for raw in raw_messages if role_of(raw) in ("system", "user")]
        try:
            key = encode(wanted)
        except RecursionError:
            return _read_all(wanted)
        if key not in self._known:
            self._known[key] = _read_all(wanted)
        return self._known[key]


def conversation(
    span: Span, loose_events: Sequence[LooseEvent] = (), read_input: Read = _read_all
) -> Conversation:
    """Takes a whole span, not an outline. Loose events of other spans are passed over.

    Input or output that is no list of messages, such as a function's arguments, becomes one text message.
    """
    events = _events_of(span, loose_events)
    plan = plan_for(span.scope.name, span.attributes)
    asked = _messages(contents("inputs", plan, span.attributes, events), "user", read_input)
    if "system" not in [message.role for message in asked]:
        asked = _instructions(span, events) + asked
    answered = _messages(contents("outputs", plan, span.attributes, events), "assistant", _read_all)
    return Conversation(asked, answered)


def tool_io(span: Span, loose_events: Sequence[LooseEvent] = ()) -> ToolIO:
    return ToolIO(*tool_texts(span, _events_of(span, loose_events)))


def _events_of(span: Span, loose_events: Sequence[LooseEvent]) -> list[Event]:
    if not loose_events:
        return span.events
    own = [loose for loose in loose_events if loose.span_id == span.id]
    own.sort(key=lambda loose: (loose.event.time_ns, loose.position, loose.id))
    return [*span.events, *(loose.event for loose in own)]


def _messages(found: Iterator[Content], role: str, read: Read) -> list[Message]:
    fallback = ""
    for value, text, _ in found:
        if raw_messages := message_list(value):
            return read(raw_messages)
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
