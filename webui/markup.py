"""Turns recorded text into HTML in which it stays text, and hides none of its characters."""

import json
import re
from contextlib import suppress

import msgspec
from markupsafe import Markup, escape

from spanreel.model.errors import SpanreelError
from spanreel.model.printable import CONTROL, escape_of, printable
from spanreel.model.values import Value
from spanreel.proto.json_text import parse_json

_NOTABLE = re.compile(rf"(\[REDACTED:[^\]\s]{{1,80}}\])|(?!\r\n){CONTROL}")
_BLANK = re.compile(r"[^\S ]|[\u00ad\u200b\u2060\ufeff]| (?=\s)|(?<=\s) |\A \Z")
_BLANK_KINDS = {" ": "space", "\n": "newline", "\t": "tab"}
_UNICODE_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")
_LARGEST_REFORMATTED = 1_000_000
_DEEPEST_REFORMATTED = 32
"""Each level indents every line within it, so a deep text would grow with the square of its length."""


def _escaped(found: re.Match[str]) -> str:
    return f'<span class="escape">{escape_of(found)}</span>'


def _noted(found: re.Match[str]) -> str:
    if found[1]:
        return f'<mark class="redacted" title="Removed before it was stored">{printable(found[1])}</mark>'
    return _escaped(found)


def marked(text: str) -> Markup:
    """With redaction markers and control characters set off from what was written."""
    return Markup(_NOTABLE.sub(_noted, escape(text)))


def _blank(found: re.Match[str]) -> str:
    if kind := _BLANK_KINDS.get(found[0]):
        return f'<span class="blank {kind}">{found[0]}</span>'
    return _escaped(found)


def marked_with_blanks(text: str) -> Markup:
    """For a difference, which may lie in white space alone. Lone spaces between words stay plain."""
    return Markup(_NOTABLE.sub(_noted, _BLANK.sub(_blank, escape(text))))


def as_text(value: Value) -> str:
    """JSON is indented as it was written, so that numbers keep their digits. Other text stays as it is."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if text.startswith(("{", "[")) and len(text) <= _LARGEST_REFORMATTED:
        with suppress(msgspec.DecodeError, SpanreelError):
            parse_json(text, _DEEPEST_REFORMATTED)
            short = len(text) <= 60 and not isinstance(value, str)
            return _UNICODE_ESCAPES.sub(_unescaped, msgspec.json.format(text, indent=0 if short else 2))
    return text


def _unescaped(found: re.Match[str]) -> str:
    characters: str = json.loads(f'"{found[0]}"')
    return characters if characters != "\\" and characters.isprintable() else found[0]
