"""Finds and masks the secrets in one text, whatever is nested or escaped in it."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import re2

from spanreel.model.effort import Effort, Exhausted
from spanreel.model.errors import ConfigError
from spanreel.model.escapes import Uncoloured, Unescaped
from spanreel.model.named_secrets import FORMS, named_secrets
from spanreel.model.secret_scan import SecretScan, compile_pattern, re2_options
from spanreel.model.secrets import NAME_LENGTH, SENSITIVE_KEY, Rule, from_base64, marker, words_of

HASH_PREFIX = "hashed_"
HASH = f"{HASH_PREFIX}[0-9a-f]{{32}}"

UNREADABLE = "unreadable"
"""The rule that masks a whole text when it can't be shown to be clean."""

_MAX_LEVELS = 32
_MAX_ROUNDS = 4
_IN_STRING = rb"[\0-!#-\[\]-\xff]*+"
"""Anything but a quote or a backslash. `re` reads ranges twice as fast as a negated set."""
_LEAF = re.compile(rb'"(%b(?:\\.%b)*+)"(\s*+:)?|(-?\d[\d.eE+-]*+)' % (_IN_STRING, _IN_STRING))
_JSON_START = re.compile(rb'\s*+[\[{"]')
_LAST_NAME = re.compile(rb"([A-Za-z][\w.-]*+)[^A-Za-z0-9]{0,6}\Z")
_COUNTS_OR_IDENTIFIES = re.compile(
    r"(?:^|_)(?:ids?|uid|order|invoice|tracking|ticket|reference|ref|serial|seed|nonce|hash|time|timestamp|ts|at"
    r"|ns|us|nanos?|micros|count|size|bytes|offset|imei)(?:_(?:number|no|is))?$"
)
_MEMBER_VALUE = re.compile(
    rb"""[:=] ?(?:["']([^"'\\]{1,256}+)(?=["'])|(?:(?<=\w":)|(?<=\w": ))(\d++)(?=\s*[,}]))"""
)
_json = msgspec.json.Decoder(msgspec.Raw)


class Finding(NamedTuple):
    start: int
    end: int
    rule: str
    quote: bytes = b""
    replacement: bytes | None = None
    """Takes the place of the marker."""

    def moved(self, start: int, end: int) -> Finding:
        return Finding(start, end, self.rule, self.quote, self.replacement)


class Identities(NamedTuple):
    """The session and person ids of one record, each with what it is stored as."""

    stored: Mapping[bytes, bytes]
    names: re.Pattern[str]
    """Matches the words of a name under which such a value stands as the id, and not as something said."""

    def at(self, name: str, value: bytes) -> bytes | None:
        return self.stored[value] if value in self.stored and self.names.search(words_of(name)) else None


