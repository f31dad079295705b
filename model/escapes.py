"""Backslash escapes, as JSON and reprs write them: undoing one level, and matching through any number."""

import re
from bisect import bisect_right
from functools import cache, cached_property
from itertools import accumulate

import re2

_ESCAPE = re.compile(rb"""(\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|["'\\/bfnrt]))""", re.A)
_SHORT = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", '"': '"', "'": "'", "/": "/", "\\": "\\"}
_PLAIN = {b"\\" + letter.encode(): char.encode() for char, letter in _SHORT.items()}


def _plain(escape: bytes) -> bytes:
    try:
        return bytes.fromhex(escape.replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
    except ValueError:
        return "\N{REPLACEMENT CHARACTER}".encode()


class Unescaped:
    """A text with one level of escapes undone, and the way back to its positions."""

    def __init__(self, source: bytes) -> None:
        self._source = _ESCAPE.split(source)
        """Literal pieces at the even places, and escapes at the odd ones."""
        self._pieces = self._source.copy()
        self._pieces[1::2] = [_PLAIN.get(escape) or _plain(escape) for escape in self._source[1::2]]
        self.changed = len(self._pieces) > 1

    def text(self) -> bytes:
        """Where strings are in double quotes, those become line ends, so that no value runs out of one."""
        pieces, escaped = self._pieces.copy(), set(self._pieces[1::2])
        if b"'" not in escaped:
            pieces[::2] = [piece.replace(b'"', b"\n") for piece in pieces[::2]]
        return b"".join(pieces)

    @cached_property
    def _source_starts(self) -> list[int]:
        return list(accumulate(map(len, self._source[:-1]), initial=0))

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(len, self._pieces[:-1]), initial=0))

    def in_source(self, position: int) -> int:
        index = bisect_right(self._starts, position) - 1
        return self._source_starts[index] + (0 if index % 2 else position - self._starts[index])

    def narrowed(self, start: int, end: int) -> tuple[int, int]:
        """A range of the source, less any escape that it would cut in two."""
        starts = self._source_starts
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end) - 1
        if first % 2 and start > starts[first]:
            start = starts[first + 1]
        elif first and start == starts[first] and self._pieces[first - 1] == b"\\":
            deeper = _ESCAPE.match(b"\\" + self._source[first][:5])
            start += deeper.end() - 1 if deeper else 0
        return start, starts[last] if last % 2 else end


COLOUR_IN_JSON = r"\\(?:u001[bB]|x1[bB]|033)\[[0-9;]*m"
_COLOUR = re.compile(rb"((?:\x1b|\\(?<!\\\\)\\*+(?:x1[bB]|033))\[[0-9;]*+m)")
"""It takes every backslash of a code that was escaped again. One left over would escape what follows."""


class Uncoloured:
    """A text without a terminal's colour codes, raw or as a repr has them, and the way back."""

    def __init__(self, source: bytes) -> None:
        pieces = _COLOUR.split(source) if b"\x1b" in source or b"\\" in source else [source]
        self.changed = len(pieces) > 1
        self.text = b"".join(pieces[::2])
        self._ends = list(accumulate(map(len, pieces[::2])))
        self._left_out = list(accumulate(map(len, pieces[1::2]), initial=0))

    def in_source(self, start: int, end: int) -> tuple[int, int]:
        """The codes on either side of a range stay outside it."""
        first, last = (at + self._left_out[bisect_right(self._ends, at)] for at in (start, end - 1))
        return first, last + 1


_PATTERN_TOKEN = re.compile(
    r"""(?sx) (?P<syntax> \(\?P?<\w+> | \(\?[a-zA-Z-]*[:)] | \{\d+(?:,\d*)?\} | [()|*+?] )
    | (?P<assertion> [\^$] | \\[AzbB] )
    | \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | \[\^?\]? (?: \[:\^?\w+:\] | \\. | [^\]\\] )* \] | \\[pPx]\{[^}]*\} | \\x\w\w | \\[pP]\w | \\[0-7]{1,3}
    | \\. | ."""
)
_ESCAPED_BY_SOME_ENCODER = "\"&'+<=>@`\\/" + "".join(map(chr, range(32)))
_HEX = "[0-9a-fA-F]"


def through_escapes(pattern: str) -> str:
    """A pattern that matches wherever `pattern` would after any number of levels of escaping are undone.

    It may match more: anchors and word boundaries are dropped.
    """

    def widen(token: re.Match[str]) -> str:
        if token["syntax"]:
            return "(?:" if token[0] == "(" or token[0].endswith(">") else token[0]
        if token["assertion"]:
            return "(?:)"
        if token["quoted"] is not None:
            return "".join(_widened(re2.escape(char)) for char in token["quoted"])
        # Any byte could be a line's end, which no match may pass.
        return f"(?:{_widened('.')}?)" if token[0] == r"\C" else _widened(token[0])

    return _PATTERN_TOKEN.sub(widen, pattern)


@cache
def _widened(atom: str) -> str:
    """One character of a pattern, or the escape of any character that it matches."""
    if atom.isascii() and atom.isalnum():
        return atom
    chars = re2.findall(f"(?s){atom}", _ESCAPED_BY_SOME_ENCODER)
    escapes = [re2.escape(_SHORT[char]) for char in chars if char in _SHORT]
    if not atom.isascii() or re.match(r"\.|\[\^|\\[DSW]|.*(?:\\[pPx0-7]|\[:\^|\\[DSW])", atom):
        escapes.append(rf"u{_HEX * 4}(?:\\+u[dD]{_HEX * 3})?")
    else:
        escapes += [f"u00(?i:{ord(char):02x})" for char in chars]
    if "\\" in chars:
        escapes.append("")
    return rf"(?:{atom}|\\+(?:{'|'.join(escapes)}))" if escapes else atom
