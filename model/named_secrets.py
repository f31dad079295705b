"""Finds the value after a sensitive name in text: JSON, reprs, env files, YAML, headers, URLs, commands.

RE2 finds the names. The `re` patterns here are anchored at a name and never backtrack far.
"""

import re
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanreel.model.secrets import NAME_ENDS, NAME_LENGTH, NAME_SUFFIX, SCHEMA_KEYS, Name, sensitive

_NAME = f"({NAME_ENDS}){NAME_SUFFIX}"
_Q = """["']"""

# Each form ends where the value starts. Its first group is the end of the name.
FORMS = tuple(
    f"(?i:{form})"
    for form in (
        rf"{_NAME}(?:{_Q}(?:\s*|\][ \t]*)|[ \t]*|\*\*)(?:=>|:=|[:=])",
        rf"--(?:[a-z]+-){{0,3}}{_NAME}(?: |{_Q},)",
        rf"[\[(]\s*b?{_Q}(?:(?:[a-z]+-){{1,3}}{_NAME}|(authorization|cookie|api-key)){_Q},",
        rf"(?:key|name){_Q}?\s*[:=]\s*{_Q}?[\w.-]{{0,40}}{_NAME}{_Q}?,?\s+{_Q}?value{_Q}?\s*[:=]".replace(
            r",?\s+", r"[,\s]+"
        ),
        rf"<(?:[a-z]+[:_-]?)?{_NAME}>",
        r"(pass(?:word|phrase)|api key|token) (?:is|was):? ",
    )
)

LABEL = rf"(?i:(?:key|name){_Q}:{_Q}[^\"]{{0,64}}{_NAME}{_Q})"
"""An attribute whose value names a secret that another attribute holds."""


class Found(NamedTuple):
    start: int
    end: int
    quote: bytes = b""
    """What must surround the marker, where it replaces a JSON number."""


_NAME_CHARS = (string.ascii_letters + string.digits + "_.-").encode()
_SUFFIX = re.compile(f"(?i){NAME_SUFFIX}(?![a-z0-9])".encode())
_DOUBLE = rb'"((?:[^"\\\n]|\\.)*+)'
_SINGLE = rb"'((?:[^'\\\n]|\\.)*+(?=')|[^'\"\\\n]*+)"
_QUOTED = re.compile(rb"(?:Secret\w*\()?[bru]?(?:" + _DOUBLE + b"|" + _SINGLE + b")")
_NUMBER = rb"-?\d++(?:\.\d++)?+(?:[eE][+-]?\d++)?+"
_ITEM = re.compile(
    rb"[\s,:]*+(?:([\[{(])|([\]})])|b?" + _DOUBLE + b'"?|b?' + _SINGLE + b"'?|(" + _NUMBER + rb")|\w+)"
)
_JSON_NUMBER = re.compile(_NUMBER + rb"(?=\s*+(?:[,}\]]|\Z))")
_IS_KEY = re.compile(rb"\s*+:")
_SCHEMA = re.compile(
    rb"""\{(?:[^{}]{0,200}?[\s,])?["'](?:%b)["']\s*:""" % "|".join(map(re.escape, SCHEMA_KEYS)).encode()
)
_SPACE = re.compile(rb"\s*+")
_BLANKS = re.compile(rb"(?:\*\* )?[ \t]*+")
_BARE = re.compile(
    rb"""(?:[^\s"'`\\&;,<]|[&;,](?![\w.\[\]-]{1,40}=|[\s"'\\]|\Z)|\\(?![\\"'/bfnrtu])|<(?![/a-z])|'(?=\w))*+"""
)
_REST_OF_LINE = re.compile(rb"""[^\r\n"'\\]*+""")
_ELEMENT = re.compile(rb"""[^<\r\n"\\]*+(?=</)""")
_BLOCK = re.compile(rb"[|>][+-]?\r?\n( ++)([^\r\n]*+(?:\r?\n\1[^\r\n]*+)*+)")
_LINE_END = re.compile(rb"""[ \t]*+(?:[\r\n"'#]|\\[nr]|\Z)""")
_STRING_ENDED = re.compile(rb"\s*+[,:;)\]}+%]|\s|\.\w+\(")
_CODE = re.compile(
    rb"[=:(\[{/~]|\.\.?/|--?[a-z]|[*&!@]{0,2}[A-Za-z_$][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+(?:\(|\[|<[A-Za-z])"
    rb"|[*&!]?[A-Za-z_$]++(?:(?:\??\.|::|->)[A-Za-z_]++\d?)++[!?]?\Z|(?:self|this|cls)\.|\$?\{"
)
_WORD = re.compile(rb"[*&]{0,2}[A-Za-z_\x80-\xff-]++[?!:]?")
_REFERENCE = re.compile(
    rb"(?i).*(?:pass|pwd|secret|token|key|auth|cred|_).*|(?:str|string|bytes|int|bool|boolean|number|any|object"
    rb"|text|required|optional|value|yes|no|await|new|not|lambda|function|unknown|incorrect|invalid|missing)"
)


