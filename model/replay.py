"""The records of session replay: agents, drive attempts, replays, and the reasons why one stops."""

from typing import Literal, Self

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from spanreel.model.values import Value

Status = Literal["COMPLETED", "STOPPED", "REFUSED", "STARTED"]
Verdict = Literal["MATCH", "TEXT_CHANGED", "MESSAGE_COUNT_CHANGED"]
Stage = Literal["start", "limit", "prepare", "presend", "outcome", "comparison", "complete", "terminal"]

Failure = Literal[
    "timeout",
    "unreachable",
    "auth_failed",
    "http_error",
    "protocol_error",
    "reply_too_large",
    "rate_limited",
    "destination_refused",
    "reply_incomplete",
]
"""The ways in which a send fails."""

STOP_REASONS = {
    "confirmation_required": "Nobody confirmed that a real person's words may be sent.",
    "replay_rate_limited": "The project has used all its replays for this hour.",
    "target_contained": "The agent is contained.",
    "target_disabled": "Sending to the agent is switched off.",
    "target_changed": "The agent was moved or removed during the replay.",
    "content_export_denied": "The project's policy does not allow sending content to agents.",
    "content_store_denied": "The project's policy does not allow storing content.",
    "content_export_unconfirmed": "The policy could not be read, so sending was not allowed.",
    "content_store_unconfirmed": "The policy could not be read, so storing was not allowed.",
    "turn_limit": "The session has more turns than a replay may send.",
    "recording_incomplete": "The recording is not a whole, finished conversation.",
    "recorded_content_withheld": "Some words of the session were redacted, cut or not captured.",
    "no_user_authored_text": "A turn has no text that the person typed.",
    "person_unresolved": "The session does not say whose words these are.",
    "person_mismatch": "The session holds the ids of more than one person.",
    "recording_unreadable": "The recording could not be read from the store.",
    "driver_timeout": "The agent did not answer in time.",
    "driver_unreachable": "The agent could not be reached.",
    "driver_auth_failed": "The agent did not accept the credential.",
    "driver_http_error": "The agent answered with an HTTP error.",
    "driver_protocol_error": "The agent's answer did not follow its protocol.",
    "driver_reply_too_large": "The agent's reply was too large.",
    "driver_rate_limited": "Too many messages were sent in a short time.",
    "driver_destination_refused": "The message would have gone somewhere that is not allowed.",
    "agent_reply_incomplete": "The agent's reply failed, was unfinished or had no text.",
    "person_erased": "The person was erased during the replay.",
    "internal_error": "Spanreel itself failed.",
    "persistence_start_failed": "The start of the replay could not be stored.",
    "persistence_limit_failed": "The replay could not be counted against the hourly limit.",
    "persistence_prepare_failed": "The checked recording could not be stored.",
    "persistence_presend_failed": "The note that a message was about to leave could not be stored.",
    "persistence_outcome_failed": "The outcome of a send could not be stored.",
    "persistence_comparison_failed": "A comparison could not be stored.",
    "persistence_complete_failed": "The end of the replay could not be stored.",
    "persistence_terminal_failed": "The reason why the replay stopped could not be stored.",
}
"""Every stop code, in plain words. A result's `stop_detail` adds which turn, and what to do."""

_REFUSALS = ("confirmation_required", "replay_rate_limited")


class Stop(Struct, frozen=True):
    code: str
    detail: str
    """Which turn, why, and what to do. It quotes no content."""

    @property
    def status(self) -> Status:
        return "REFUSED" if self.code in _REFUSALS else "STOPPED"


class Agent(Struct, frozen=True, kw_only=True):
    """A registered destination. The API calls it an asset."""

    id: str
    project_id: str
    name: str
    driver: str
    driver_config: dict[str, Value] = {}
    url: str
    has_credential: bool = False
    allow_plain_http: bool = False
    outbound_enabled: bool = False
    contained: bool = False
    created_ns: int = 0
    content_withheld: str | None = None
    """Why `driver_config`, which may hold a system prompt, is not shown."""


class Attempt(Struct, frozen=True, kw_only=True):
    """One try at sending one message. That of a replay holds no content: its turn does."""

    id: str
    project_id: str
    asset_id: str
    replay_id: str | None = None
    outcome: str = "pending"
    """`ok`, a `Failure`, `interrupted`, the stop code that held the message back, or still `pending`."""
    detail: str | None = None
    sent: bool = False
    """Whether the message left, whatever came of it."""
    started_ns: int = 0
    duration_ms: int | None = None
    http_status: int | None = None
    request_sha256: str | None = None
    trace_id: str | None = None
    """Of the request's `traceparent`, and so the id of the run that an instrumented agent records."""
    message: str = ""
    reply: list[str] = []
    reply_json: str = ""
    """The agent's whole answer, in base64."""
    content_withheld: str | None = None

    def without_content(self, why: str | None = None) -> Self:
        return replace(self, message="", reply=[], reply_json="", content_withheld=why)


class Usage(Struct, frozen=True, kw_only=True):
    """What the agent spent on one turn."""

    llm_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_cost_micros: int = 0
    unpriced_calls: int = 0


