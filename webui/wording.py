"""The viewer's plain words for codes, and the tone that each is shown in."""

from spanreel.model.replay import STOP_REASONS, Replay

STATUS_TONES = {"ok": "good", "running": "busy", "incomplete": "warn"}
"""Every other status is `bad`."""

STATUS_CHOICES = {
    "": "Any status",
    "failed": "Failed",
    "ok": "OK",
    "running": "Running",
    "incomplete": "Incomplete",
}
RANGE_CHOICES = {
    "": "All time",
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
FILTER_FIELDS = {
    "until": ("Until", "2027-02-01, or 12h"),
    "failure_tag": ("Failure tag", ""),
    "model": ("Model", ""),
    "agent_name": ("Agent", ""),
    "task_id": ("Task", ""),
    "person_id": ("Person", ""),
    "session_key": ("Session", ""),
    "tool": ("Tool called", ""),
    "failed_tool": ("Tool that failed", ""),
    "label": ("Label", ""),
    "attr": ("Attribute", "key=value"),
    "min_duration_ms": ("At least (ms)", ""),
    "min_cost_micros": ("Costs at least (millionths)", ""),
}
"""Each filter's label and hint."""
FILTER_SWITCHES = {"pinned": "Pinned", "unpriced": "Has unpriced calls", "deep": "Search inside every span"}

ERROR_TITLES = {401: "Sign in first", 403: "Not allowed", 404: "Not found", 503: "Try again in a moment"}

WITHHELD = {
    "missing_scope": "Content is withheld: this key lacks the scope agents:content:read.",
    "policy_denies_read": "Content is withheld: this project's policy does not allow reading it.",
    "policy_unreadable": "Content is withheld: this project's policy could not be read.",
    "not_stored": "Content is withheld: it was removed before this was stored.",
    "erased": "Content is gone: the person was erased.",
}

ROLES = {"agent": "Agent", "llm": "Model call", "tool": "Tool call", "other": "Span"}

FAILURES = {
    "loop": "The agent went round in a loop",
    "timeout": "A step timed out",
    "rate_limit": "A step was rate-limited",
    "policy_block": "A policy blocked a step",
    "test_failure": "A test failed",
    "context_overflow": "The model's context overflowed",
    "tool_error": "A tool call failed",
}
EVIDENCE = {
    "declared": "the sender declared it",
    "declared_status": "the status that the sender declared",
    "explicit_tag": "a failure tag set on the span",
    "error_type": "the type of the error",
    "error_message": "the error's message",
    "failed_span": "the span's error status",
    "failed_status": "the run's status",
    "failed_test": "a test that reported failure",
    "failed_tool": "the tool call's error status",
    "loop_attribute": "a loop attribute on the span",
    "policy_decision": "a policy decision that refused",
    "rate_limit_decision": "a rate-limit decision",
    "repeated_tool_call": "five calls in a row with the same arguments and result",
    "test_command": "a test command's exit code",
    **{f"http_{code}": f"HTTP status {code}" for code in (408, 429, 504)},
    **{f"status_{word}": f"the span's status, {word}" for word in ("blocked", "denied", "timeout")},
    **{f"{tag}_event": f"a {tag} event" for tag in ("loop", "timeout", "rate_limit", "test_failure")},
}
"""A rule that is not here is shown by its name."""

UNREPLAYABLE = {
    "turn_limit": "too many turns",
    "recording_incomplete": "incomplete or failed",
    "recorded_content_withheld": "words missing",
    "no_user_authored_text": "no typed text",
    "person_unresolved": "no person",
    "person_mismatch": "several people",
}

VERDICTS = {
    "MATCH": ("good", "Same answer"),
    "TEXT_CHANGED": ("warn", "Text changed"),
    "MESSAGE_COUNT_CHANGED": ("warn", "Number of messages changed"),
}

POLICY = {
    "store": ("Store", "Keep content. When off, it is stripped on arrival."),
    "read": ("Read", "Show content to keys that may read it."),
    "export": ("Export", "Let replays send recorded words to agents."),
}


def replay_outcome(replay: Replay) -> tuple[str, str]:
    """A tone and a few words. Only a whole replay in which nothing differed looks like success."""
    if replay.status == "STARTED":
        return ("busy", "Running") if replay.running else ("bad", "Interrupted")
    if replay.status != "COMPLETED":
        return "bad", replay.status.capitalize()
    if replay.turns_differed:
        return "warn", f"{replay.turns_differed} of {replay.turns_total} changed"
    return "good", "All the same"


def stop_reason(code: str) -> str:
    return STOP_REASONS.get(code, code)
