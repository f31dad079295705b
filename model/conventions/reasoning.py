"""Drops a model's hidden reasoning text from a record, in every shape, and leaves all else as it was sent.

One scanner reads JSON, cut-off JSON and Python reprs alike, so it never has to parse and write them again.
"""

import re
from dataclasses import dataclass, field

import msgspec

from spanreel.model.batch import Event, LooseEvent, Span
from spanreel.model.conventions.convention import parse_json
from spanreel.model.streams import rewrite_streams
from spanreel.model.values import Attributes, Value

DROPPED = "[REDACTED:reasoning]"

_TYPE_KEYS = ("type", "block_type", "part_kind", "part_delta_kind", "role")
_TYPES = r"(?:redacted[_-]|text_|response\.)?(?:reasoning|thinking)|summary_text|ThoughtEvent"
"""How the type of a reasoning part, item or stream event begins."""
_CLASSES = r"(?:Thinking(?:Part|Block|Delta)|ThinkingPartDelta|TextReasoningContent|ThoughtEvent)"
_HOLDERS = (
    "reasoning_content",
    "reasoningContent",
    "reasoning_text",
    "reasoningText",
    "reasoning_details",
    "thinking_blocks",
    "thinking_delta",
)
"""Keys under which everything is reasoning."""
_MESSAGE_FIELDS = ("reasoning", "thinking")
"""Reasoning in a message, but an ordinary field in a tool's arguments or a structured answer."""
_MESSAGE_PLACES = ("message", "delta", "additional_kwargs", "provider_specific_fields")
_TEXT_KEYS = frozenset(
    (
        "text",
        "content",
        "summary",
        "delta",
        "content_delta",
        "data",
        "encrypted_content",
        *_MESSAGE_FIELDS,
        *_HOLDERS,
    )
)

_QUOTE = r"""\\*["']"""
_IS = rf"(?:{_QUOTE} ?: ?|=)"
_WORDS = rf"""{_QUOTE}\d*(?:[^\d"'\\]|\\+[nrtu]|{_QUOTE}[^,}})\]"'\\])"""
"""The start of a string that is neither empty nor a token count."""

REASONING_HINT = "|".join(
    (
        rf"(?:type|kind|role){_IS}{_QUOTE}(?:{_TYPES})",
        rf"(?:{'|'.join(_HOLDERS)}){_IS}(?:{_WORDS}|[\[{{][^\]}}])",
        rf"(?:{'|'.join(_MESSAGE_FIELDS)}){_IS}{_WORDS}",
        rf"thought{_IS}[Tt]rue",
        rf"{_CLASSES}\(",
        r"(?:<|u003[cC])think(?:>|\\+u003[eE])",
    )
)
"""Finds what may be hidden reasoning in a record's JSON, however often it was escaped. RE2 accepts it."""

_HINT = re.compile(REASONING_HINT.replace(r"\\*", r"\\*+").replace(r"\d*", r"\d*+"))
_IS_TYPE = re.compile(
    rf"(?:{_TYPES})(?:[._-](?:text|delta|summary|encrypted|content|part|start|end)[\w.]*)?"
).fullmatch
_IS_CLASS = re.compile(_CLASSES).fullmatch
_FLAT_KEY = re.compile(
    rf"(?:^|\.)(?:{'|'.join(_HOLDERS)})(?:\.|$)"
    r"|^(?:ai\.response|gen_ai\.(?:content|response|output|(?:completion|prompt)\.\d+)|llm\..*\.message)"
    r"\.(?:reasoning|thinking)$"
)
_TOKEN = re.compile(
    r'''(?P<string>"""(?:[^"\\]|\\.|"(?!""))*+(?:"""|\\?\Z)|"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)'''
    r"""|(?<!\w)'(?:[^'\\]++|\\.)*+(?:'|\\?\Z))(?P<colon>\s?:)?"""
    r"|(?P<word>\w++)(?P<sign>[=(])?|(?P<open>[\[{(])|(?P<close>[]})])",
    re.DOTALL,
)
_INLINE = re.compile(r"(?s)\s*+<think>(.*?)(?:</think>\s*+|\Z)")
"""Open models write their reasoning before the answer, and many servers leave it there."""
_SHORTEST_INLINE = 16
"""Less is an empty block, or a pattern in code that looks for one."""
_MAX_ESCAPING = 8
_MAX_DEPTH = 1000
"""Deeper brackets count as part of the one around them, which bounds memory and drops no less."""


def drop_reasoning(record: Span | LooseEvent) -> None:
    events: list[Event] = record.events if isinstance(record, Span) else [record.event]
    if isinstance(record, Span):
        rewrite_streams(events, _drop_inline)
        _drop_from_attributes(record.attributes)
        record.status_message = _drop_from_text(record.status_message)
    for event in events:
        _drop_from_attributes(event.attributes)
        event.body = without_reasoning(event.body)


def answer_parts(parts: list[str]) -> list[str]:
    """A reply's text parts without the reasoning that opens the first."""
    inline = _INLINE.match(parts[0]) if parts else None
    return [*filter(None, [parts[0][inline.end() :]]), *parts[1:]] if inline else parts


