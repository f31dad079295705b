"""The built-in evidence for failure tags: structure and error messages, never prompts or replies."""

import re
from collections.abc import Iterator

from spanreel.model.batch import Event, Span
from spanreel.model.conventions.convention import name_of, parse_object
from spanreel.model.conventions.faults import error_messages, error_types, texts_in
from spanreel.model.facts import ENDING_TAGS, EXPLICIT_RANK, TAG_RANKS, UNFAILED_SPAN_STATUSES, Evidence
from spanreel.model.tree import has_failed
from spanreel.model.values import Attributes, Value


def _patterns(**by_tag: str) -> dict[str, re.Pattern[str]]:
    return {tag: re.compile(pattern, re.IGNORECASE) for tag, pattern in by_tag.items()}


_STATUSES = {
    "loop": "loop",
    "timeout": "timeout",
    "timed_out": "timeout",
    "rate_limit": "rate_limit",
    "rate_limited": "rate_limit",
    "blocked": "policy_block",
    "denied": "policy_block",
}
_HTTP_STATUSES = {"408": "timeout", "504": "timeout", "429": "rate_limit"}
_HTTP_KEYS = ("http.response.status_code", "http.status_code", "status_code")

_ERROR_TYPES = _patterns(
    loop=r"GraphRecursion|Max_?(?:Turns|Steps|Iterations?)|LlmCallsLimit|Loop_?(?:Detected|Error)|ModelCallLimit",
    timeout=r"Time_?d?_?out|Deadline_?Exceeded|^(?:408|504)$",
    rate_limit=r"Rate_?Limit|Too_?Many_?Requests|Throttl|Resource_?Exhausted|^429$",
    context_overflow=r"Context_?(?:Window|Length|Overflow)",
)
_CODE = r"(?:^|\b(?:HTTP(?:/[\d.]+)?(?: Error)?|status(?:[ _]code)?|error code|code)\W{0,4})"
_ERROR_MESSAGES = _patterns(
    loop=(
        r"GraphRecursionError|Recursion limit of \d+ reached|Reached max steps"
        r"|Max(?:imum)? (?:number of )?(?:turns|iterations|steps|llm calls)(?: limit)?"
        r"(?: of `?\d+`?| \(\d+\))? (?:reached|exceeded)"
        r"|exceed the (?:request|tool_calls)_limit"
    ),
    timeout=rf"\btimed out\b|deadline exceeded|\b(?:gateway|request|read|connect(?:ion)?) time-?out\b"
    rf"|^[\w.]*Timeout(?:Error|Exception)?\b(?![ _-]?[a-z=])|{_CODE}(?:408|504)\b(?![.,]?\d| [a-z]+s\b)",
    rate_limit=rf"\brate[ -]?limits?\b|\brate[ _-]?limit(?:ed|Error|_error|_exceeded)\b|^rate_limit\b"
    rf"|too many requests|RESOURCE_EXHAUSTED|{_CODE}429\b(?![.,]?\d| [a-z]+s\b)",
    context_overflow=(
        r"context[ _](?:length|window)|maximum context|(?:prompt|input) is too long"
        r"|exceeds the maximum number of tokens"
    ),
)

_NAMES = _patterns(
    loop=r"^(?:(?:agent|guard)[._ ])?loop(?:[._ ](?:detected|detection|guard|exceeded|limit))?$"
    r"|[._]loop[._]detected$",
    timeout=r"(?:^|[._ ])(?:timeout|timed[._ ]out)(?:[._ ](?:exceeded|reached|expired|error))?$",
    rate_limit=r"(?:^|[._ ])rate[._ ]?limit(?:ed|[._ ](?:exceeded|reached|hit|error))?$",
    test_failure=r"(?:^|[._ ])tests?[._ ]fail(?:ed|ure)?$",
)
"""Names of events that are evidence by themselves."""
_TEST_NAME = re.compile(
    r"(?:^|[._ ])(?:tests?|pytest)(?:$|[._ ](?:run|result|case|suite|finished|completed)s?$)", re.I
)
_TEST_COMMAND = re.compile(
    r"""(?:^\s*|[;&|(\n]\s*|\b(?:run|exec|npx|bunx|uvx|sudo|time|env|timeout \w+)\s+|(?<!commit)\s-m\s*"""
    r"""|sh\s+-l?c\s+["']?)(?:\w+=\S*\s+){0,8}(?:--?[\w=-]+\s+){0,4}(?:[\w./-]{0,200}/)?"""
    r"(?:pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|node\s+--test"
    r"|(?:go|cargo|dotnet|mvnw?|gradlew?|make|npm|yarn|pnpm|bun|deno|mix|swift|bazel|rails|rake|playwright"
    r"|flutter|(?:python[\d.]*\s+)?manage\.py)\s+(?:(?:run|clean|-[\w=.-]+)\s+){0,4}test)(?![\w./-])"
)

_EXPLICIT_KEYS = ("spanreel.failure_tag", "failure_tag", "failure.tag")
_LOOP_KEYS = ("loop", "loop.detected", "loop_detected", "is_loop", "agent.loop", "agent.loop.detected")
_DECISION_KEYS = ("action", "decision", "policy.action", "policy.decision")
_DECISIONS = {
    **dict.fromkeys(("deny", "denied", "block", "blocked"), "policy_block"),
    **dict.fromkeys(("rate_limit", "rate_limited", "rate-limit", "throttle", "throttled"), "rate_limit"),
}
_EXIT_KEYS = ("exit_code", "process.exit.code", "returncode")
_COMMAND_KEYS = ("command", "cmd", "process.command_line", "process.command_args")
_OUTCOME_KEYS = (
    "status",
    "result",
    "outcome",
    "test.status",
    "test.case.result.status",
    "test.suite.run.status",
)
_FAILED_OUTCOMES = ("fail", "failed", "failure", "error")
_FAILURE_COUNT_KEYS = ("failed", "failures", "tests.failed")

