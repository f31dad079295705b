"""The questions that can be asked of many runs, and the shapes of the answers."""

from typing import Literal

from msgspec import Struct

from spanreel.model.facts import to_micros
from spanreel.model.values import Value

SortKey = Literal["start", "cost", "duration", "tokens", "spans"]

DIMENSIONS = ("person", "model", "failure_tag", "status", "agent", "task", "session", "project")
"""What totals can be grouped by, beside `attr:KEY` and `time:NANOSECONDS`."""


class RunFilter(Struct, frozen=True, kw_only=True):
    """Every condition must hold. A tuple matches any of its values, and an empty one matches everything."""

    projects: tuple[str, ...] | None = None
    """None is every project. Unlike the other tuples, an empty one matches nothing."""
    hidden_projects: tuple[str, ...] | None = ()
    """Projects whose content must not affect the answer. None is all of them."""
    ids: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    text: str = ""
    deep: bool = False
    """Looks for `text` inside every span and event too."""
    statuses: tuple[str, ...] = ()
    """`failed` covers every bad ending."""
    failure_tags: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    persons: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    """Further ids of `persons`, each with the project in which it is theirs."""
    named_persons: tuple[str, ...] = ()
    """As the run's person, or among its `other_person_ids`."""
    twins: tuple[tuple[str, str], ...] = ()
    """A project, and the `twin_key` of a call that a run of it reports."""
    labels: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    failed_tools: tuple[str, ...] = ()
    copies_of: tuple[str, ...] = ()
    attributes: tuple[tuple[str, str], ...] = ()
    """Key and value, on the run, any of its spans or their resource."""
    pinned: bool | None = None
    unpriced: bool | None = None
    is_copy: bool | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    """Exclusive. Both bound the run's start."""
    min_cost_micros: int | None = None
    max_cost_micros: int | None = None
    min_duration_ms: int | None = None
    max_duration_ms: int | None = None


class Position(Struct, frozen=True, array_like=True):
    """A place in a sorted list. The next page starts after it, however many runs arrive meanwhile."""

    value: int | float
    id: str
    project_id: str


class Page(Struct, frozen=True, kw_only=True):
    limit: int = 50
    sort: SortKey = "start"
    descending: bool = True
    after: Position | None = None
    openings: bool = False
    """For lists: only the first `OPENING_CHARACTERS` of each run's user and response text are fetched."""


OPENING_CHARACTERS = 2000


class Totals(Struct, kw_only=True):
    """Sums over a group of runs, with a call that two runs report counted once."""

    group: tuple[str | int | None, ...] = ()
    runs: int = 0
    failed_runs: int = 0
    spans: int = 0
    tool_calls: int = 0
    unmetered_calls: int = 0
    llm_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_picos: int = 0
    unpriced_calls: int = 0
    duration_ms_percentiles: tuple[int, ...] = ()
    """The 50th, 95th and 99th, when asked for."""

    @property
    def total_cost_micros(self) -> int:
        return to_micros(self.cost_picos)


class Grouping(Struct, frozen=True):
    by: tuple[str, ...] = ()
    """With `model`, usage goes to each call's own model, and a run counts under every model that it used."""
    limit: int | None = None
    """Keeps the costliest groups."""
    percentiles: bool = False


class ToolTotals(Struct):
    name: str
    calls: int
    failures: int


class SessionHead(Struct):
    project_id: str
    session_key: str
    last_start_ns: int


class Table(Struct):
    """The answer to a user's SQL."""

    columns: list[str]
    rows: list[list[Value]]
    truncated: bool = False
    """Whether the row limit cut it short."""
