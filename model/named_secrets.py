"""Finds the value after a sensitive name in text: JSON, reprs, env files, YAML, headers, URLs, commands.

RE2 finds the names. The `re` patterns here start at one, and read no stretch of text more than a few times.
"""

import re
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanreel.model.effort import Effort
from spanreel.model.secrets import NAME_ENDS, NAME_LENGTH, NAME_SUFFIX, SCHEMA_KEYS, Name, sensitive

_NAME = f"({NAME_ENDS}|token){NAME_SUFFIX}"
_Q = """["']"""

_ASSIGNED = rf"(?:{_Q}(?:\s*|\][ \t]*)|[ \t]*|\*\*)(?:=>|:=|[:=])"
_SAID = "(pass(?:word|phrase)|api key|token) (?:is|was):? "
_LISTED = (
    rf"--(?:[a-z]+-){{0,3}}{_NAME}(?: |{_Q},)",
    rf"[\[(]\s*b?{_Q}(?:(?:[a-z]+-){{1,3}}{_NAME}|(authorization|cookie|api-key)){_Q},",
    rf"(?:key|name){_Q}?\s*[:=]\s*{_Q}?[\w.-]*{_NAME}{_Q}?[,\s]+{_Q}?value{_Q}?\s*[:=]",
    rf"<(?:[a-z]+[:_-]?)?{_NAME}>",
    rf"{_NAME}: ?(?:&?str|string|SecretStr|Optional\[str\]|str \| None) ?=",
    rf"(?:getenv|environ\.get)\({_Q}\w*{_NAME}{_Q},",
    rf"(?-i:ENV|setx|setenv) \w*{_NAME} ",
    "(api key) provided: ",
)

FORMS = tuple(f"(?i:{form})" for form in (_NAME + _ASSIGNED, *_LISTED, _SAID))
"""Each ends where the value starts. Its group is the end of the name."""

HINTS = tuple(
    f"(?i:{hint})"
    for hint in (
        f"(?:{NAME_ENDS}){NAME_SUFFIX}{_ASSIGNED}",
        rf"token{NAME_SUFFIX}{_ASSIGNED}\s*(?:[^\s\d]|\d[\d.]*[^\s\d.,}}]|[\d.]+,[^\s\"]|\d{{12}}|\d+\.\d*\.)",
        *_LISTED,
        rf"""{_SAID}[ \t]*(?:[bru]?["'`]|\S*\d)""",
        rf'(?:key|name)":"[\w. -]*{_NAME}"',  # An attribute that names the secret in another.
    )
)
"""One of these matches wherever a form finds something, but not `first_token: 0.4` or "the token is old"."""


class Found(NamedTuple):
    start: int
    end: int
    quote: bytes = b""
    """What must surround the marker, where it replaces a JSON number."""


class _Place(NamedTuple):
    before: bytes
    name: bytes
    joint: bytes
    """What stands between the name and its value."""


_NAME_CHARS = (string.ascii_letters + string.digits + "_.-").encode()
_SUFFIX = re.compile(f"(?i){NAME_SUFFIX}(?![a-z0-9])".encode())
_SPACE = re.compile(rb"\s*+")
_BLANKS = re.compile(rb"(?:\*\* )?[ \t]*+")

