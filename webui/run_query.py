"""Reads run filters, sorting and paging from a query string. The API and the pages share these names."""

import base64
import re
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import msgspec
from werkzeug.datastructures import MultiDict

from spanreel.collector.yaml_file import unknown_name
from spanreel.model.batch import MAX_TIME_NS
from spanreel.model.errors import BadInput
from spanreel.model.query import DIMENSIONS, Page, Position, RunFilter, SortKey

Arguments = MultiDict[str, str]

MAX_PAGE = 1000
MAX_SEARCH_CHARACTERS = 1000

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "on", "yes", "false", "0", "off", "no"):
        raise ValueError("true or false")
    return text.lower() in ("true", "1", "on", "yes")


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise ValueError("a whole number")
    return int(text)


def time_ns(text: str) -> int:
    """An age such as `24h`, an ISO date or time (UTC unless it says otherwise), or seconds since 1970."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text):
        moment = time.time_ns() - int(float(age[1]) * _SECONDS[age[2]] * 10**9)
    elif re.fullmatch(r"[0-9]{10}|[0-9]{13}|[0-9]{16}|[0-9]{19}", text):
        moment = int(text.ljust(19, "0"))
    else:
        try:
            # An unescaped `+` in a query string arrives as a space.
            parsed = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text))
        except ValueError:
            raise ValueError("an age such as 24h or 7d, or a time such as 2027-01-31T09:00:00Z") from None
        moment = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    return min(max(moment, 0), MAX_TIME_NS)


def _search_text(text: str) -> str:
    if len(text) > MAX_SEARCH_CHARACTERS:
        raise ValueError(f"at most {MAX_SEARCH_CHARACTERS} characters long")
    return text


REPEATABLE = {
    "project_id": "projects",
    "id": "ids",
    "name": "names",
    "status": "statuses",
    "failure_tag": "failure_tags",
    "model": "models",
    "agent_name": "agents",
    "task_id": "tasks",
    "task_fingerprint": "fingerprints",
    "session_key": "sessions",
    "person_id": "persons",
    "label": "labels",
    "tool": "tools",
    "failed_tool": "failed_tools",
}
SINGLE: dict[str, tuple[str, Callable[[str], Any]]] = {
    "q": ("text", _search_text),
    "deep": ("deep", boolean),
    "pinned": ("pinned", boolean),
    "unpriced": ("unpriced", boolean),
    "since": ("since_ns", time_ns),
    "until": ("until_ns", time_ns),
    "min_cost_micros": ("min_cost_micros", whole_number),
    "max_cost_micros": ("max_cost_micros", whole_number),
    "min_duration_ms": ("min_duration_ms", whole_number),
    "max_duration_ms": ("max_duration_ms", whole_number),
}
FILTER_NAMES = (*REPEATABLE, *SINGLE, "attr")
PAGE_NAMES = ("limit", "sort", "order", "cursor")


def run_filter(arguments: Arguments, also: Collection[str] = ()) -> RunFilter:
    """A misspelt filter would silently give numbers for the wrong runs, so only `also` may be unknown."""
    for name in arguments:
        if name not in FILTER_NAMES and name not in also:
            raise BadInput(f"The query has an {unknown_name('parameter', name, [*FILTER_NAMES, *also])}")
    fields: dict[str, Any] = {}
    for name, field in REPEATABLE.items():
        if values := tuple(filter(None, arguments.getlist(name))):
            fields[field] = values
    for name, (field, parse) in SINGLE.items():
        if (value := argument(arguments, name, parse)) is not None:
            fields[field] = value
    pairs = [pair.partition("=") for pair in arguments.getlist("attr") if pair]
    if not all(key and equals for key, equals, _ in pairs):
        raise BadInput("`attr` must be KEY=VALUE.")
    return RunFilter(**fields, attributes=tuple((key, value) for key, _, value in pairs))


def argument(arguments: Arguments, name: str, parse: Callable[[str], Any]) -> Any:
    """None when it is absent or empty, as a form's unfilled field is."""
    text = arguments.get(name, "").strip()
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise BadInput(f"`{name}` must be {error}.") from None


def page(arguments: Arguments, default_limit: int = 50) -> Page:
    limit = argument(arguments, "limit", whole_number)
    if limit is not None and not 1 <= limit <= MAX_PAGE:
        raise BadInput(f"`limit` must be from 1 to {MAX_PAGE}. The `Link` header leads to the next page.")
    sort: Any = argument(arguments, "sort", _one_of(get_args(SortKey))) or "start"
    descending = argument(arguments, "order", _one_of(("asc", "desc"))) != "asc"
    after = argument(arguments, "cursor", _position)
    return Page(limit=limit or default_limit, sort=sort, descending=descending, after=after)


def dimension(text: str) -> str:
    if text not in DIMENSIONS and not re.fullmatch("attr:.+", text):
        raise ValueError(f"one of {', '.join(DIMENSIONS)} or attr:KEY")
    return text


def _one_of(choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text

    return parse


def cursor_of(position: Position) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(position), padded=False).decode()


def _position(cursor: str) -> Position:
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(cursor), type=Position)
    except ValueError:
        raise ValueError("the one from a `Link` header") from None
