"""The SDK against a real server."""

import hashlib

import pytest

import spanreel.sdk
from spanreel.sdk import ReplayClient
from tests.servers import key_entry


@pytest.fixture
def client(server):
    return ReplayClient(server.url)


def test_the_public_surface_is_small():
    def public(name):
        return {member for member in dir(getattr(spanreel.sdk, name)) if not member.startswith("_")}

    assert spanreel.sdk.__all__ == ["ReplayClient", "Span", "Trace", "Turn", "setup_opentelemetry"]
    assert public("ReplayClient") == {"trace", "turn"}
    assert public("Trace") == {"artifact", "event", "flush", "set", "span", "status", "usage"}
    assert public("Turn") - public("Trace") == {"respond"}
    fields = {"attributes", "name", "parent_span_id", "span_id", "status"}
    assert public("Span") == {"end", "event", "set", "usage", *fields}


def test_a_run_is_stored_with_its_spans_events_usage_and_artifacts(client, server, tmp_path):
    report = tmp_path / "report.txt"
    report.write_bytes(b"all green")
    with client.trace(
        project_id="shop", task_id="tidy", agent_name="coder", model="gpt-4o", branch="main"
    ) as trace:
        with trace.span("plan") as span:
            span.usage(1000, 100, cache_read_tokens=400, cache_write_tokens=0, reasoning_tokens=30)
        with trace.span("tool.call", tool_name="read_file"):
            trace.event("file.change", path="cart.py")
        trace.artifact(report, kind="junit")
        trace.artifact(tmp_path / "absent.txt")
    stored = server.get(f"/runs/{trace.trace_id}")
    assert trace.result == stored
    expected = {
        "project_id": "shop",
        "task_id": "tidy",
        "agent_name": "coder",
        "status": "ok",
        "attributes": {"branch": "main"},
        "input_tokens": 1000,
        "cache_read_tokens": 400,
        "reasoning_tokens": 30,
        "total_cost_micros": 3000,
        "llm_calls": 1,
        "tool_calls": 1,
    }
    assert expected.items() <= stored["run"].items()
    assert [span["name"] for span in stored["spans"]] == ["agent.run", "plan", "tool.call"]
    assert [event["span_id"] for event in stored["events"]] == [stored["spans"][2]["id"]]
    assert {(each["size"], each["sha256"], each["mime_type"]) for each in stored["artifacts"]} == {
        (9, hashlib.sha256(b"all green").hexdigest(), "text/plain"),
        (None, None, "text/plain"),
    }
    assert "all green" not in str(stored)


def test_an_exception_marks_the_spans_and_the_run_and_is_raised_again(client):
    error = TimeoutError("too slow")
    with pytest.raises(TimeoutError) as raised, client.trace() as trace, trace.span("tool.call"):
        raise error
    assert raised.value is error
    run, spans, [event] = (trace.result[part] for part in ("run", "spans", "events"))
    assert (run["status"], run["failure_tag"]) == ("error", "timeout")
    assert [span["status"] for span in spans] == ["error", "error"]
    assert (event["name"], event["span_id"]) == ("exception", spans[1]["id"])
    assert event["attributes"]["exception.message"] == "too slow"


def test_an_exception_that_the_agent_handles_leaves_the_run_ok(client):
    with client.trace() as trace, pytest.raises(KeyError), trace.span("tool.call"):
        raise KeyError
    assert [trace.result["run"]["status"], trace.result["spans"][1]["status"]] == ["ok", "error"]


class GraphInterrupt(Exception):
    pass


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (SystemExit(0), "ok"),
        (GraphInterrupt(), "ok"),
        (SystemExit(2), "error"),
        (KeyboardInterrupt(), "error"),
    ],
)
def test_a_clean_exit_or_a_pause_is_no_failure(client, ending, status):
    with pytest.raises(type(ending)), client.trace() as trace:
        raise ending
    assert trace.result["run"]["status"] == status


def test_declared_values_win(client):
    with client.trace("nightly", trace_id="a/b") as trace:
        trace.status, trace.failure_tag = "blocked", "budget"
        trace.usage(10, 5, total_cost_micros=7)
    expected = {"id": "a/b", "name": "nightly", "status": "blocked", "failure_tag": "budget"}
    assert (expected | {"total_tokens": 15, "total_cost_micros": 7}).items() <= trace.result["run"].items()


def test_turns_make_a_session_with_the_exact_words(client, server):
    words = ['  {"not": "json"}\n', "Tschüß 👋"]
    for number, said in enumerate(words, 1):
        with client.turn(session_key="chat", person_id=42, number=number, user_text=said) as turn:
            turn.respond(f"re: {said}")
        run = turn.result["run"]
        assert (run["person_id"], run["user_text"], run["response_text"]) == ("42", said, f"re: {said}")
    assert [turn["user_text"] for turn in server.get("/sessions/chat")["turns"]] == words


def test_a_user_text_that_is_no_text_is_kept_and_never_replayed(client, server, caplog):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    for key, given in (("messages", messages), ("bytes", b"Hi")):
        with client.turn(session_key=key, person_id="p", user_text=given, response="Hello") as turn:
            pass
        assert server.get(f"/sessions/{key}/replay-check")["stop_code"] == "recorded_content_withheld"
    assert turn.result["spans"][0]["attributes"]["spanreel.turn.user_value"] == {"$bytes": "SGk="}
    assert "must be a str, and is a list" in caplog.text and "brief" not in caplog.text


def test_a_trace_over_the_request_limit_arrives_whole(serve):
    server = serve({"limits": {"max_request_bytes": 100_000}})
    with ReplayClient(server.url).trace() as trace:
        for _ in range(30):
            trace.span("step", text="word " * 2000).end()
    assert (trace.result["run"]["status"], trace.result["run"]["span_count"]) == ("ok", 31)


def test_a_key_that_may_only_write_gets_ids_and_counts(serve, caplog):
    server = serve({"auth": {"keys": [key_entry("writer", "traces:write", projects=["shop"])]}})
    with ReplayClient(server.url, api_key="writer").turn(session_key="s", user_text="private") as turn:
        pass
    assert (turn.result["run"]["id"], turn.result["run"]["project_id"]) == (turn.trace_id, "shop")
    assert "private" not in str(turn.result)
    with ReplayClient(server.url).trace() as trace:
        pass
    assert (trace.result, "401" in caplog.text) == (None, True)
