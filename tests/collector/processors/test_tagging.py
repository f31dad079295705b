"""Failure tags come from structure and error messages, and name their rule and span."""

import pytest

from spanreel.model.errors import ConfigError
from tests.model.traces import agent, chat, declare, event, log, raised, run_of, span, tool


def step(name="step", attributes=None, **fields):
    return span("s", "root", 1, 9, attributes, name=name, **fields)


@pytest.mark.parametrize(
    ("record", "tag"),
    [
        (step(events=[event("loop.detected")]), "loop"),
        (step(attributes={"loop_detected": True}), "loop"),
        (step(**raised("langgraph.errors.GraphRecursionError")), "loop"),
        (step(status="error", status_message="Max turns (10) exceeded"), "loop"),
        (step(status="timeout"), "timeout"),
        (step(events=raised("TimeoutError")["events"]), "timeout"),
        (step(events=[event("tool.timeout")]), "timeout"),
        (step(**raised("httpx.ReadTimeout")), "timeout"),
        (step(status="error", events=[event("exception", {"type": "TimeoutError"})]), "timeout"),
        (step(attributes={"http.response.status_code": 504}), "timeout"),
        (step(attributes={"http.status_code": "429"}), "rate_limit"),
        (step(status="error", status_message="Error code: 429"), "rate_limit"),
        (step(events=[event("policy.decision", {"decision": "rate_limit"})]), "rate_limit"),
        (step(status="blocked"), "policy_block"),
        (step(events=[event("policy.decision", {"action": "deny"})]), "policy_block"),
        (step("policy.decision", {"decision": "block"}), "policy_block"),
        (log("root", "policy.decision", {"action": "deny"}), "policy_block"),
        (step("test.run", status="error"), "test_failure"),
        (step(events=[event("test.result", {"passed": False})]), "test_failure"),
        (step(attributes={"command": "cd app && uv run pytest -q", "exit_code": 1}), "test_failure"),
        (step(attributes={"command": ["npm", "test"], "exit_code": "2"}), "test_failure"),
        (
            chat("s", **raised("BadRequestError", "This model's maximum context length is 8192")),
            "context_overflow",
        ),
        (tool("s", status="error"), "tool_error"),
        (chat("s", status="error"), "error"),
        (step(attributes={"failure_tag": "mine"}, status="timeout"), "mine"),
    ],
)
def test_evidence(record, tag):
    run = run_of(agent(), record)
    assert (run.failure_tag, run.failure_evidence.span_id) == (tag, getattr(record, "span_id", "s"))


@pytest.mark.parametrize(
    "record",
    [
        step("event_loop.py", {"path": "event_loop.py", "timeout_seconds": 30, "loop": False}),
        chat("s", said=["Why did I hit a rate limit, and 429 tests failed with a timeout?"], answer="A loop"),
        step(
            events=[
                event("policy.decision", {"action": "allow"}),
                event("event_loop.tick"),
                event("timeout.set"),
            ]
        ),
        step(attributes={"action": "block"}),
        step(attributes={"command": "pytest", "exit_code": 0}),
        step(attributes={"command": "cat tests/pytest.ini", "exit_code": 1}),
        step(attributes={"command": "pip install pytest", "exit_code": 1}),
        step(events=[event("test.result", {"passed": True, "failed": 0})]),
        step("latest.fetch", {"status": "failed"}),
    ],
)
def test_a_healthy_run_has_no_tag(record):
    assert run_of(agent(), record).failure_tag is None


@pytest.mark.parametrize(
    "message",
    [
        'Traceback:\n  File "rate_limit.py", line 429, in f\n        timed out\nKeyError',
        "KeyError: 1\n    at rateLimit (rate-limit.js:429:1)",
        "Order 429 was not found",
        "429 rows were rejected",
        "unexpected keyword argument 'timeout'",
    ],
)
def test_stack_frames_and_chance_words_are_no_evidence(message):
    assert run_of(agent(status="error", status_message=message)).failure_tag == "error"