# A quote after a doubled backslash is an escaped one, one level further in, unless a delimiter follows.
_DOUBLE = rb'"((?:[^"\\\n]|\\\\"(?![ \t]*+(?:[,:;)\]}\r\n]|\Z))|\\.)*+)'
_SINGLE = rb"""'((?:[^'\\\n]|\\.)*+(?=')|[^'"\\\n]*+)"""
_NUMBER = rb"-?\d++(?:\.\d++)?+(?:[eE][+-]?\d++)?+"
_QUOTED = re.compile(rb"""(?:Secret\w{3,5}\()?[bru]?(?:%b|%b|`([^`\s"\\]++)`)""" % (_DOUBLE, _SINGLE))
_STRING_ENDED = re.compile(rb"[,:;)\]}]|\s|\.\w+\(")
_JSON_NUMBER = re.compile(_NUMBER + rb"(?=\s*+(?:[,}\]]|\Z))")
_ITEM = re.compile(rb"""[\s,:]*+(?:([\[{(])|([\]})])|b?%b"?|b?%b'?|(%b)|\w+)""" % (_DOUBLE, _SINGLE, _NUMBER))
_TYPED = re.compile(rb":.+=")
_IS_KEY = re.compile(rb"\s*+:")
_SCHEMA = re.compile(
    rb"""\{(?:[^{}]{0,200}?[\s,])?["'](?:%b)["']\s*:""" % "|".join(map(re.escape, SCHEMA_KEYS)).encode()
)
_ELEMENT = re.compile(rb'[^<\r\n"\\]*+(?=</)')
_BLOCK = re.compile(rb'[|>][+-]?\r?\n( ++)([^\r\n"]*+(?:\r?\n\1[^\r\n"]*+)*+)')
_REST_OF_LINE = re.compile(rb"""[^\r\n"'\\]*+""")
_LINE_END = re.compile(rb"""[ \t]*+(?:[\r\n"'#]|\\[nr]|\Z)""")
_PASSPHRASE = re.compile(rb"[a-z]++(?: [a-z]++){1,11}(?=[ \t]*(?:[\r\n]|\Z))")
_DESCRIPTION = re.compile(rb"\b(?:the|an?|to|of|for|is|if|or|be|in|not|with|used?|pass\w*|key|secret)\b")

_BARE = re.compile(
    rb"""(?x) (?: [^\s"'`\\&;,<]
    | [&;,] (?! [\w.\[\]-]{1,40}= | [\s"'\\] | \Z )  # but not before the next setting
    | \\ (?! [\\"'/bfnrtu] ) | < (?! / ) | ' (?= \w ) )*+"""
)
_CODE = re.compile(
    rb"""(?x) [=:(\[{~/] | \.\.?/ | https?:// | --?[a-z] | \$\{ | ![01]\b | (?:self|this|cls)\.
    | (?:None|null|nil|undefined|[Tt]rue|[Ff]alse) \W
    | \w+ , \w+ :                                                       # minified JavaScript
    | [*&!@]{0,2} [A-Za-z_$][\w$]*+ (?: (?:\??\.|::|->) [A-Za-z_]\w*+ )*+ (?: [(\[] | <[A-Z] )  # a call
    | [*&!]? [A-Za-z_$][\w$]*+ (?: (?:\??\.|::|->) \w*[A-Za-z_] )++ [!?]? \Z  # an attribute"""
)
_IDENTIFIER = re.compile(rb"[A-Za-z_][\w.]*+")
_WORD = re.compile(rb"[*&]{0,2}[A-Za-z_\x80-\xff-]++[?!]?")
_MENTION = re.compile(rb"(?i)pass|pwd|secret|token|key|auth|cred|_")
_KEYWORD = re.compile(
    rb"(?i:str|string|bytes|int|bool|boolean|number|any|object|text|required|optional|value|yes|no|await|new"
    rb"|not|lambda|function|unknown|incorrect|invalid|missing)|.*_.*|(?:[A-Z]+[a-z]+)*(?:Key|Str|Bytes|Token|Types?)"
    rb"|(?:[A-Z][a-z]+)*(?:ClientSecret|Auth|Credentials?)(?:[A-Z][a-z]+)*"
)
_GLANCE = 200
"""How much of a value decides whether it is code."""


def named_secrets(
    text: bytes, form: Any, is_json: bool, skip: frozenset[str], effort: Effort
) -> Iterator[Found]:
    """The values after the compiled `form`. In JSON only its own members count, not what its strings say."""
    position = steps = 0
    while match := form.search(text, position):
        effort.spend()
        effort.keep_pace(steps := steps + 1, match.end())
        position = match.end()
        start, end = match.span(match.lastindex)
        end = _end(_SUFFIX, text, end)
        head = text[max(start - NAME_LENGTH, 0) : start]
        before = head.rstrip(_NAME_CHARS)
        place = _Place(before, head[len(before) :] + text[start:end], text[end:position])
        name = place.name.decode()
        if (is_json and not place.joint.startswith(b'"')) or name in skip or before[:-1].endswith(b" in ("):
            continue
        if entry := sensitive(name):
            found, position = _value(text, position, entry, place)
            yield from (each for each in found if entry.check(text[each.start : each.end]))


