"""Keeps long values from weighing a page down. Whatever is left out is counted, and one click away."""

from hashlib import blake2b

from flask import Response, g, make_response, render_template, request
from msgspec import Struct

from spanreel.webui.links import here

SHOWN_CHARACTERS = 1200
FOLDED_CHARACTERS = 50_000
PAGE_CHARACTERS = 1_000_000
_SHOWN_ON_A_FULL_PAGE = 200


class Excerpt(Struct):
    shown: str
    folded: str = ""
    """In the page, behind a button."""
    left_out: int = 0
    whole_url: str = ""


def excerpt(text: str, shown: int = SHOWN_CHARACTERS) -> Excerpt:
    used = g.get("characters", 0)
    has_room = used < PAGE_CHARACTERS
    shown = shown if has_room else _SHOWN_ON_A_FULL_PAGE
    if len(text) <= shown * 1.25:
        found = Excerpt(text)
    elif has_room and len(text) <= FOLDED_CHARACTERS:
        found = Excerpt(text[:shown], text[shown:])
    else:
        found = Excerpt(text[:shown], left_out=len(text) - shown, whole_url=whole_url(text))
    g.characters = used + len(found.shown) + len(found.folded)
    return found


def whole_url(text: str) -> str:
    """The page's own address, asking for one of its values. So a value is guarded exactly as its page is."""
    name = blake2b(text.encode(), digest_size=12).hexdigest()
    if request.args.get("whole") == name:
        g.whole = text
    return here(whole=name)


def render(template: str, status: int = 200, /, **context: object) -> Response:
    """The page, or as plain text the one value of it that `whole_url` led to."""
    page = render_template(template, **context)
    return Response(g.whole, mimetype="text/plain") if "whole" in g else make_response(page, status)