class ToolChange(Struct, frozen=True):
    tool: str
    kind: Literal["inserted", "removed", "changed"]
    fields: list[str] = []
    """What differs in a changed call, such as `arguments`."""


class RunChanges(Struct, frozen=True, kw_only=True):
    """How the agent's new run differs from the recorded one, beyond its words."""

    original: Usage
    replay: Usage
    tools: list[ToolChange] = []
    currency: str | None = None


class ReplayTurn(Struct, frozen=True, kw_only=True):
    index: int
    user_text: str = ""
    sent: bool = False
    original_response: list[str] = []
    replay_response: list[str] = []
    replay_reply_json: str = ""
    original_bytes: int | None = None
    replay_bytes: int | None = None
    original_sha256: str | None = None
    replay_sha256: str | None = None
    comparison: Verdict | None = None
    first_difference_byte: int | None = None
    drive_attempt_id: str | None = None
    original_run_id: str | None = None
    original_run_ids: list[str] = []
    """Every run of the turn: several where nothing wraps the model calls."""
    source_span_id: str | None = None
    """The span that the words were taken from."""
    replay_trace_id: str | None = None
    replay_run_id: str | None = None
    """This and the rest are looked up on reading, since the agent's own run arrives later or never."""
    replay_project_id: str | None = None
    replay_run_status: str | None = None
    changes: RunChanges | None = None

    def without_content(self) -> Self:
        return replace(self, user_text="", original_response=[], replay_response=[], replay_reply_json="")


COUNTERS = ("turns_attempted", "turns_sent", "turns_compared", "turns_matched", "turns_differed")


class Replay(Struct, frozen=True, kw_only=True):
    """A replay's result. Its counters are read off its turns, so the two can't disagree."""

    id: str
    status: Status = "STARTED"
    stop_code: str | None = None
    stop_detail: str | None = None
    running: bool = False
    """A `STARTED` replay that is not running was interrupted, and nothing resumes it."""
    project_id: str
    session_key: str | None
    person_id: str | None = None
    asset_id: str
    asset_name: str = ""
    asset_url: str = ""
    started_by: str = ""
    started_ns: int = 0
    ended_ns: int | None = None
    turns_total: int = 0
    content_withheld: str | None = None
    """`missing_scope`, `policy_denies_read`, `policy_unreadable`, `not_stored`, `expired` or `erased`."""
    turns: list[ReplayTurn] = []
    """Those that the replay came to."""

    @property
    def turns_attempted(self) -> int:
        return sum(turn.drive_attempt_id is not None for turn in self.turns)

    @property
    def turns_sent(self) -> int:
        return sum(turn.sent for turn in self.turns)

    @property
    def turns_compared(self) -> int:
        return sum(turn.comparison is not None for turn in self.turns)

    @property
    def turns_matched(self) -> int:
        return sum(turn.comparison == "MATCH" for turn in self.turns)

    @property
    def turns_differed(self) -> int:
        return self.turns_compared - self.turns_matched

    def document(self) -> dict[str, Value]:
        """As the API and `--json` give it."""
        fields = to_builtins(self)
        turns = fields.pop("turns")
        return {**fields, **{name: getattr(self, name) for name in COUNTERS}, "turns": turns}

    def stopped(self, stop: Stop) -> Self:
        return replace(self, status=stop.status, stop_code=stop.code, stop_detail=stop.detail)

    def without_content(self, why: str | None = None) -> Self:
        turns = [turn.without_content() for turn in self.turns]
        return replace(self, turns=turns, content_withheld=self.content_withheld or why)

    def anonymous(self) -> Self:
        """What is left after an erasure. Digests go too, since a short text can be guessed from its own."""
        turns = [
            ReplayTurn(
                index=t.index, sent=t.sent, comparison=t.comparison, drive_attempt_id=t.drive_attempt_id
            )
            for t in self.turns
        ]
        return replace(self, session_key=None, person_id=None, turns=turns, content_withheld="erased")


class ReplayCheck(Struct, frozen=True, kw_only=True):
    """A dry run."""

    replayable: bool
    """Whether the recording passes. It says nothing of an agent, the policy or the limits."""
    stop_code: str | None = None
    stop_detail: str | None = None
    turns_total: int = 0
    project_id: str | None = None
    session_key: str
    person_id: str | None = None
    obstacle: Stop | None = None
    """What else would stop a replay now: the agent if one was named, the policy, or a limit."""
    content_withheld: str | None = None
    turns: list[ReplayTurn] = []
    """If it is replayable, the exact words that would leave, and the recorded answers."""


class Capacity(Struct, frozen=True, kw_only=True):
    """A project's limits, and how much of them is left."""

    max_turns: int
    replays_per_hour: int
    replays_left: int
    drives_per_minute: int
    drives_left: int
    drives_free_in_seconds: list[float]
    """When each further drive becomes free, soonest first."""


class ReplayErasure(Struct, frozen=True):
    """How many records an erasure emptied."""

    replays: int = 0
    drive_attempts: int = 0