def _value(text: bytes, position: int, entry: Name, place: _Place) -> tuple[list[Found], int]:
    """The candidates at a position, and where to search on."""
    member = place.joint.startswith((b'"', b"'"))
    start = _end(_SPACE if member else _BLANKS, text, position)
    if place.joint == b">":
        end = _end(_ELEMENT, text, start)
        return [Found(start, end)], end
    if quoted := _QUOTED.match(text, start):
        first, last = quoted.span(quoted.lastindex or 0)
        # In `input("Password: ")` the quote closes a string, and opens none.
        if not member and _STRING_ENDED.match(text, first):
            return [], first
        return [Found(first, last)], last
    if member:
        return _unquoted_member(text, start, entry, place)
    if _TYPED.fullmatch(place.joint):  # A declaration is code, where only a string is a secret.
        return [], position
    if block := _BLOCK.match(text, start):
        return [Found(*block.span(2))], block.end()
    if start > position and place.joint == b"=":  # An empty setting, and then the next.
        return [], position
    if place.joint == b":" and place.name.lower().endswith(b"cookie"):
        end = _end(_REST_OF_LINE, text, start)
        return [Found(start, end)], end
    if place.joint == b":" and entry.covers_objects and place.name.islower() and _opens_line(place):
        words = _PASSPHRASE.match(text, start)
        if words and not _DESCRIPTION.search(words[0]):
            return [Found(*words.span())], words.end()
    end = _end(_BARE, text, start)
    value = text[start:end]
    value = value if place.name.isupper() and place.joint == b"=" else value.rstrip(b".:)]}")
    if _is_literal(value, text, start + len(value), place):
        return [Found(start, start + len(value))], end
    # What is passed over may hold another name, as in `token=login(password=hunter2)`.
    return [], max(position, end - _GLANCE)


def _unquoted_member(text: bytes, start: int, entry: Name, place: _Place) -> tuple[list[Found], int]:
    if number := _JSON_NUMBER.match(text, start):
        return [Found(start, number.end(), place.joint[:1])], number.end()
    covered = entry.covers_objects or b"value" in place.joint.lower()
    opening = text[start : start + 1]
    if opening == b"[" or (opening == b"{" and covered and not _SCHEMA.match(text, start)):
        return _items(text, start)
    return [], start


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


def _opens_line(place: _Place) -> bool:
    """YAML is indented, and so is code; a setting in an INI file is not."""
    line = place.before.rpartition(b"\n")[2]
    return not (line.strip(b" \t-") if place.joint.endswith(b":") else line)


def _is_literal(value: bytes, text: bytes, end: int, place: _Place) -> bool:
    """Whether an unquoted value is the secret itself, rather than code or the next word of a sentence."""
    before, name, joint = place
    value = value[:_GLANCE]
    in_arguments = text.startswith((b",", b")", b" |", b" ="), end)
    if joint == b"=" and (name.isupper() or name.startswith(b"--") or before.endswith((b"?", b"&", b";"))):
        is_path = value.startswith((b"/", b"./", b"~/")) and not re.search(rb"\d[A-Za-z]*[A-Z]|\+", value)
        return not is_path and not value.startswith((b"=", b"$(", b"${", b"os.", b"process.", b"settings."))
    if len(value) < 4 or _CODE.match(value):
        return False
    if joint.startswith((b" is", b" was")):
        return len(value) >= 6 and bool(re.search(rb"\d", value))
    if not _WORD.fullmatch(value):
        looks_like_code = in_arguments or (joint == b" =" and not _opens_line(place))
        return not (looks_like_code and _IDENTIFIER.fullmatch(value) and _MENTION.search(value))
    if _KEYWORD.fullmatch(value) or (joint != b":" and _MENTION.search(value)):
        return False
    if joint == b"=":
        return not in_arguments
    alone = not value.isupper() if name.startswith(b"--") else _opens_line(place)
    return alone and bool(_LINE_END.match(text, end))