def _drop_inline(text: str) -> str:
    inline = _INLINE.match(text)
    if not inline or len(inline[1].strip()) < _SHORTEST_INLINE or inline[1].startswith(DROPPED):
        return text
    return f"{text[: inline.start(1)]}{DROPPED}{text[inline.end(1) :]}"


def _drop_from_attributes(attributes: Attributes) -> None:
    # A flattened part has its type in one attribute and its text in another.
    parts = {
        prefix
        for key, value in attributes.items()
        for prefix, _, leaf in [key.rpartition(".")]
        if leaf in _TYPE_KEYS and isinstance(value, str) and _IS_TYPE(value)
    }
    for key, value in attributes.items():
        prefix, _, leaf = key.rpartition(".")
        is_text = isinstance(value, str) and value != "" and leaf in _TEXT_KEYS
        if is_text and (prefix in parts or _FLAT_KEY.search(key[:400])):
            attributes[key] = DROPPED
        else:
            attributes[key] = without_reasoning(value)


def without_reasoning(value: Value) -> Value:
    if isinstance(value, str):
        return _drop_from_text(value)
    if not isinstance(value, list | dict):
        return value
    text = msgspec.json.encode(value).decode()
    dropped = _drop_from_text(text)
    return value if dropped is text else msgspec.json.decode(dropped)


@dataclass(slots=True)
class _Bracket:
    key: str
    """The key it is the value of. The items of a list share the list's."""
    first: int
    """The index of the first string inside it."""
    is_reasoning: bool = False
    is_message: bool = False
    fields: list[int] = field(default_factory=list)
    """Its strings that are reasoning if it turns out to be a message."""


def _drop_from_text(text: str, escaping: int = 0) -> str:
    if not _HINT.search(text):
        return text
    text, pieces, at = _drop_inline(text), [], 0
    for start, end, hidden in _scan(text):
        literal = text[start:end]
        if hidden:
            changed = f"{literal[0]}{DROPPED}{literal[0]}" if len(literal) > 2 else literal
        else:
            changed = _drop_from_literal(literal, escaping)
        if changed != literal:
            pieces += [text[at:start], changed]
            at = end
    return "".join([*pieces, text[at:]]) if pieces else text


def _drop_from_literal(literal: str, escaping: int) -> str:
    """Looks inside a string that holds JSON or a repr of its own."""
    if not _HINT.search(literal):
        return literal
    inner = _unquote(literal) if escaping < _MAX_ESCAPING else None
    if inner is None:
        return f"{literal[0]}{DROPPED}{literal[0]}"
    dropped = _drop_from_text(inner, escaping + 1)
    if dropped is inner:
        return literal
    return repr(dropped) if literal[0] == "'" else msgspec.json.encode(dropped).decode()


def _unquote(literal: str) -> str | None:
    """The text of a JSON or Python string, which may have been cut off."""
    if isinstance(text := parse_json(literal) or parse_json(literal + '"'), str):
        return text
    escaped = literal[1:].removesuffix(literal[0]).encode("latin-1", "backslashreplace")
    try:
        return escaped.decode("unicode_escape").encode(errors="replace").decode()
    except UnicodeDecodeError:
        return None


def _scan(text: str) -> list[tuple[int, int, bool]]:
    """Where each string value starts and ends, and whether it is reasoning."""
    strings: list[tuple[int, int, str]] = []
    hidden: set[int] = set()
    ranges: list[tuple[int, int]] = []
    stack = [_Bracket("", 0)]
    key, too_deep = None, 0

    def close(bracket: _Bracket) -> None:
        if bracket.is_reasoning or bracket.key in _HOLDERS:
            while ranges and ranges[-1][0] >= bracket.first:
                ranges.pop()
            ranges.append((bracket.first, len(strings)))
        if bracket.is_message or bracket.key in _MESSAGE_PLACES:
            hidden.update(bracket.fields)

    for token in _TOKEN.finditer(text):
        string, colon, word, sign, opens, closes = token.groups()
        bracket = stack[-1]
        if colon or sign == "=":
            key = word or string[1:-1]
            continue
        if string:
            if key in _HOLDERS:
                hidden.add(len(strings))
            elif key in _MESSAGE_FIELDS:
                bracket.fields.append(len(strings))
            elif key in _TYPE_KEYS:
                bracket.is_reasoning |= bool(_IS_TYPE(string[1:-1]))
                bracket.is_message |= key == "role"
            strings.append((token.start(), token.end(), key or bracket.key))
        elif (opens or sign) and len(stack) >= _MAX_DEPTH:
            too_deep += 1
            bracket.is_reasoning = True
        elif closes and too_deep:
            too_deep -= 1
        elif opens or sign:
            stack.append(_Bracket(key or bracket.key, len(strings), bool(word and _IS_CLASS(word))))
        elif closes and len(stack) > 1:
            close(stack.pop())
        elif key == "thought" and word in ("true", "True"):
            bracket.is_reasoning = True
        key = None
    while stack:
        close(stack.pop())
    for first, end in ranges:
        hidden.update(index for index in range(first, end) if strings[index][2] in _TEXT_KEYS)
    return [(start, end, index in hidden) for index, (start, end, _) in enumerate(strings)]
