"""Allow and deny rules over tool calls. The first rule that matches decides.

A server may read a call more loosely than it was written. So a deny rule matches if any reading of the call
does, and an allow rule only if every reading does.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Literal

import re2
from msgspec import Struct

from spanreel.model.errors import ConfigError
from spanreel.model.settings import Settings
from spanreel.model.values import Attributes, Value

Action = Literal["allow", "deny"]

ANY_ARGUMENT = "*"

_MISTYPED = re.compile("^[\u2018\u2019\u201c\u201d]|\xa0").search
"""What a word processor does to a pattern. A deny rule with it would quietly match nothing."""
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "null", ""), False),
}


class Regex(Settings, frozen=True):
    regex: str


Pattern = str | bool | int | float | Regex
"""Text is a glob."""


class Rule(Settings, frozen=True):
    action: Action
    tool: str | Regex | list[str | Regex] = "*"
    arguments: dict[str, Pattern | list[Pattern]] | None = None
    """By name, with dots for nesting. All must match, each with any one of its patterns."""
    reason: str = ""
    name: str = ""


class PolicyFile(Settings, frozen=True):
    default: Action
    rules: list[Rule] = []
    mode: Literal["enforce", "record"] = "enforce"


class Decision(Struct, frozen=True):
    action: Action
    rule: str
    reason: str = ""


_Test = Callable[[Value], bool]


class ToolPolicy:
    def __init__(self, written: PolicyFile) -> None:
        """Raises `ConfigError` for a rule that can't work."""
        self.enforces = written.mode == "enforce"
        denied = written.default == "deny"
        self._default = Decision(written.default, "default", "No rule allows this call." if denied else "")
        self._rules = [_Matcher(rule, f"rules[{index}]") for index, rule in enumerate(written.rules)]

    def decide(self, tool: str, arguments: Attributes) -> Decision:
        return next((rule.decision for rule in self._rules if rule.matches(tool, arguments)), self._default)


class _Matcher:
    def __init__(self, rule: Rule, at: str) -> None:
        self._denies = rule.action == "deny"
        reason = rule.reason or ("A rule denies this call." if self._denies else "")
        self.decision = Decision(rule.action, rule.name or at, reason)
        self._tool = self._any_of(rule.tool, f"{at}.tool", is_name=True)
        if rule.arguments == {}:
            raise ConfigError(f"{at}.arguments is empty. Indent its patterns under it, or remove it.")
        self._arguments = {
            name: self._any_of(patterns, f"{at}.arguments.{name}")
            for name, patterns in (rule.arguments or {}).items()
        }

    def matches(self, tool: str, arguments: Attributes) -> bool:
        if not self._tool(tool.strip() if self._denies else tool):
            return False
        for name, test in self._arguments.items():
            found = list(_values(arguments, name, into_text=self._denies))
            results = (test(value) for value, _ in found)
            if not (any(results) if self._denies else all(results) and any(exact for _, exact in found)):
                return False
        return True

    def _any_of(
        self, patterns: Pattern | list[Pattern] | list[str | Regex], at: str, is_name: bool = False
    ) -> _Test:
        listed = patterns if isinstance(patterns, list) else [patterns]
        if not listed:
            raise ConfigError(f"{at}: an empty list matches nothing. Add a pattern, or remove the rule.")
        for pattern in listed:
            if _MISTYPED(pattern.regex if isinstance(pattern, Regex) else str(pattern)):
                raise ConfigError(f"{at}: it has a curly quote or a no-break space. Type a plain one.")
            if is_name and isinstance(pattern, str) and "," in pattern:
                raise ConfigError(f"{at}: it has a comma. Write several tools as a list, as in [a, b].")
        tests = [self._test(pattern, at, any_case=is_name and self._denies) for pattern in listed]
        return lambda value: any(test(value) for test in tests)

    def _test(self, pattern: Pattern, at: str, *, any_case: bool) -> _Test:
        denies = self._denies
        if isinstance(pattern, bool):
            if denies:
                # Most languages take any other value as true.
                return lambda value: _TRUTH.get(_text(value).strip().lower(), True) is pattern
            return lambda value: value is pattern
        if isinstance(pattern, int | float):
            return lambda value: _number(value) == pattern
        if isinstance(pattern, Regex):
            compiled = _compiled(pattern.regex, at, any_case=any_case, across_lines=denies)
            if denies:
                return lambda value: any(map(compiled.search, _readings(_text(value))))
            return lambda value: bool(compiled.fullmatch(_text(value)))
        if any_case:
            return lambda value: fnmatchcase(_folded(value), _folded(pattern))
        if denies:
            globs = _with_relative(pattern)
            return lambda value: any(fnmatchcase(t, glob) for t in _readings(_text(value)) for glob in globs)
        return lambda value: fnmatchcase(_text(value), pattern) and not _climbs_out(_text(value), pattern)


def _compiled(pattern: str, at: str, *, any_case: bool, across_lines: bool) -> re2._Regexp:
    options = re2.Options()
    options.log_errors, options.case_sensitive, options.dot_nl = False, not any_case, across_lines
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ConfigError(f"{at}: not a valid RE2 pattern ({cause}). Correct it.") from None


def _values(arguments: Attributes, name: str, *, into_text: bool) -> Iterator[tuple[Value, bool]]:
    """Every single value at or under a name in any case, and whether the case was the rule's own."""
    stack: list[tuple[Value, str, bool]] = [(arguments, "" if name == ANY_ARGUMENT else f"{name}.", True)]
    while stack:
        value, rest, exact = stack.pop()
        if isinstance(value, list):
            stack += [(item, rest, exact) for item in value]
        elif isinstance(value, dict) and not rest:
            stack += [(item, "", exact) for item in value.values()]
        elif isinstance(value, dict):
            for key, item in value.items():
                *own, further = rest.split(".", key.count(".") + 1)
                if _folded(".".join(own)) == _folded(key):
                    stack.append((item, further, exact and ".".join(own) == key))
        else:
            if not rest:
                yield value, exact
            # The official Python server parses text where it expects a list or an object.
            if into_text and isinstance(value, str) and value.lstrip().startswith(("[", "{")):
                with suppress(ValueError, RecursionError):
                    stack.append((json.loads(value), rest, exact))


def _folded(text: str) -> str:
    return text.upper().casefold()


def _text(value: Value) -> str:
    return value.encode(errors="replace").decode() if isinstance(value, str) else json.dumps(value)


def _number(value: Value) -> float | None:
    try:
        return float(value) if isinstance(value, str | bool) else value
    except ValueError:
        return None


def _readings(text: str) -> set[str]:
    """As written, and as a path that has been resolved. Some servers trim it, or stop at a NUL."""
    trimmed = text.partition("\0")[0].strip()
    return {text, trimmed, posixpath.normpath(trimmed.replace("\\", "/") or ".").replace("//", "/")}


def _with_relative(pattern: str) -> set[str]:
    """`*/.env` means that file in any folder, so also in the one where the server runs."""
    folder, slash, rest = pattern.partition("/")
    in_any_folder = folder in ("*", "**") and slash and rest.strip("*/")
    return {pattern, rest} if in_any_folder else {pattern}


def _climbs_out(text: str, pattern: str) -> bool:
    """`/work/*` is not meant to cover `/work/../etc`."""
    if ".." in pattern or not ("/" in pattern or "\\" in pattern):
        return False
    return ".." in text.lower().replace("%2e", ".").replace("%2f", "/").replace("\\", "/").split("/")