def named_secrets(text: bytes, form: Any, is_json: bool, skip: frozenset[str]) -> Iterator[Found]:
    """The values that follow the compiled `form`. In JSON only whole members count; strings come later."""
    position = 0
    while match := form.search(text, position):
        position = match.end()
        start, end = match.span(match.lastindex)
        suffix = _SUFFIX.match(text, end)
        end = suffix.end() if suffix else end
        head = text[max(start - NAME_LENGTH, 0) : start]
        before = head.rstrip(_NAME_CHARS)
        name = head[len(before) :] + text[start:end]
        joint = text[end:position]
        entry = sensitive(name.decode())
        if entry is None or name.decode() in skip or (is_json and not joint.startswith(b'"')):
            continue
        found, position = _value(text, position, entry, _Place(before, name, joint))
        yield from (each for each in found if entry.check(text[each.start : each.end]))


class _Place(NamedTuple):
    before: bytes
    name: bytes
    joint: bytes
    """What stands between the name and its value."""


def _value(text: bytes, position: int, entry: Name, place: _Place) -> tuple[list[Found], int]:
    """The candidates at a position, and where to search on. Nothing long is read twice."""
    member = place.joint.startswith((b'"', b"'"))
    start = _end(_SPACE if member else _BLANKS, text, position)
    if place.joint == b">":
        end = _end(_ELEMENT, text, start)
        return [Found(start, end)], end
    if quoted := _QUOTED.match(text, start):
        first, last = quoted.span(quoted.lastindex or 0)
        # In `input("Password: ")` the quote closes a string, and opens none.
        if not member and _STRING_ENDED.match(text, first):
            return [], position
        return [Found(first, last)], last
    if member and text.startswith((b"[", b"{"), start):
        wrapped = place.joint.rstrip(b"\"': \t\n").lower().endswith(b"value")
        if text.startswith(b"[", start) or (
            (entry.covers_objects or wrapped) and not _SCHEMA.match(text, start)
        ):
            return _items(text, start)
        return [], position
    if member and (number := _JSON_NUMBER.match(text, start)):
        return [Found(start, number.end(), place.joint[:1])], number.end()
    if block := _BLOCK.match(text, start):
        return [Found(*block.span(2))], block.end()
    if start > position and place.joint == b"=":
        return [], position
    is_header = place.name.lower().endswith(b"cookie") and place.joint == b":"
    end = _end(_REST_OF_LINE if is_header else _BARE, text, start)
    value = text[start:end].rstrip(b".)]}" if not place.name.isupper() or member else b"")
    if is_header or _is_literal(value, text, start, place):
        return [Found(start, start + len(value))], end
    # What was passed over may hold another name, as in `token=f(password=x1y2z3)`.
    return [], max(position, end - 4 * NAME_LENGTH) if end - start > 8 * NAME_LENGTH else position


def _end(pattern: re.Pattern[bytes], text: bytes, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _items(text: bytes, position: int) -> tuple[list[Found], int]:
    """Every string and number in the array or object that starts here, but not the keys."""
    found, depth = [], 0
    while item := _ITEM.match(text, position):
        position = item.end()
        depth += bool(item[1]) - bool(item[2])
        if depth == 0:
            break
        if item.lastindex in (3, 4, 5) and not _IS_KEY.match(text, position):
            found.append(Found(*item.span(item.lastindex), b'"' if item[5] else b""))
    return found, position


def _is_literal(value: bytes, text: bytes, start: int, place: _Place) -> bool:
    """Whether an unquoted value is the secret itself, rather than code or the next word of a sentence."""
    before, name, joint = place
    end = start + len(value)
    setting = joint == b"=" and (
        name.isupper() or name.startswith(b"--") or before.endswith((b"?", b"&", b";"))
    )
    if len(value) < (1 if setting else 4) or _CODE.match(value[:200]):
        return setting and value.startswith(b"/") and len(value) >= 20 and b"." not in value
    if not _WORD.fullmatch(value):
        return not joint.startswith((b" is", b" was")) or bool(re.search(rb"\d", value) and len(value) >= 6)
    if setting:
        return not (value.isupper() and _REFERENCE.fullmatch(value[:200]))
    if name.startswith(b"--"):
        return (
            not value.isupper() and not _REFERENCE.fullmatch(value[:200]) and bool(_LINE_END.match(text, end))
        )
    if joint.startswith((b" is", b" was")) or _REFERENCE.fullmatch(value[:200]):
        return False
    if joint == b"=":
        return not text.startswith((b",", b")"), end)
    line = before.rpartition(b"\n")[2]
    opens_line = not line.strip(b" \t-") if joint.endswith(b":") else not line
    return opens_line and bool(_LINE_END.match(text, end))
