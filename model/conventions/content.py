"""Finds and decodes a span's input and output, whether attributes or events hold them."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from spanreel.model.batch import Event, Span
from spanreel.model.conventions.convention import Source, parse_json
from spanreel.model.conventions.genai_events import CHOICE, message_in, speaker_of
from spanreel.model.conventions.plan import Plan, plan_for
from spanreel.model.conventions.shapes import as_text, message_list, read_message
from spanreel.model.values import Attributes, Value

Side = Literal["inputs", "outputs"]

_INDEX_WRAPPERS = ("message", "message_content")
_MAX_INDEX_DEPTH = 12


class Content(NamedTuple):
    value: Value
    """Decoded: messages in any shape, other structured data, or plain text."""
    text: str | None = None
    """The attribute itself, when it may be plain text that happens to be JSON."""
    cut: bool = False
    """Part of it is missing."""


def contents(
    side: Side, plan: Plan, attributes: Attributes, events: Sequence[Event] = (), dropped: int = 0
) -> Iterator[Content]:
    """Each record of one side of a span, best first. `dropped` counts attributes that its sender left out."""
    for source in plan.inputs if side == "inputs" else plan.outputs:
        yield decode(source, attributes, dropped)
    messages = []
    for event in events:
        speaker = speaker_of(event)
        if speaker is None:
            for source in getattr(plan_for("", event.attributes), side):
                yield decode(source, event.attributes)
        elif (speaker == CHOICE) == (side == "outputs"):
            messages.append(message_in(event, speaker))
    if messages:
        yield Content(messages)


def decode(source: Source, attributes: Attributes, dropped: int = 0) -> Content:
    key, encoding, shape = source
    text, cut = None, False
    if encoding == "indexed":
        value, cut = _unflatten(f"{key}.", attributes), dropped > 0
    else:
        value = attributes[key]
        if type(value) is str and (encoding == "json" or (encoding == "either" and value[:1] in "[{")):
            parsed = parse_json(value)
            if parsed is not None or value == "null":
                value, text = parsed, value if encoding == "either" else None
            elif value.startswith(('[{"', '{"', '[["', "[\n", "{\n", '"')):
                return Content(None, value, cut=True)
    return Content(shape(value, attributes) if shape else value, text, cut)


def _unflatten(prefix: str, attributes: Attributes) -> list[Value]:
    """Turns `prefix.0.message.role` and its like back into a list of messages. Indexes may have gaps."""
    top: Attributes = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            *path, leaf = key[len(prefix) :].split(".", _MAX_INDEX_DEPTH)
            node = top
            for step in path:
                if step not in _INDEX_WRAPPERS:
                    if not isinstance(node.get(step), dict):
                        node[step] = {}
                    node = node[step]
            node.setdefault(leaf, value)
    messages = _listed({key: value for key, value in top.items() if key.isdecimal()}, _MAX_INDEX_DEPTH)
    return [_restored(message) for message in messages if isinstance(message, dict)]


def _listed(node: Value, depth: int) -> Value:
    if not isinstance(node, dict) or not depth:
        return node
    if all(key.isdecimal() for key in node):
        return [_listed(node[key], depth - 1) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _listed(value, depth - 1) for key, value in node.items()}


def _restored(message: Attributes) -> Attributes:
    """Flattening turns a list of parts into JSON text, and may leave out a reply's role."""
    content = message.get("content")
    if isinstance(content, str) and content.startswith(('[{"type"', '[{"text"', '[{"tool_use_id"')):
        message["content"] = parse_json(content) or content
    message.setdefault("role", "assistant")
    return message


def tool_texts(span: Span, events: Sequence[Event]) -> tuple[str | None, str | None]:
    """A tool call's arguments and result. They stay text, since a model may write anything there."""
    attributes = span.attributes
    plan = plan_for(span.scope.name, attributes)
    arguments = _tool_text(plan.tool_arguments, attributes)
    result = _tool_text(plan.tool_result, attributes)
    if events and (arguments is None or result is None):
        only_events = plan_for("", {})
        arguments = arguments or _in_messages(next(contents("inputs", only_events, {}, events), None))
        result = result or _in_messages(next(contents("outputs", only_events, {}, events), None))
    elif result and '"tool_call_id"' in result:
        # LangChain records the message that carries the result.
        result = _in_messages(Content(parse_json(result))) or result
    return arguments, result


def _tool_text(sources: tuple[Source, ...], attributes: Attributes) -> str | None:
    if not sources:
        return None
    value = attributes[sources[0].key]
    if sources[0].encoding == "json" and isinstance(value, str) and value.startswith('"'):
        value = parse_json(value) or value
    return as_text(value)


def _in_messages(content: Content | None) -> str | None:
    messages = message_list(content.value) if content else None
    return "".join(part.text for part in read_message(messages[-1]).parts) if messages else None