class SecretFinder:
    def __init__(
        self,
        rules: Sequence[Rule],
        patterns: Mapping[str, str],
        allow: Sequence[str],
        keep: frozenset[str],
        hint: str | None,
    ) -> None:
        self._rules, self._keep, self._sources = rules, keep, patterns
        self.suspects = SecretScan(rules, patterns, hint).suspects
        self._allow = [compile_pattern(pattern, f"allow[{index}]") for index, pattern in enumerate(allow)]
        self._own = {name: compile_pattern(pattern, f"patterns.{name}") for name, pattern in patterns.items()}
        for name, pattern in self._own.items():
            if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.A):
                raise ConfigError(
                    "patterns: a rule's name is a letter, then letters, digits, _ or -. Rename it."
                )
            if pattern.fullmatch(b""):
                raise ConfigError(f"patterns.{name}: it matches empty text. Make it need a character.")
        names = "|".join(["[a-z_]{1,32}", *patterns])
        self._masked = re.compile(rf"\[REDACTED:(?:{names})\]|{HASH}".encode())
        self._plain = [*map(_plain_pattern, rules), *(form.encode() for form in FORMS)]
        self._compiled: dict[int, Any] = {}

    @cached_property
    def _which(self) -> Any:
        which = re2.Set.SearchSet(re2_options(binary=True))
        for pattern in self._plain:
            which.Add(pattern)
        which.Compile()
        return which

    def allows(self, value: bytes) -> bool:
        return bool(self._masked.fullmatch(value)) or any(each.fullmatch(value) for each in self._allow)

    def mask(
        self,
        text: bytes,
        name: str,
        counts: Counter[str],
        effort: Effort,
        identities: Identities | None = None,
    ) -> bytes:
        """`name` is the key that the text stands under. A marker can uncover a match, hence the rounds."""
        effort.begin(text)
        for _ in range(_MAX_ROUNDS):
            try:
                findings = _merged(self._find(text, name, identities, 0, effort))
            except Exhausted:
                break
            pieces, position = [], 0
            for start, end, rule, quote, replacement in findings:
                new = quote + (replacement or marker(rule).encode()) + quote
                if new != text[start:end]:
                    pieces += [text[position:start], new]
                    position = end
                    counts[rule] += 1
            if not pieces:
                return text
            text = b"".join([*pieces, text[position:]])
            if not self.suspects([text.decode(errors="replace")]):
                return text
        counts[UNREADABLE] += 1
        return marker(UNREADABLE).encode()

    def _find(
        self, text: bytes, name: str, identities: Identities | None, level: int, effort: Effort
    ) -> list[Finding]:
        if name in self._keep:
            return []
        if identities and (stored := identities.at(name, text)):
            return [Finding(0, len(text), "identity", replacement=stored)]
        if level > _MAX_LEVELS:
            return [Finding(0, len(text), UNREADABLE)]
        effort.spend()
        matching = sorted(self._which.Match(text) or ())
        is_json = _is_json(text)
        found = (
            [] if is_json else [*self._shaped(text, name, matching, level, effort), *self._own_matches(text)]
        )
        for index in matching:
            if index >= len(self._rules):
                named = named_secrets(text, self._pattern(index), is_json, self._keep, effort)
                found += [Finding(start, end, SENSITIVE_KEY, quote) for start, end, quote in named]
        found = self._unmasked(text, found)
        if identities:
            found = [*_written_identities(text, identities, is_json), *found]
        if is_json:
            return found + self._in_leaves(text, name, identities, level, effort)
        if (plain := Uncoloured(text)).changed:
            seen = self._find(plain.text, name, identities, level + 1, effort)
            seen = [each.moved(*plain.in_source(*each[:2])) for each in seen if each.start < each.end]
            # A code may be all that stands between a word and a secret. But a value runs on into the codes.
            return seen + [each for each in found if each.rule != SENSITIVE_KEY]
        if b"\\" in text and (inner := Unescaped(text)).changed:
            found = [each.moved(*inner.narrowed(each.start, each.end)) for each in found]
            found += _lifted(self._find(inner.text(), name, identities, level + 1, effort), inner, 0)
        return found

    def _pattern(self, index: int) -> Any:
        if index not in self._compiled:
            self._compiled[index] = re2.compile(self._plain[index], re2_options(binary=True))
        return self._compiled[index]

    def _shaped(
        self, text: bytes, name: str, matching: list[int], level: int, effort: Effort
    ) -> Iterator[Finding]:
        for index in matching:
            if index >= len(self._rules):
                return
            rule, pattern, position = self._rules[index], self._pattern(index), 0
            while match := pattern.search(text, position):
                start, position = match.span(pattern.groups)
                value = text[start:position]
                if rule.numeric and value.isdigit() and _is_a_number(text, start, name):
                    continue
                if rule.base64 and not self._holds_secret(from_base64(value), level + 1, effort):
                    continue
                if rule.check is None or rule.check(value):
                    yield Finding(start, position, rule.name)

    def _holds_secret(self, text: bytes, level: int, effort: Effort) -> bool:
        suspect = self.suspects([text.decode(errors="replace")])
        return bool(suspect and _merged(self._find(text, "", None, level, effort)))

    def _own_matches(self, text: bytes, *, quoting: bool = False) -> Iterator[Finding]:
        for rule, pattern in self._own.items():
            if not quoting or '"' in self._sources[rule]:
                group = pattern.groupindex.get(b"secret", 0)
                for match in pattern.finditer(text):
                    yield Finding(match.start(group), match.end(group), rule)

    def _in_leaves(
        self, text: bytes, name: str, identities: Identities | None, level: int, effort: Effort
    ) -> list[Finding]:
        """Looks at each string of a JSON text as plain text, so that no mask can cross its quotes."""
        leaves = [leaf for leaf in _LEAF.finditer(text) if leaf[3] is None or self._own]
        spans = [leaf.span(1 if leaf[3] is None else 3) for leaf in leaves]
        found = []
        for index in self.suspects([text[start:end].decode(errors="replace") for start, end in spans]):
            leaf, (start, end) = leaves[index], spans[index]
            if leaf[3] is not None:
                own = self._unmasked(leaf[3], list(self._own_matches(leaf[3])))
                found += [Finding(start, end, each.rule, b'"') for each in own[:1]]
                continue
            key = name if len(leaves) == 1 else ""
            if index and leaves[index - 1][2] and not leaf[2]:
                key = leaves[index - 1][1].decode(errors="replace")
            inner = Unescaped(leaf[1])
            found += _lifted(self._find(inner.text(), key, identities, level + 1, effort), inner, start)
        return found + self._unmasked(text, list(self._across_leaves(text, leaves)))

    def _across_leaves(self, text: bytes, leaves: list[re.Match[bytes]]) -> Iterator[Finding]:
        """A user's pattern with a quote in it may be about the JSON itself. It masks the values it covers."""
        values = [leaf for leaf in leaves if not leaf[2]]
        ends = [leaf.end() for leaf in values]
        for each in self._own_matches(text, quoting=True):
            for index in range(bisect_right(ends, each.start), len(values)):
                leaf = values[index]
                if leaf.start() >= each.end:
                    break
                if leaf[3] is not None:
                    yield Finding(*leaf.span(), each.rule, b'"')
                    continue
                start, end = max(each.start, leaf.start(1)), min(each.end, leaf.end(1))
                if (start, end) == leaf.span(1) or text.find(b"\\", *leaf.span(1)) < 0:
                    yield Finding(start, end, each.rule)

    def _unmasked(self, text: bytes, found: list[Finding]) -> list[Finding]:
        """Leaves out what is allowed, and the parts that are markers or hashes already."""
        found = [
            each for each in found if each.start < each.end and not self.allows(text[each.start : each.end])
        ]
        masked = [match.span() for match in self._masked.finditer(text)] if found else []
        if not masked:
            return found
        ends, parts = [end for _, end in masked], []
        for each in found:
            start, index = each.start, bisect_right(ends, each.start)
            while index < len(masked) and masked[index][0] < each.end:
                parts.append(each._replace(start=start, end=masked[index][0]))
                start, index = ends[index], index + 1
            parts.append(each._replace(start=start))
        return parts


