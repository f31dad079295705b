"""Keeps users' text from acting on the terminal or the page that shows it."""

import re

# Bidirectional overrides are here because they would reorder the text around them.
CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"

_CONTROLS = re.compile(CONTROL)


def escape_of(found: re.Match[str]) -> str:
    """The matched characters as they would be written in a Python string."""
    return found[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Writes control characters as escapes. Tabs and line feeds stay."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(escape_of, text)
