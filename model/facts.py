"""The narrow facts that are read once from each record. A run's summary depends on nothing else."""

from typing import Literal

from msgspec import Struct

Role = Literal["other", "agent", "llm", "tool"]

PICOS_PER_MICRO = 1_000_000

HISTORY_MESSAGES = 8
HISTORY_CHARACTERS = 1000


class Usage(Struct, frozen=True, gc=False, omit_defaults=True):
    """Token counts. Input includes both cache counts, and output includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


Flaw = Literal["no_text", "fragmented", "truncated", "elided"]
"""Why recorded words are not exactly what was said."""


class Prompt(Struct, gc=False, omit_defaults=True):
    """The newest thing that a user said in a span's input, and what came before it."""

    text: str | None = None
    form: Literal["message", "plain", "arguments"] = "message"
    arguments: list[str] = []
    """A function's text arguments, one of which may be the user's words."""
    history: list[str] = []
    """The last few user messages before `text`, oldest first."""
    earlier: int = 0
    """How many user messages came before `text`."""
    continues: bool = False
    """Tool calls or results follow the words, so an earlier call began the turn."""
    flaw: Flaw | None = None
    cut_at: int = 0
    """The length at which the sender cut the input off. It will have cut other attributes there too."""

    @property
    def user_messages(self) -> int:
        """Zero if the newest is a tool's result, which ReAct agents feed back in a message from the user."""
        return 0 if self.text and self.text.startswith("Observation:") else self.earlier + 1


class Reply(Struct, gc=False, omit_defaults=True):
    """The text parts of a span's answer."""

    parts: list[str] = []
    calls_tools: bool = False
    rivals: bool = False
    """The model gave several different candidates, and `parts` is the first."""
    flaw: Flaw | None = None


class Evidence(Struct, frozen=True, gc=False, array_like=True):
    """A reason to give a run a failure tag. Of several, the lowest rank wins."""

    tag: str
    rule: str
    rank: int


EXPLICIT_RANK = 0
USER_RULE_RANK = 1
ENDING_TAGS = ("context_overflow", "tool_error", "error")
"""These describe only the failure that ended a run."""
TAG_RANKS = {
    tag: rank
    for rank, tag in enumerate(
        ("loop", "timeout", "rate_limit", "policy_block", "test_failure", *ENDING_TAGS), USER_RULE_RANK + 1
    )
}

UNFAILED_SPAN_STATUSES = frozenset(
    ("unset", "ok", "", "running", "success", "succeeded", "completed", "done", "passed", "skipped")
)


class Facts(Struct, gc=False, omit_defaults=True):
    """What conventions, `tagging` and `cost` found in one span, loose event or declaration."""

    role: Role = "other"
    provider: str | None = None
    model: str | None = None
    """The model that answered."""
    request_model: str | None = None
    response_id: str | None = None
    usage: Usage | None = None
    tool_name: str | None = None
    session_key: str | None = None
    person_id: str | None = None
    cost_picos: int | None = None
    """The price of `usage` in millionths of a micro-unit, so that fractions add up. None is unpriced."""
    session_rank: int = 0
    """The place of the session's attribute in the order of preference, which decides between spans."""
    person_rank: int = 0
    agent_name: str | None = None
    task_id: str | None = None
    turn_number: int | None = None
    emitter: str | None = None
    """The library that reported a model call or tool call. One library does not report a call twice."""
    event_count: int = 0
    """The events inside a span."""
    paused: bool = False
    """The span's error is a framework's way to wait for approval or hand over control."""
    reported_failure: bool = False
    """An attribute says that the span failed, although its status does not."""
    evidence: Evidence | None = None
    event_evidence: list[tuple[Evidence, int]] = []
    """From the events of a span that wraps others, with their times, since the run may have gone on after."""
    tool_digest: int | None = None
    """Equal for tool calls with the same arguments and result. None when the span records neither."""
    speaker: str | None = None
    """The role of the one input message that a loose event holds."""
    prompt: Prompt | None = None
    reply: Reply | None = None
    user_messages: int = 0
    """That of a model call's prompt, where the prompt itself is not worth keeping."""
    content_withheld: bool = False
    """The project's policy stripped this record's content before it was stored."""


SAFE_FACTS = (
    "role",
    "provider",
    "model",
    "request_model",
    "response_id",
    "usage",
    "tool_name",
    "session_key",
    "person_id",
    "cost_picos",
    "session_rank",
    "person_rank",
    "agent_name",
    "task_id",
    "turn_number",
    "emitter",
    "event_count",
    "paused",
    "reported_failure",
    "evidence",
    "event_evidence",
    "tool_digest",
    "speaker",
    "user_messages",
    "content_withheld",
)
"""The facts that hold no content. Withholding keeps only these."""


def to_micros(picos: int) -> int:
    """Rounds a total, half up. Round once, after adding."""
    return (picos + PICOS_PER_MICRO // 2) // PICOS_PER_MICRO


def recent_history(texts: list[str]) -> list[str]:
    """The last earlier user message, and as many before it as are cheap to keep with every run."""
    kept = texts[-HISTORY_MESSAGES:]
    while len(kept) > 1 and sum(map(len, kept)) > HISTORY_CHARACTERS:
        del kept[0]
    return kept
