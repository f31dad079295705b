"""The batch: what every receiver makes, every processor changes and every exporter takes."""

from collections.abc import Collection, Iterator
from itertools import chain

from msgspec import Struct, field
from msgspec.structs import astuple

from spanreel.model.facts import Facts
from spanreel.model.values import Attributes, Value

DEFAULT_PROJECT = "default"

MAX_TIME_NS = 2**63 - 1
"""Times are nanoseconds since 1970, from 0 to this. Decoders refuse any other."""

GENERATED_ROOT_ID = "spn_generated_root"
"""The `agent.run` root that a native run without one is given. It is made on reading, never stored."""

PARENT_IS_REMOTE = 0x200
"""The bit of `Span.flags` that OTLP sets when the parent belongs to another process."""

RunKey = tuple[str, str]
"""A project id and a run id."""


class Resource(Struct, gc=False, omit_defaults=True):
    """Who sent a record. Many records share one, so replace it rather than change it for one of them."""

    attributes: Attributes = {}
    schema_url: str = ""
    dropped_attributes: int = 0


class Scope(Struct, gc=False, omit_defaults=True):
    """The library that made a record. Shared, like a resource."""

    name: str = ""
    version: str = ""
    attributes: Attributes = {}
    schema_url: str = ""
    dropped_attributes: int = 0


class Link(Struct, gc=False, omit_defaults=True):
    run_id: str
    span_id: str
    attributes: Attributes = {}
    trace_state: str = ""
    flags: int = 0
    dropped_attributes: int = 0


class Event(Struct, gc=False, omit_defaults=True):
    name: str
    time_ns: int
    attributes: Attributes = {}
    id: str = ""
    """May be empty inside a span, where the event's position identifies it."""
    severity: str = "info"
    body: Value = None
    """A log record's body."""
    dropped_attributes: int = 0


class Span(Struct, gc=False, omit_defaults=True):
    project_id: str
    run_id: str
    id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int | None
    status: str = "unset"
    """`unset`, `ok` or `error` from OTLP. A native sender may say `blocked`, `timeout` or another word."""
    attributes: Attributes = {}
    resource: Resource = field(default_factory=Resource)
    scope: Scope = field(default_factory=Scope)
    kind: int = 0
    """OTLP's SpanKind number."""
    flags: int = 0
    status_message: str = ""
    events: list[Event] = []
    links: list[Link] = []
    trace_state: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    facts: Facts = field(default_factory=Facts)

    @property
    def duration_ns(self) -> int | None:
        return None if self.end_ns is None else max(self.end_ns - self.start_ns, 0)


class LooseEvent(Struct, gc=False, omit_defaults=True):
    """An event that arrived on its own, such as a log record. Its span may come later, or never."""

    project_id: str
    run_id: str
    span_id: str | None
    """None when the event belongs only to the run."""
    event: Event
    position: int = 0
    """Its place in the request, which orders events that have the same time."""
    resource: Resource = field(default_factory=Resource)
    scope: Scope = field(default_factory=Scope)
    facts: Facts = field(default_factory=Facts)

    @property
    def id(self) -> str:
        return self.event.id


class Artifact(Struct, gc=False, omit_defaults=True):
    """Describes a file that a run made. The file itself is never sent."""

    project_id: str
    run_id: str
    id: str
    path: str
    mime_type: str | None = None
    size: int | None = None
    sha256: str | None = None
    attributes: Attributes = {}
    created_ns: int = 0


class Declaration(Struct, gc=False, omit_defaults=True):
    """What a sender says about a whole run. None and zero declare nothing.

    A run may have several. They are merged field by field, and the later one wins.
    """

    project_id: str
    run_id: str
    id: str
    """A digest of what is declared, so that sending it twice is harmless."""
    native: bool = True
    """False when it only carries import details of an OTLP run, which gets no generated root."""
    name: str | None = None
    status: str | None = None
    failure_tag: str | None = None
    task_id: str | None = None
    task_fingerprint: str | None = None
    source_session_id: str | None = None
    agent_name: str | None = None
    model: str | None = None
    session_key: str | None = None
    person_id: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    total_cost_micros: int = 0
    start_ns: int | None = None
    end_ns: int | None = None
    duration_ms: int = 0
    attributes: Attributes = {}
    imported: bool = False
    copy_of: str | None = None
    """The run whose id this one had before an import found that id taken. A copy is no turn of a session."""
    facts: Facts = field(default_factory=Facts)


class Annotation(Struct, gc=False, omit_defaults=True):
    project_id: str
    run_id: str
    id: str
    created_ns: int
    label: str | None = None
    score: float | None = None
    note: str | None = None
    span_id: str | None = None
    author: str | None = None


class Pin(Struct, gc=False):
    project_id: str
    run_id: str
    pinned: bool

    @property
    def id(self) -> str:
        """A run has one pin, so a later one replaces it."""
        return "pin"


Record = Span | LooseEvent | Artifact | Declaration | Annotation | Pin


class Batch(Struct):
    """Records of any runs, each list in order of arrival.

    A record is keyed by its type, project, run and id, and a later copy replaces an earlier one.
    """

    spans: list[Span] = []
    events: list[LooseEvent] = []
    artifacts: list[Artifact] = []
    declarations: list[Declaration] = []
    annotations: list[Annotation] = []
    pins: list[Pin] = []

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(astuple(self))

    def __len__(self) -> int:
        return sum(map(len, astuple(self)))

    def run_keys(self) -> set[RunKey]:
        return {(record.project_id, record.run_id) for record in self}

    def without(self, keys: Collection[RunKey]) -> Batch:
        """A new batch that lacks the records of these runs."""
        lists = astuple(self)
        return Batch(*([r for r in records if (r.project_id, r.run_id) not in keys] for records in lists))

    def add(self, record: Record) -> None:
        getattr(self, _LIST_OF[type(record)]).append(record)


_LIST_OF: dict[type, str] = {
    Span: "spans",
    LooseEvent: "events",
    Artifact: "artifacts",
    Declaration: "declarations",
    Annotation: "annotations",
    Pin: "pins",
}
