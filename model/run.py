"""A run: the summary of one trace, as `summary.summarize` derives it from the trace's records."""

from msgspec import Struct

from spanreel.model.batch import RunKey
from spanreel.model.facts import to_micros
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
