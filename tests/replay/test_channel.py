"""The rules of one send: its destination, its deadline, its size, and how each failure is named."""

import gzip
import socket
import ssl
import threading

import pytest
import trustme

from spanreel.replay.driver import Driver, Reply
from tests.replay.rig import SESSION, WORDS, Project, counters, ending
from tests.replay.targets import direct, result, scripted_agent

HEAD = b"HTTP/1.1 200 OK\r\n"
FAILURES = {
    "401": (lambda r: (401, {}, b"private words"), "driver_auth_failed"),
    "403": (lambda r: (403, {}, b""), "driver_auth_failed"),
    "429": (lambda r: (429, {}, b""), "driver_rate_limited"),
    "503": (lambda r: (503, {"Retry-After": "0"}, b"private words"), "driver_http_error"),
    "redirect": (lambda r: (307, {"Location": "/rpc"}, b""), "driver_destination_refused"),
    "html": (lambda r: (200, {}, b"<p>private words"), "driver_protocol_error"),
    "deep": (lambda r: (200, {}, b"[" * 50_000 + b"]" * 50_000), "driver_protocol_error"),
    "hang up": (lambda r: iter([]), "driver_protocol_error"),
    "cut short": (lambda r: iter([HEAD + b"Content-Length: 99\r\n\r\n{}"]), "driver_protocol_error"),
    "rpc error": (
        lambda r: {"id": 1, "error": {"code": -32603, "message": "private words"}},
        "driver_protocol_error",
    ),
    "other id": (lambda r: direct(r, "Hi") | {"id": "other"}, "driver_protocol_error"),
    "wrong shape": (lambda r: result(r, {"message": {"parts": "private words"}}), "driver_protocol_error"),
    "large": (lambda r: direct(r, "x" * 2**20), "driver_reply_too_large"),
    "large, packed": (
        lambda r: (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 2**22)),
        "driver_reply_too_large",
    ),
    "no text": (lambda r: result(r, {"message": {"parts": [{"data": {}}]}}), "agent_reply_incomplete"),
    "empty text": (lambda r: direct(r, ""), "agent_reply_incomplete"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_send_is_named_recorded_and_never_repeated(project, target, failure):
    target.on_post, code = FAILURES[failure]
    outcome = project.load({SESSION: WORDS[:2]}).register(target.url).replay()
    assert (ending(outcome), counters(outcome), target.heard) == (("STOPPED", code), (1, 1, 0), WORDS[:1])
    assert "private" not in outcome["stop_detail"]
    [attempt] = project.attempts()
    assert code.endswith(attempt["outcome"]) and attempt["sent"]


def test_an_agent_that_is_down_hears_nothing(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = project.record(["Hi"]).register(f"http://127.0.0.1:{closed.getsockname()[1]}").replay()
    assert (ending(outcome), counters(outcome)) == (("STOPPED", "driver_unreachable"), (1, 0, 0))


def test_the_deadline_covers_silence_slow_bodies_slow_headers_and_polling(serve, target):
    project = Project(serve({"replay": {"deadline_seconds": 0.5, "replays_per_hour": 9}}))
    project.policy(export=True).record(["Hi"]).register(target.url)
    hung_up = threading.Semaphore(0)

    def trickle(start):
        try:
            yield start
            while not target.release.wait(0.02):
                yield b" "
        finally:
            hung_up.release()

    slow = [
        lambda r: target.release.wait(60) and iter([]),
        lambda r: trickle(HEAD + b"\r\n"),
        lambda r: trickle(HEAD + b"X-Slow: "),
        lambda r: result(r, {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}),
    ]
    for target.on_post in slow:
        outcome = project.replay()
        assert (ending(outcome), counters(outcome)) == (("STOPPED", "driver_timeout"), (1, 1, 0))
    assert target.heard == ["Hi"] * 4
    assert hung_up.acquire(timeout=30) and hung_up.acquire(timeout=30)


def test_a_card_that_points_to_another_origin_is_refused(project, target):
    with scripted_agent() as other:
        target.card = other.card
        outcome = project.record(["Hi"]).register(target.url, credential="open-sesame").replay()
        assert (ending(outcome), counters(outcome)) == (("STOPPED", "driver_destination_refused"), (1, 0, 0))
        assert other.url in outcome["stop_detail"]

        target.on_get = lambda request: (302, {"Location": f"{other.url}{request.path}"}, b"")
        assert project.drive()["outcome"] == "destination_refused"
        assert (other.requests, target.posts) == ([], [])


def test_proxies_in_the_environment_are_ignored(project, target, monkeypatch):
    project.register(target.url)
    with scripted_agent() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert (project.drive()["outcome"], proxy.requests) == ("ok", [])


def test_a_name_is_resolved_once_and_its_addresses_are_tried_in_turn(project, target, monkeypatch):
    url, real, asked = target.url.replace("127.0.0.1", "agent.test"), socket.getaddrinfo, []
    target.card["supportedInterfaces"][0]["url"] = url
    project.register(url)

    def resolve(host, port, *arguments, **options):
        if host not in ("agent.test", b"agent.test"):
            return real(host, port, *arguments, **options)
        asked.append(host)
        return [*real("127.0.0.2", port, **options), *real("127.0.0.1", port, **options)]

    with socket.socket() as closed:
        closed.bind(("127.0.0.2", int(url.rpartition(":")[2])))
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        assert (project.drive()["outcome"], len(asked)) == ("ok", 1)
    assert {request.headers["host"] for request in target.requests} == {url.removeprefix("http://")}


@pytest.mark.parametrize(("name", "outcome"), [("localhost", "ok"), ("other.test", "unreachable")])
def test_tls_is_checked_against_the_registered_name(serve, tmp_path, monkeypatch, name, outcome):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with scripted_agent(context) as agent:
        attempt = Project(serve()).register(agent.url.replace("localhost", "LOCALHOST")).drive()
    assert (attempt["outcome"], len(agent.heard)) == (outcome, int(outcome == "ok"))
    assert outcome == "ok" or "certificate" in attempt["detail"]


def _deliver(channel, text):
    return channel.deliver(channel.url, {"text": text}, text_at=["text"])


@pytest.mark.parametrize(
    ("send", "posts"),
    [
        (lambda channel, text: _deliver(channel, text.strip()), 0),
        (lambda channel, text: [_deliver(channel, text) for _ in range(2)], 1),
        (lambda channel, text: None, 0),
        (lambda channel, text: {}[text], 0),
    ],
    ids=["alters the words", "sends twice", "sends nothing", "raises"],
)
def test_a_faulty_driver_is_held_to_the_rules(project, target, monkeypatch, caplog, send, posts):
    class Faulty(Driver):
        def send(self, channel, text, conversation):
            send(channel, text)
            return Reply(["Fine"])

    project.register(target.url)
    target.on_post = lambda request: {}
    monkeypatch.setattr("spanreel.replay.sending.driver_of", lambda agent: Faulty(None))
    attempt = project.drive(" private words ")
    assert (attempt["outcome"], attempt["sent"], len(target.posts)) == ("protocol_error", bool(posts), posts)
    assert "private" not in attempt["detail"] + caplog.text


def test_a_driver_that_oversleeps_cannot_send_afterwards(serve, target, monkeypatch):
    woken, tried = threading.Event(), threading.Event()

    class Late(Driver):
        def send(self, channel, text, conversation):
            woken.wait(60)
            try:
                return _deliver(channel, text)
            finally:
                tried.set()

    project = Project(serve({"replay": {"deadline_seconds": 0.05}})).register(target.url)
    monkeypatch.setattr("spanreel.replay.sending.driver_of", lambda agent: Late(None))
    attempt = project.drive()
    woken.set()
    assert tried.wait(30)
    assert (attempt["outcome"], attempt["sent"], target.requests) == ("timeout", False, [])
