"""For the OpenAPI document: the run filters, and the answers that routes put together field by field."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct
from msgspec.structs import fields

from spanreel.model import query, sessions
from spanreel.model.replay import COUNTERS, Replay
from spanreel.proto.openapi import Parameter
from spanreel.webui import run_query

Count = Annotated[int, Meta(ge=0)]

_TIME = "An age such as `24h`, an ISO date or time (UTC unless it says otherwise), or seconds since 1970."
_FILTERS = {
    "project_id": "By default, every project of the key.",
    "id": "The run's id.",
    "name": "The run's name.",
    "status": "`failed` covers every bad ending.",
    "failure_tag": "Such as `loop`.",
    "model": "A model that the run called.",
    "agent_name": "The agent's name.",
    "task_id": "The task's id.",
    "task_fingerprint": "The task's fingerprint.",
    "session_key": "The session's key.",
    "person_id": "The person's id, or an alias of it.",
    "label": "An annotation's label.",
    "tool": "A tool that the run called.",
    "failed_tool": "A tool that failed in the run.",
    "q": "Text in ids, names, tags, the user's words or the response.",
    "deep": "Looks for `q` inside every span and event too.",
    "pinned": "Only pinned runs, or only the others.",
    "unpriced": "Only runs with unpriced calls, or only the others.",
    "since": f"The earliest start. {_TIME}",
    "until": "Runs that started before this. Written like `since`.",
    "min_cost_micros": "In millionths of the currency.",
    "max_cost_micros": "In millionths of the currency.",
    "min_duration_ms": "The shortest duration.",
    "max_duration_ms": "The longest duration.",
    "attr": "`KEY=VALUE`, on the run, a span or a resource. When it is repeated, all must hold.",
}
_TYPES: dict[object, Any] = {run_query.boolean: bool, run_query.whole_number: Count}


def _filter(name: str) -> Parameter:
    shape = _TYPES.get(run_query.SINGLE[name][1], str) if name in run_query.SINGLE else list[str]
    return Parameter(name, shape, _FILTERS.get(name, ""))


FILTERS = [_filter(name) for name in run_query.FILTER_NAMES]
PROJECT = Parameter("project_id", str, "Needed where the id or key exists in several of the key's projects.")
PAGING = [
    Parameter("limit", Annotated[int, Meta(ge=1, le=run_query.MAX_PAGE)], "The most items on a page."),
    Parameter("cursor", str, "From the `Link` header of the page before."),
]
SORTING = [
    Parameter("sort", query.SortKey, "By default `start`."),
    Parameter("order", Literal["asc", "desc"], "By default `desc`."),
]


def _counts(totals: type[Struct]) -> Any:
    """Answers give the cost in micro-units, and add the tokens up."""
    names = [field.name for field in fields(totals) if field.type is int and field.name != "cost_picos"]
    return defstruct("Counts", [(name, Count) for name in (*names, "total_tokens", "total_cost_micros")])


_RunCounts, _SessionCounts = _counts(query.Totals), _counts(sessions.Totals)


class StatsGroup(_RunCounts):  # type: ignore[misc,valid-type]
    key: str | None


class Stats(_RunCounts):  # type: ignore[misc,valid-type]
    """A call that two runs report counts once. The cost leaves out `unpriced_calls`."""

    currency: str | None
    group_by: str | UnsetType = UNSET
    groups: list[StatsGroup] | UnsetType = UNSET


class _Measured(_SessionCounts):  # type: ignore[misc,valid-type]
    start_ns: int
    end_ns: int
    start_at: str
    end_at: str


class Turn(_Measured):
    """`index` counts from 0. `number` is the one that the application gave the turn."""

    index: int
    number: int | None
    run_ids: list[str]
    user_text: str | None
    response: str | None
    status: str
    failure_tag: str | None


class SessionHead(_Measured):
    session_key: str
    project_id: str
    person_id: str | None
    person_ids: list[str]
    turn_count: int
    failed_turns: int
    pinned: bool
    content_withheld: bool


class Session(SessionHead):
    turns: list[Turn]


class Progress(Struct):
    done: int
    total: int


ReplayResult = defstruct(
    "ReplayResult", [(name, Count) for name in COUNTERS], bases=(Replay,), frozen=True, kw_only=True
)
