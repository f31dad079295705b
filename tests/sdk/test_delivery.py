import socket
import threading
import time
from contextlib import suppress

import pytest

from spanreel.model.errors import ConfigError
from spanreel.sdk import ReplayClient

KEY = "sk-ant-" + "api03-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 3


@pytest.fixture
def silent_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def record(client, spans=0, size=0):
    with client.trace() as trace:
        for index in range(spans):
            trace.span(f"step {index}", text="word " * (size // 5), index=index).end()
    return trace


def test_secrets_never_leave_the_process(client, collector):
    with pytest.raises(ValueError), client.trace(KEY, task_id=KEY, note=KEY) as trace:
        trace.artifact(f"{KEY}.txt", "text", note=KEY)
        with trace.span(KEY, {KEY: [KEY.encode(), {"deep": KEY}]}) as span:
            span.usage(12, 3)
            span.event(KEY, note=KEY)
            raise ValueError(KEY)
    [request] = collector.requests
    assert KEY[14:].encode() not in request.body
    assert b'"gen_ai.usage.input_tokens":12' in request.body


def test_session_and_person_ids_are_left_for_the_server_to_hash(client, collector):
    with client.turn(session_key=KEY, person_id=KEY + "2", user_text="hi"):
        pass
    attributes = collector.spans()["agent.run"].attributes
    assert (attributes["session.id"], attributes["user.id"]) == (KEY, KEY + "2")


@pytest.mark.parametrize("listening", [False, True])
def test_an_absent_or_silent_collector_is_logged_and_masks_nothing(silent_port, caplog, listening):
    if listening:
        silent_port.listen()
    client = ReplayClient(f"http://me:hunter2@127.0.0.1:{silent_port.getsockname()[1]}", timeout=0.2)
    with pytest.raises(KeyError, match="mine"), client.trace() as trace:
        raise KeyError("mine")
    assert trace.result is None
    assert "no answer from 127.0.0.1:" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_answer_that_trickles_is_given_up_on(silent_port, caplog):
    def trickle():
        with silent_port.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            for _ in range(1000):
                connection.sendall(b" ")
                time.sleep(0.01)

    silent_port.listen()
    threading.Thread(target=trickle, daemon=True).start()
    client = ReplayClient(f"http://127.0.0.1:{silent_port.getsockname()[1]}", timeout=0.3)
    assert record(client).result is None
    assert "ReadTimeout" in caplog.text


def test_a_busy_collector_gets_the_same_request_again(client, collector):
    collector.script = [(503, {}, b""), (429, {"Retry-After": "0"}, b"")]
    assert record(client).result == {"run": {}}
    assert len(collector.requests) == 3
    assert len({request.body for request in collector.requests}) == 1


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        ((401, {}, b'{"error": {"code": "x", "message": "Send a key."}}'), "answered 401: Send a key."),
        ((503, {"Retry-After": "60"}, b""), "answered 503"),
        ((307, {"Location": "/elsewhere"}, b""), "answered 307"),
        ((200, {}, b"<html>"), "not Spanreel's"),
    ],
)
def test_a_refusal_is_logged_with_its_cause_and_not_repeated(client, collector, caplog, answer, logged):
    collector.script = [answer]
    assert record(client).result is None
    assert len(collector.requests) == 1
    assert logged in caplog.text


def test_the_url_and_key_may_come_from_the_environment(collector, silent_port, monkeypatch):
    monkeypatch.setenv("SPANREEL_URL", collector.url + "/")
    monkeypatch.setenv("SPANREEL_API_KEY", "open\n")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{silent_port.getsockname()[1]}")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", "")
    record(ReplayClient())
    [request] = collector.requests
    assert (request.path, request.headers["Authorization"]) == ("/api/v1/traces", "Bearer open")


def test_a_malformed_key_is_logged_without_being_shown(collector, caplog):
    assert record(ReplayClient(collector.url, api_key="hun\nter2")).result is None
    assert "malformed" in caplog.text
    assert "ter2" not in caplog.text


@pytest.mark.parametrize("timeout", [None, 0, float("inf")])
def test_the_timeout_is_always_finite(timeout):
    with pytest.raises(ConfigError, match="finite"):
        ReplayClient(timeout=timeout)


def test_a_large_trace_goes_in_pieces_and_only_the_last_ends_the_run(client, collector, monkeypatch):
    monkeypatch.setattr("spanreel.sdk._delivery.PIECE_BYTES", 25_000)
    record(client, spans=5, size=10_000)
    assert [document.get("status") for document in collector.documents()] == [None, None, "ok"]
    assert [request.headers["Prefer"] for request in collector.requests] == [*["return=minimal"] * 2, None]
    assert len(collector.spans()) == 6


def test_pieces_shrink_to_fit_a_lower_request_limit(client, collector):
    collector.limit = 30_000
    assert record(client, spans=9, size=10_000).result
    assert len(collector.spans()) == 10
    assert [document.get("status") for document in collector.documents()].index("ok") == len(
        collector.documents()
    ) - 1


def test_a_span_that_no_request_can_hold_stays_in_its_run_and_says_what_it_lost(client, collector, caplog):
    collector.limit = 30_000
    assert record(client, spans=1, size=40_000).result
    assert collector.spans()["step 0"].attributes == {"index": 0, "spanreel.dropped": ["text"]}
    assert "request limit" in caplog.text


def test_a_limit_that_is_not_about_size_ends_the_sending(client, collector):
    collector.limit = 0
    assert record(client, spans=64, size=2000).result is None
    assert len(collector.requests) < 8


def test_a_flush_shows_a_running_run_and_loses_nothing_when_it_fails(client, collector):
    with client.trace() as trace:
        trace.span("first").end()
        trace.flush()
        assert "status" not in collector.documents()[0]
        assert collector.spans()["agent.run"].end_ns is None
        trace.span("second").end()
        collector.script = [(500, {}, b"")]
        trace.flush()
    assert [span["name"] for span in collector.documents()[-1]["spans"]] == ["second", "agent.run"]
    assert trace.result
