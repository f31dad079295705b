"""A run: the summary of one trace, as `summary.summarize` derives it from the trace's records."""

from msgspec import Struct, field

from spanreel.model.batch import RunKey
from spanreel.model.facts import Flaw, to_micros
from spanreel.model.values import Attributes

INCOMPLETE_AFTER_NS = 5 * 60 * 10**9

NOT_FAILED = ("ok", "running")
"""Every other status is a bad ending."""


class Call(Struct, gc=False, array_like=True):
    """Usage that counts toward a run. A run's token and cost totals are the sums over its calls."""

    span_id: str | None
    """None for what a sender declared beyond its spans."""
    twin_key: str | None
    """Equal for reports of one call in two runs, which totals across runs count once."""
    duration_ns: int
    """Of two such reports, the shorter wins."""
    model: str | None
    llm_calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_picos: int
    unpriced_calls: int


class ToolUse(Struct, gc=False, array_like=True):
    name: str
    calls: int
    failures: int


class FailureEvidence(Struct, gc=False):
    """Why a run has its tag. It quotes no content."""

    rule: str
    span_id: str | None = None
    span_name: str | None = None


class Wording(Struct, gc=False, omit_defaults=True):
    """Where a run's words came from and how far they can be trusted. It holds no content."""

    user_span_id: str | None = None
    user_flaw: Flaw | None = None
    response_span_id: str | None = None
    response_flaw: Flaw | None = None
    response_uncaptured: bool = False
    """The last model call answered, and its sender did not record what."""
    rival_responses: bool = False
    """Two different responses have an equal claim to be the final one."""
    earlier: int = 0
    """How many user messages the first model call shows before this run's."""
    continues: bool = False
    """The first model call takes up a turn that was already under way."""
    awaits_tools: bool = False
    """The last model call asked for tools, and nothing answered the user."""
    bare: bool = False
    """Nothing wraps the model calls."""
    several_turns: bool = False
    """The last model call answers a later user message than the first one does."""


class Run(Struct, gc=False, kw_only=True, omit_defaults=True):
    id: str
    project_id: str
    name: str = ""
    status: str = "running"
    failure_tag: str | None = None
    failure_evidence: FailureEvidence | None = None
    task_id: str | None = None
    task_fingerprint: str | None = None
    source_session_id: str | None = None
    agent_name: str | None = None
    model: str | None = None
    session_key: str | None = None
    person_id: str | None = None
    start_ns: int = 0
    end_ns: int = 0
    """The latest time in the run, whether or not it has ended."""
    duration_ms: int = 0
    span_count: int = 0
    event_count: int = 0
    llm_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_picos: int = 0
    unpriced_calls: int = 0
    unmetered_calls: int = 0
    """Model calls that succeeded and reported no usage."""
    user_text: str | None = None
    response_text: str | None = None
    response_parts: list[str] = []
    """Empty unless the response has several text parts. `response` gives them in either case."""
    history: list[str] = []
    """The last few user messages that the first model call shows before this run's, oldest first."""
    wording: Wording = field(default_factory=Wording)
    turn_number: int | None = None
    other_person_ids: list[str] = []
    """Person ids in the run besides `person_id`."""
    content_withheld: bool = False
    calls: list[Call] = []
    tools: list[ToolUse] = []
    labels: list[str] = []
    """The labels of its annotations."""
    attributes: Attributes = {}
    declared: list[str] = []
    """The fields that a sender declared. All others are derived."""
    generated_root: bool = False
    pinned: bool = False
    imported: bool = False
    copy_of: str | None = None
    created_ns: int = 0
    """When the first record arrived. The store sets this and `updated_ns`."""
    updated_ns: int = 0

    @property
    def key(self) -> RunKey:
        return self.project_id, self.id

    @property
    def total_cost_micros(self) -> int:
        return to_micros(self.cost_picos)

    @property
    def response(self) -> list[str]:
        return self.response_parts or ([] if self.response_text is None else [self.response_text])

    @property
    def failed(self) -> bool:
        return self.status not in NOT_FAILED

    @property
    def last_heard_ns(self) -> int:
        """Our own clock for a live run, since a sender's may be wrong; the run's own for an imported one."""
        return self.end_ns if self.imported else self.updated_ns

    def status_at(self, now_ns: int) -> str:
        if self.status == "running" and now_ns - self.last_heard_ns > INCOMPLETE_AFTER_NS:
            return "incomplete"
        return self.status


SAFE_RUN_FIELDS = (
    "id",
    "project_id",
    "name",
    "status",
    "failure_tag",
    "failure_evidence",
    "task_id",
    "task_fingerprint",
    "source_session_id",
    "agent_name",
    "model",
    "session_key",
    "person_id",
    "start_ns",
    "end_ns",
    "duration_ms",
    "span_count",
    "event_count",
    "llm_calls",
    "tool_calls",
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost_picos",
    "unpriced_calls",
    "unmetered_calls",
    "wording",
    "turn_number",
    "other_person_ids",
    "content_withheld",
    "calls",
    "tools",
    "labels",
    "declared",
    "generated_root",
    "pinned",
    "imported",
    "copy_of",
    "created_ns",
    "updated_ns",
)
"""The fields that hold no content. Withholding keeps only these."""