def _plain_pattern(rule: Rule) -> bytes:
    """The rule with its boundaries. The last group is the part to mask."""
    before = f"(?:^|{rule.before})" if rule.before else ""
    after = f"(?:$|{rule.after})" if rule.after else ""
    return f"{before}({rule.pattern}){after}".encode()


def _is_json(text: bytes) -> bool:
    try:
        return bool(_JSON_START.match(text) and _json.decode(text))
    except ValueError, RecursionError:
        return False


def _name_before(text: bytes, start: int) -> str:
    match = _LAST_NAME.search(text[max(start - NAME_LENGTH, 0) : start])
    return match[1].decode() if match else ""


def _is_a_number(text: bytes, start: int, name: str) -> bool:
    """Whether digits are an id, a time or a count by their name, or a JSON number within other text."""
    if text[max(start - 3, 0) : start].rstrip().endswith((b'":', b"':")):
        return "card" not in _name_before(text, start).lower()
    words = words_of(text[max(start - 24, 0) : start].decode("latin-1") if start else name)
    return "card" not in words and bool(_COUNTS_OR_IDENTIFIES.search(words))


def _written_identities(text: bytes, identities: Identities, is_json: bool) -> Iterator[Finding]:
    """Ids right after their name: in quotes, in JSON or a repr, or as a JSON number."""
    for match in _MEMBER_VALUE.finditer(text):
        group = match.lastindex or 0
        value, (start, end) = match[group], match.span(group)
        if (
            value in identities.stored
            and (is_json or group == 1)
            and (stored := identities.at(_name_before(text, start), value))
        ):
            yield Finding(start, end, "identity", b'"' if group == 2 and stored != value else b"", stored)


def _lifted(found: list[Finding], inner: Unescaped, offset: int) -> list[Finding]:
    """Findings in an unescaped text, as places in the text around it."""
    return [
        each._replace(
            start=offset + inner.in_source(each.start),
            end=offset + inner.in_source(each.end),
            quote=each.quote.replace(b"\\", b"\\\\").replace(b'"', b'\\"'),
        )
        for each in found
    ]


def _merged(found: list[Finding]) -> list[Finding]:
    """Joins findings that overlap. The longest names the mask, and of equals the one that was found first."""
    merged: list[Finding] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if each.start >= each.end:
            continue
        if merged and each.start < merged[-1].end:
            last = merged.pop()
            longest = max(last, each, key=lambda one: one.end - one.start)
            each = longest._replace(start=last.start, end=max(last.end, each.end))
        merged.append(each)
    return merged
