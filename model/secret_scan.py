"""Picks out of many items the few that may hold a secret, by one RE2 scan of their JSON."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import re2

from spanreel.model.errors import ConfigError
from spanreel.model.escapes import COLOUR_IN_JSON, through_escapes
from spanreel.model.named_secrets import HINTS
from spanreel.model.secrets import Rule
from spanreel.model.values import BYTES_KEY

_encoder = msgspec.json.Encoder()


def re2_options(*, binary: bool, by_line: bool = False) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_nl = options.never_capture = by_line
    # Only the states that traffic reaches take memory. Past this RE2 would fall back to a slower engine.
    options.max_mem = 64 << 20 if by_line else 16 << 20
    if binary:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


def compile_pattern(pattern: str, where: str) -> Any:
    """A user's RE2 pattern. The error names the setting, since the pattern may spell out a secret."""
    try:
        return re2.compile(pattern.encode(), re2_options(binary=False))
    except re2.error as error:
        problem = error.args[0].decode(errors="replace").partition(":")[0]
        raise ConfigError(
            f"{where}: not a valid pattern ({problem}). Use RE2 syntax, which has no look-around or "
            "back-references."
        ) from None


class SecretScan:
    def __init__(self, rules: Sequence[Rule], patterns: Mapping[str, str], hint: str | None) -> None:
        self._rules, self._sources, self._hint = rules, patterns, hint

    @cached_property
    def _gates(self) -> list[Any]:
        """Match the JSON of anything that holds a secret. Users' patterns can't slow the built-in scan."""
        shapes = [rule.hint or f"(?:{rule.before})(?:{rule.pattern})(?:{rule.after})" for rule in self._rules]
        built_in = [through_escapes(pattern) for pattern in (*shapes, *HINTS)]
        built_in += [re2.escape(f'"{BYTES_KEY}"'), COLOUR_IN_JSON, *filter(None, [self._hint])]
        gates = [re2.compile(_any_of(built_in), re2_options(binary=True, by_line=True))]
        if self._sources:
            own = _any_of([through_escapes(pattern) for pattern in self._sources.values()])
            try:
                gates.append(re2.compile(own, re2_options(binary=False, by_line=True)))
            except re2.error:  # Too large once widened, so everything gets the close look.
                gates.append(re2.compile(_any_of(["."])))
        return gates

    def suspects(self, items: Sequence[Any]) -> Sequence[int]:
        """The places of the items that may hold a secret, found with one RE2 call for each and one more."""
        try:
            lines = _encoder.encode_lines(enumerate(items))
        except UnicodeError, TypeError, RecursionError:
            return range(len(items))
        found = set()
        for gate in self._gates:
            position = 0
            while position < len(lines) and (match := gate.match(lines, position)):
                start = lines.rfind(b"\n", 0, end := match.end()) + 1
                found.add(int(lines[start + 1 : lines.index(b",", start)]))
                position = lines.index(b"\n", end) + 1
        return sorted(found)


def _any_of(patterns: list[str]) -> bytes:
    """Reaches to the end of the first match. A search would look for its start too, which costs far more."""
    return rf"\C*?(?U:{'|'.join(f'(?:{pattern})' for pattern in patterns)})".encode()