TRIGGER_KEYS = frozenset(
    (
        *_EXPLICIT_KEYS,
        *_LOOP_KEYS,
        *_DECISION_KEYS,
        *_EXIT_KEYS,
        *_HTTP_KEYS,
        *_OUTCOME_KEYS,
        *_FAILURE_COUNT_KEYS,
        "passed",
        "error.type",
    )
)
"""A healthy span with no event and none of these attributes holds no evidence."""


def _evidence(tag: str, rule: str) -> Evidence:
    return Evidence(tag, rule, TAG_RANKS[tag])


def span_evidence(span: Span) -> Iterator[Evidence]:
    """What the span itself shows, apart from its events. The exception that ended it is part of it."""
    failed = has_failed(span)
    yield from _structure(span.name, span.attributes, failed=failed)
    if span.name in ("loop.detected", "loop_detected"):
        yield _evidence("loop", "loop_event")
    if not failed:
        if not span.facts.paused:
            yield from _type_evidence(list(texts_in(span.attributes, ("error.type",))))
        return
    if tag := _STATUSES.get(span.status):
        yield _evidence(tag, f"status_{span.status}")
    # A type says what happened, whereas a message may mention anything.
    by_type = list(_type_evidence(error_types(span)))
    yield from by_type or _matching(_ERROR_MESSAGES, error_messages(span), "error_message")
    yield (
        _evidence("tool_error", "failed_tool")
        if span.facts.role == "tool"
        else _evidence("error", "failed_span")
    )


def event_evidence(event: Event) -> Iterator[Evidence]:
    name, attributes = event.name[:200], event.attributes
    if name.startswith("gen_ai."):
        return
    if name == "exception":
        thrown = _type_evidence(list(texts_in(attributes, ("exception.type", "type"))))
        yield from (evidence for evidence in thrown if evidence.tag not in ENDING_TAGS)
    yield from _structure(name, attributes, failed=event.severity == "error")
    for tag, pattern in _NAMES.items():
        if pattern.search(name):
            yield _evidence(tag, f"{tag}_event")


def status_evidence(status: str | None, attributes: Attributes) -> Evidence | None:
    """What a run's declared status and attributes show."""
    found = list(_structure("", attributes, failed=False))
    if status and status not in UNFAILED_SPAN_STATUSES:
        found.append(_evidence(_STATUSES.get(status, "error"), "declared_status"))
    return min(found, key=lambda evidence: evidence.rank, default=None)


def _type_evidence(types: list[str]) -> Iterator[Evidence]:
    return _matching(_ERROR_TYPES, types, "error_type")


def _matching(patterns: dict[str, re.Pattern[str]], texts: list[str], rule: str) -> Iterator[Evidence]:
    return (_evidence(tag, rule) for tag, pattern in patterns.items() if any(map(pattern.search, texts)))


def _structure(name: str, attributes: Attributes, *, failed: bool) -> Iterator[Evidence]:
    if not failed and TRIGGER_KEYS.isdisjoint(attributes):
        return
    for tag in texts_in(attributes, _EXPLICIT_KEYS):
        yield Evidence(tag[:64], "explicit_tag", EXPLICIT_RANK)
    if any(attributes.get(key) is True or attributes.get(key) in ("true", "True") for key in _LOOP_KEYS):
        yield _evidence("loop", "loop_attribute")
    for code in texts_in(attributes, _HTTP_KEYS):
        if code in _HTTP_STATUSES:
            yield _evidence(_HTTP_STATUSES[code], f"http_{code}")
    for key in _DECISION_KEYS:
        decided = _DECISIONS.get(str(attributes.get(key))[:20].lower())
        about_policy = name == "policy.decision" or key.startswith("policy.")
        if decided and about_policy:
            yield _evidence(decided, "policy_decision")
        elif decided and (
            _NAMES["rate_limit"].search(name.removesuffix(".decision"))
            or (decided, key) == ("rate_limit", "decision")
        ):
            yield _evidence("rate_limit", "rate_limit_decision")

    exited_badly = any(code != "0" for code in texts_in(attributes, _EXIT_KEYS))
    if exited_badly and _TEST_COMMAND.search(_command(attributes)[:2000]):
        yield _evidence("test_failure", "test_command")
    is_test = (
        _TEST_NAME.search(name[-200:]) or "test.case.name" in attributes or "test.suite.name" in attributes
    )
    if is_test and (failed or exited_badly or _reports_failed_tests(attributes)):
        yield _evidence("test_failure", "failed_test")


def _command(attributes: Attributes) -> str:
    arguments = parse_object(attributes.get("gen_ai.tool.call.arguments"))
    found: Value = next((at[key] for at in (attributes, arguments) for key in _COMMAND_KEYS if key in at), "")
    return " ".join(map(str, found)) if isinstance(found, list) else name_of(found) or ""


def _reports_failed_tests(attributes: Attributes) -> bool:
    counts = (attributes.get(key) for key in _FAILURE_COUNT_KEYS)
    return (
        attributes.get("passed") is False
        or any(outcome.lower() in _FAILED_OUTCOMES for outcome in texts_in(attributes, _OUTCOME_KEYS))
        or any(isinstance(count, int) and count > 0 for count in counts)
    )