def calls(*results, arguments="{}"):
    return [
        tool(f"t{n}", "root", 10 * n, 10 * n + 5, arguments=arguments, result=r)
        for n, r in enumerate(results)
    ]


def test_five_identical_tool_calls_running_are_a_loop():
    run = run_of(agent(), *calls(*"aaaaa"))
    assert (run.status, run.failure_tag, run.failure_evidence.rule) == ("ok", "loop", "repeated_tool_call")
    assert run_of(agent(status="error"), *calls(*"aaaaaa"), chat("c", start=90, end=99)).failure_tag == "loop"


@pytest.mark.parametrize(
    "spans", [calls(*"aaaa"), calls(*"abcde"), calls(*"aaabaa"), calls(*"aaaaa", arguments=None)]
)
def test_fewer_changing_or_unrecorded_calls_are_no_loop(spans):
    assert run_of(agent(), *spans).failure_tag is None


def test_a_run_that_recovered_keeps_only_a_specific_tag():
    after = chat("b", start=20, end=30)
    limited = run_of(agent(), chat("a", **raised("RateLimitError")), after)
    assert (limited.status, limited.failure_tag) == ("ok", "rate_limit")
    assert run_of(agent(), tool("t", start=1, end=9, status="error"), after).failure_tag is None


def test_the_failure_that_ended_a_run_outranks_one_it_recovered_from():
    run = run_of(agent(status="error"), chat("a", **raised("APITimeoutError")), tool("t", status="error"))
    assert (run.failure_tag, run.failure_evidence.span_id) == ("tool_error", "t")


def test_a_denial_that_the_agent_went_on_from_did_not_end_the_run():
    def root(denied_at):
        return agent(status="error", events=[event("policy.decision", {"action": "deny"}, at=denied_at)])

    assert run_of(root(5), tool("t", status="error")).failure_tag == "tool_error"
    assert run_of(root(50), tool("t")).failure_tag == "policy_block"


def test_a_retried_request_inside_the_last_call_is_recovered_from():
    request = span("post", "a", 2, 3, {"http.status_code": 429}, status="error")
    assert run_of(agent(**raised("KeyError")), chat("a"), request).failure_tag == "error"


def test_a_declared_tag_wins_and_a_declared_status_is_evidence():
    assert run_of(declare(failure_tag="mine"), step(status="timeout")).failure_tag == "mine"
    assert run_of(declare(status="timeout")).failure_tag == "timeout"
    assert run_of(declare(status="error")).failure_tag == "error"


RULES = [
    {
        "tag": "refund",
        "name": "big refund",
        "span_name": "^refund",
        "attributes": {"approved": False, "tier": "^gold"},
    },
    {"tag": "database", "error_type": "psycopg", "error_message": "(?i)deadlock"},
    {"tag": "handoff", "event_name": "^escalated$", "attributes": {"level": 2}},
]


@pytest.mark.parametrize(
    ("record", "tag"),
    [
        (step("refund.issue", {"approved": False, "tier": "gold+"}), "refund"),
        (step("refund.issue", {"approved": True, "tier": "gold"}), None),
        (step(**raised("psycopg.Error", "Deadlock, timed out")), "database"),
        (step(events=[event("escalated", {"level": 2})]), "handoff"),
        (step(events=[event("escalated", {"level": 22})]), None),
        (log("root", "escalated", {"level": 2}), "handoff"),
    ],
)
def test_a_users_rule_needs_all_its_conditions_and_outranks_the_built_in_ones(record, tag):
    assert run_of(agent(), record, rules=RULES).failure_tag == tag


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"tag": "x"}, r"rules\[0\] has no condition"),
        ({"tag": "x", "span_name": "("}, r"rules\[0\].span_name is not"),
    ],
)
def test_a_bad_rule_stops_the_start_and_says_where_it_is(rule, message):
    with pytest.raises(ConfigError, match=message):
        run_of(agent(), rules=[rule])
