"""The GenAI events of version 1.36 and earlier: one span event or log record for each message."""

from spanreel.model.batch import Event
from spanreel.model.conventions.convention import parse_json, parse_object
from spanreel.model.values import Attributes, Value

CHOICE = "choice"

SPEAKERS = {
    **{f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")},
    "gen_ai.choice": CHOICE,
}


def speaker_of(event: Event) -> str | None:
    """The role of the input message in an event, or `CHOICE` for an output message."""
    return SPEAKERS.get(event.name) or SPEAKERS.get(str(event.attributes.get("event.name")))


def message_in(event: Event, speaker: str) -> Attributes:
    """The raw message, which is in a log record's body or in a span event's attributes."""
    attributes = event.attributes
    fields = parse_object(event.body) or parse_object(attributes.get("gen_ai.event.content"))
    if not fields:
        content = attributes.get("content", attributes.get("message", event.body))
        fields = {"content": _blocks_or_text(content), "id": attributes.get("id")}
    for wrapper in ("message", "content"):
        inner = fields.get(wrapper)
        if isinstance(inner, dict) and ("role" in inner or "content" in inner or "tool_calls" in inner):
            fields = inner
    return fields | {"role": "assistant" if speaker == CHOICE else speaker}


def _blocks_or_text(content: Value) -> Value:
    if isinstance(content, str) and content.startswith('[{"'):
        return parse_json(content) or content
    return content
