"""A span's messages and tool calls in one model, whatever convention recorded them."""

from collections.abc import Container, Iterator, Sequence
from typing import cast

from msgspec import Struct

from spanreel.model.batch import Event, LooseEvent, Span
from spanreel.model.conventions.content import Content, contents, decode, tool_texts
from spanreel.model.conventions.convention import Source, parse_json
from spanreel.model.conventions.plan import Plan, plan_for
from spanreel.model.conventions.shapes import (
    Message,
    Part,
    as_text,
    message_list,
    read_message,
    read_parts,
    role_of,
)
from spanreel.model.values import Attributes, Value

__all__ = ["Conversation", "Message", "Part", "Requests", "ToolIO", "conversation", "tool_io"]

_REQUEST_ROLES = ("system", "user")


class Conversation(Struct):
    input: list[Message]
    """Begins with the system instructions, where they are recorded."""
    output: list[Message]


class ToolIO(Struct):
    """None is not recorded."""

    arguments: str | None
    result: str | None


class Requests:
    """Reads the system and user messages of one model call after another.

    Each call of an agent repeats the input of the one before, so only what it adds to that is parsed.
    """

    def __init__(self) -> None:
        self._opening: str | None = None
        """How the JSON of a longer list of the last call's messages starts."""
        self._messages: list[Message] = []

    def read(self, plan: Plan, attributes: Attributes, events: list[Event]) -> list[Message]:
        text = _plain_json(plan.inputs[0], attributes) if plan.inputs else ""
        opening = self._opening
        if opening and text.startswith(opening) and (added := parse_json(f"[{text[len(opening) :]}")):
            self._messages = self._messages + _read(cast(list[Value], added), _REQUEST_ROLES)
        elif isinstance(whole := parse_json(text), list) and whole and role_of(whole[0]):
            self._messages = _read(whole, _REQUEST_ROLES)
        else:
            return _messages(contents("inputs", plan, attributes, events), "user", _REQUEST_ROLES)
        self._opening = f"{text[:-1]},"
        return self._messages


def _plain_json(source: Source, attributes: Attributes) -> str:
    """The attribute, if it looks like a JSON list that needs no reshaping."""
    text = attributes[source.key] if source.encoding in ("json", "either") and not source.shape else None
    return text if isinstance(text, str) and text[:1] == "[" and text[-1] == "]" else ""


def conversation(
    span: Span, loose_events: Sequence[LooseEvent] = (), requests: Requests | None = None
) -> Conversation:
    """Takes a whole span, not an outline. Loose events of other spans are passed over.

    Input or output that is no list of messages, such as a function's arguments, becomes one text message.
    Given `requests`, the input is only what that reads.
    """
    events, attributes = _events_of(span, loose_events), span.attributes
    plan = plan_for(span.scope.name, attributes)
    if requests:
        asked = requests.read(plan, attributes, events)
    else:
        asked = _messages(contents("inputs", plan, attributes, events), "user")
    if "system" not in [message.role for message in asked]:
        asked = _instructions(span, events) + asked
    return Conversation(asked, _messages(contents("outputs", plan, attributes, events), "assistant"))


def tool_io(span: Span, loose_events: Sequence[LooseEvent] = ()) -> ToolIO:
    return ToolIO(*tool_texts(span, _events_of(span, loose_events)))


def _events_of(span: Span, loose_events: Sequence[LooseEvent]) -> list[Event]:
    if not loose_events:
        return span.events
    own = [loose for loose in loose_events if loose.span_id == span.id]
    own.sort(key=lambda loose: (loose.event.time_ns, loose.position, loose.id))
    return [*span.events, *(loose.event for loose in own)]


def _messages(found: Iterator[Content], role: str, only: Container[str] | None = None) -> list[Message]:
    fallback = ""
    for value, text, _ in found:
        if raw_messages := message_list(value):
            return _read(raw_messages, only)
        if value or value is None:
            fallback = fallback or text or as_text(value)
    return [Message(role, [Part("text", fallback)])] if fallback else []


def _read(raw_messages: list[Value], only: Container[str] | None) -> list[Message]:
    return [
        message
        for raw in raw_messages
        if (only is None or role_of(raw) in only) and (message := read_message(raw)).parts
    ]


def _instructions(span: Span, events: list[Event]) -> list[Message]:
    for attributes in (span.attributes, *(event.attributes for event in events)):
        for source in plan_for("", attributes).instructions:
            value, text, _ = decode(source, attributes)
            if parts := read_parts(text if value is None else value):
                return [Message("system", parts)]
    return []
