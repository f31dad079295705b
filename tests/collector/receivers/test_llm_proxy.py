"""The proxy changes nothing about a call, and records it truthfully however it ends."""

# ruff: noqa: F811 (fixtures are imported, then named as arguments)

import gzip
import json
import socket
import ssl
import threading
import zlib
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pyarrow
import pytest
import trustme

from spanreel.collector.config import load_config
from spanreel.collector.pipeline import FanOut
from spanreel.collector.yaml_file import read_yaml
from spanreel.model.errors import ConfigError, TryAgain
from tests.collector.receivers import proxy_rig as rig
from tests.collector.receivers.proxy_rig import (  # noqa: F401
    AWAIT_HANGUP,
    DIE,
    PROVIDER_KEY,
    Answer,
    Proxy,
    eventually,
    proxy,
    proxy_config,
    shared_server,
    stream,
    upstream,
    user,
    whole,
)
from tests.servers import key_entry

CHAT = "/openai/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [user("Hello")]}
ASK_CLAUDE = {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": [user("Hello")]}
LIMITS = [("x-ratelimit-remaining-tokens", "149984"), ("anthropic-ratelimit-requests-remaining", "49")]

APIS = {
    "chat": (lambda proxy: proxy.openai().chat.completions, ASK, rig.chat, rig.chat_events),
    "responses": (
        lambda proxy: proxy.openai().responses,
        {"model": "gpt-4o", "input": "Hello"},
        rig.response,
        rig.response_events,
    ),
    "messages": (lambda proxy: proxy.anthropic().messages, ASK_CLAUDE, rig.message, rig.message_events),
}

pytestmark = pytest.mark.filterwarnings("ignore:The model .* is deprecated")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_official_clients_get_the_same_bytes_and_the_tokens_are_recorded(proxy, api, streamed):
    resource, ask, document, events = APIS[api]
    answer = stream(events("Hi ", "thére"), LIMITS) if streamed else whole(document("Hi thére"), 200, LIMITS)
    proxy.will(answer)
    with resource(proxy).with_streaming_response.create(**ask, stream=streamed) as got:
        assert (got.status_code, b"".join(got.iter_bytes())) == (200, answer.body)
        assert all(got.headers[name] == value for name, value in answer.headers)
    assert proxy.upstream.requests[0].body == got.http_request.content

    run, span = proxy.only_call()
    assert (run["status"], run["user_text"], run["response_text"]) == ("ok", "Hello", "Hi thére")
    assert (run["input_tokens"], run["cache_read_tokens"], run["output_tokens"]) == (120, 100, 30)
    assert (run["cache_write_tokens"], run["reasoning_tokens"]) == ((5, 0) if api == "messages" else (0, 7))
    assert run["total_cost_micros"] > 0 and run["unmetered_calls"] == 0
    assert span["attributes"]["http.response.header.x-ratelimit-remaining-tokens"] == ["149984"]
    assert ("gen_ai.server.time_to_first_token" in span["attributes"]) == streamed


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("api", APIS)
def test_a_stream_is_read_however_it_is_cut_and_whatever_the_model_says(proxy, api, line_end):
    resource, ask, _, events = APIS[api]
    pieces = ["\ndata: [DONE]\n\n", "\nevent: message_stop\n\n", "é🙂"]
    answer = stream([b": keep-alive\n\n", *events(*pieces)])
    body = answer.body.replace(b"\n", line_end)
    answer.chunks = [body[at : at + 7] for at in range(0, len(body), 7)]
    proxy.will(answer)
    list(resource(proxy).create(**ask, stream=True))
    run, _ = proxy.only_call()
    assert (run["status"], run["response_text"], run["output_tokens"]) == ("ok", "".join(pieces), 30)


def test_a_stream_without_usage_is_unmetered_and_its_request_is_unchanged(proxy):
    proxy.will(stream(rig.chat_events("Hi", usage=None)))
    assert len(list(proxy.openai().chat.completions.create(**ASK, stream=True))) == 3
    run, _ = proxy.only_call()
    assert (run["status"], run["unmetered_calls"], run["total_tokens"]) == ("ok", 1, 0)
    assert b"stream_options" not in proxy.upstream.requests[0].body


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", lambda data: pyarrow.compress(data, "brotli", asbytes=True)),
        ("zstd", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_requests_and_answers_pass_as_they_are_and_are_read(proxy, coding, compress):
    sent, served = compress(json.dumps(ASK).encode()), compress(stream(rig.chat_events("Hi")).body)
    proxy.will(Answer([served[:9], served[9:]], 200, [("Content-Encoding", coding)], streamed=True))
    with proxy.http.stream("POST", CHAT, content=sent, headers={"Content-Encoding": coding}) as got:
        assert (b"".join(got.iter_raw()), got.headers["content-encoding"]) == (served, coding)
    assert proxy.upstream.requests[0].body == sent
    run, _ = proxy.only_call()
    assert (run["user_text"], run["response_text"], run["output_tokens"]) == ("Hello", "Hi", 30)


def test_headers_pass_both_ways_except_spanreels_own(proxy):
    proxy.will(whole(rig.chat("Hi"), 200, [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]))
    headers = [("anthropic-beta", "one"), ("anthropic-beta", "two"), ("session_id", "s")]
    headers += [("Authorization", f"Bearer {PROVIDER_KEY}"), ("X-Spanreel-Person", "Zoë".encode())]
    got = proxy.http.post(f"{CHAT}?a=%2F+b", json=ASK, headers=[*headers, ("x-spanreel-session", "s-1")])
    assert got.headers.get_list("set-cookie") == ["a=1", "b=2"]
    [seen] = proxy.upstream.requests
    assert seen.path == "/v1/chat/completions?a=%2F+b"
    assert (seen.headers.get_all("anthropic-beta"), seen.headers["session_id"]) == (["one", "two"], "s")
    assert seen.headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    assert seen.headers.get_all("host") == [urlsplit(proxy.upstream.url).netloc]
    assert not [name for name in seen.headers if "spanreel" in name.lower()]
    run, _ = proxy.only_call()
    assert (run["person_id"], run["session_key"]) == ("Zoë", "s-1")


def test_other_paths_pass_unrecorded(proxy):
    upload = b"x" * 700_000
    redirect = Answer([], 307, [("Location", f"{proxy.upstream.url}/moved")])
    proxy.will({"data": []}, {"input_tokens": 3}, {"id": "file"}, redirect, rig.chat("Hi"))
    assert proxy.http.get("/openai/v1/models").json() == {"data": []}
    assert proxy.anthropic().messages.count_tokens(model="m", messages=[user("Hi")]).input_tokens == 3
    assert proxy.http.post("/openai/v1/files", content=iter([upload])).json() == {"id": "file"}
    assert proxy.http.delete("/openai/v1/responses/resp_1").status_code == 307
    proxy.http.post(CHAT, json=ASK)
    assert proxy.upstream.requests[2].body == upload and len(proxy.upstream.requests) == 5
    assert proxy.only_call()[0]["response_text"] == "Hi"


def status_of(proxy, target, host="localhost"):
    """Clients would tidy these paths up before sending them."""
    address = urlsplit(proxy.url)
    with socket.create_connection((address.hostname, address.port)) as client:
        client.sendall(f"GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode())
        return int(client.makefile("rb").readline().split()[1])


def test_only_the_config_decides_the_destination(serve, upstream):
    proxy = Proxy(serve(proxy_config(f"{upstream.url}/base/")), upstream)
    with rig.Upstream() as other:
        elsewhere = urlsplit(other.url).netloc
        for target in (
            "/openai/../x",
            "/openai/v1/%2e%2E/%2e%2e/x",
            "/openai/..%2fx",
            f"{other.url}/openai/x",
        ):
            assert status_of(proxy, target) == 400
        for target in ("/", "/opena/v1", f"/openai@{elsewhere}/x", f"/{elsewhere}/x"):
            assert status_of(proxy, target) == 404
        upstream.will({}, {})
        assert status_of(proxy, f"/openai//{elsewhere}/x") == 200
        assert status_of(proxy, "/openai/x", host=elsewhere) == 200
        assert [request.path for request in upstream.requests] == [f"/base//{elsewhere}/x", "/base/x"]
        assert not other.requests


def test_with_no_keys_pages_and_proxies_are_refused(proxy):
    for headers in ({"Origin": "https://page.example"}, {"Host": "page.example"}, {"X-Forwarded-For": "::1"}):
        assert proxy.http.post(CHAT, json=ASK, headers=headers).status_code == 403
    assert not proxy.upstream.requests


def test_spanreels_key_is_checked_in_its_own_header_before_anything_is_forwarded(serve, upstream):
    keys = [
        key_entry("writer", "traces:write", projects=["shop"]),
        key_entry("reader", "agents:content:read"),
    ]
    server = serve(proxy_config(upstream.url) | {"auth": {"keys": keys}})
    server.http, proxy = server.client("reader"), Proxy(server, upstream)
    with pytest.raises(openai.AuthenticationError, match="x-spanreel-key"):
        proxy.openai(api_key="writer").chat.completions.create(**ASK)
    for headers in ({"x-spanreel-key": "reader"}, {"x-spanreel-key": "writer", "x-spanreel-project": "bank"}):
        with pytest.raises(anthropic.PermissionDeniedError):
            proxy.anthropic(headers).messages.create(**ASK_CLAUDE)
    assert not upstream.requests

    upstream.will(rig.chat("Hi"))
    proxy.openai({"x-spanreel-key": "writer"}).chat.completions.create(**ASK)
    assert "writer" not in str(upstream.requests[0].headers)
    proxy.project = "shop"
    assert proxy.only_call()[0]["project_id"] == "shop"


def test_no_credential_is_stored_even_when_it_is_echoed(proxy, caplog):
    in_query, cookie = "q" + "uery9value", "c" + "ookie9value"
    echo = f"Wrong key {PROVIDER_KEY} for /v1?ticket={in_query}, {cookie}"
    proxy.will(whole({"error": {"message": echo, "code": "invalid_api_key"}}, 401))
    headers = {"x-api-key": PROVIDER_KEY, "Cookie": f"a=b; sid={cookie}", "x-spanreel-person": PROVIDER_KEY}
    ask = ASK | {"messages": [user(f"It is {PROVIDER_KEY}.")]}
    assert (
        proxy.http.post(f"{CHAT}?ticket={in_query}", json=ask, headers=headers).json()["error"]["message"]
        == echo
    )
    run, span = proxy.only_call()
    stored = json.dumps(proxy.server.get(f"/runs/{run['id']}")) + caplog.text
    assert not [secret for secret in (PROVIDER_KEY, in_query, cookie) if secret in stored]
    assert span["status_message"].startswith("HTTP 401: Wrong key [REDACTED:credential]")


def test_reasoning_and_attachments_are_not_stored(proxy):
    answer = rig.message("A cat.")
    answer["content"].insert(0, {"type": "thinking", "thinking": "Whiskers suggest", "signature": "c2ln"})
    proxy.will(answer)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 50}}
    proxy.anthropic().messages.create(**ASK_CLAUDE | {"messages": [user([image])]})
    run, span = proxy.only_call()
    [part] = json.loads(span["attributes"]["gen_ai.input.messages"])[0]["parts"]
    assert (part["type"], part["mime_type"], part["size"]) == ("blob", "image/png", 150)
    assert "Whiskers" not in json.dumps(span) and "QUJD" not in json.dumps(span)
    assert run["response_text"] == "A cat."


def test_a_hundred_open_streams_get_their_chunks_as_they_arrive_beside_ingest(proxy):
    go_on = threading.Event()
    client = proxy.connection(headers=proxy.http.headers, limits=httpx2.Limits(max_connections=None))
    with ExitStack() as stack:
        streams = []
        for _ in range(100):
            events = rig.chat_events("one ", "two")
            proxy.will(stream([*events[:2], go_on, *events[2:]]))
            lines = stack.enter_context(client.stream("POST", proxy.url + CHAT, json=ASK)).iter_lines()
            assert any("one " in line for line in lines)
            streams.append(lines)
        assert proxy.server.post("/traces", {"project_id": "beside"})["run"]["project_id"] == "beside"
        go_on.set()
        assert all("data: [DONE]" in list(lines) for lines in streams)
    assert [run["response_text"] for run in proxy.runs(100)] == ["one two"] * 100


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_the_upstream_cuts_off_looks_cut_off(proxy, api):
    resource, ask, _, events = APIS[api]
    served = events("Half", " of it")
    cut = next(at for at, event in enumerate(served) if " of it" in json.dumps(event))
    proxy.will(stream([*served[:cut], b'data: {"cut', DIE]))
    with (
        pytest.raises((httpx2.RemoteProtocolError, anthropic.APIConnectionError), match="incomplete chunked"),
        resource(proxy).with_streaming_response.create(**ask, stream=True) as got,
    ):
        list(got.http_response.iter_raw())
    run, span = proxy.only_call()
    assert (run["status"], run["response_text"], run["unmetered_calls"]) == ("error", None, 0)
    assert span["attributes"]["error.type"] == "upstream_disconnected"
    assert json.loads(span["attributes"]["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Half"


def test_a_stream_that_ends_early_or_in_an_error_event_has_failed(proxy):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    proxy.will(stream(rig.message_events("Hi")[:3]), stream([*rig.message_events("Hi")[:3], overloaded]))
    for text in ("First", "Second"):
        proxy.http.post("/anthropic/v1/messages", json=ASK_CLAUDE | {"messages": [user(text)]})
    kinds = [proxy.spans(run)[0]["attributes"]["error.type"] for run in proxy.runs(2)]
    assert kinds == ["incomplete_stream", "overloaded_error"]


def test_a_client_that_hangs_up_ends_the_upstreams_stream(proxy):
    proxy.will(stream([*rig.chat_events("Half")[:2], AWAIT_HANGUP]))
    with proxy.openai().chat.completions.create(**ASK, stream=True) as chunks:
        assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "Half"]
    assert proxy.upstream.hung_up.wait(20)
    run, span = proxy.only_call()
    assert (run["status"], span["attributes"]["error.type"]) == ("error", "client_disconnected")
    assert "Half" in span["attributes"]["gen_ai.output.messages"]


def test_a_client_that_gives_up_before_any_answer_is_recorded(proxy):
    proxy.will(Answer([], before=AWAIT_HANGUP))
    with pytest.raises(openai.APITimeoutError):
        proxy.openai(timeout=httpx2.Timeout(20, read=0.1)).chat.completions.create(**ASK)
    run, span = proxy.only_call()
    assert (run["user_text"], span["attributes"]["error.type"]) == ("Hello", "client_disconnected")


def test_a_client_that_leaves_with_the_whole_answer_has_not_failed(proxy):
    proxy.will(stream([*rig.chat_events("Hi"), AWAIT_HANGUP]))
    with proxy.http.stream("POST", CHAT, json=ASK) as got:
        assert any("[DONE]" in line for line in got.iter_lines())
    assert proxy.only_call()[0]["status"] == "ok"


def test_a_429_reaches_the_client_and_tags_the_run(proxy):
    error = {"error": {"message": "Slow down", "code": "rate_limit_exceeded"}}
    proxy.will(whole(error, 429, [("retry-after", "7"), *LIMITS]))
    with pytest.raises(openai.RateLimitError) as raised:
        proxy.openai().chat.completions.create(**ASK)
    assert (raised.value.response.json(), raised.value.response.headers["retry-after"]) == (error, "7")
    run, span = proxy.only_call()
    assert (run["status"], run["failure_tag"], run["total_tokens"]) == ("error", "rate_limit", 0)
    assert span["status_message"] == "HTTP 429: Slow down"


def test_an_upstream_that_is_down_or_silent_gives_502_or_504(serve, upstream):
    with rig.closed_port() as holder:
        config = proxy_config(upstream.url, timeout_seconds=0.1)
        config["receivers"]["llm_proxy"]["upstreams"]["down"] = f"http://127.0.0.1:{holder.getsockname()[1]}"
        proxy = Proxy(serve(config), upstream)
        upstream.will(Answer([], before=AWAIT_HANGUP))
        answers = [proxy.http.post(f"/{name}/v1/chat/completions", json=ASK) for name in ("down", "openai")]
    codes = [(answer.status_code, answer.json()["error"]["code"]) for answer in answers]
    assert codes == [(502, "upstream_unreachable"), (504, "upstream_timeout")]
    assert [(run["failure_tag"], run["user_text"]) for run in proxy.runs(2)] == [
        ("error", "Hello"),
        ("timeout", "Hello"),
    ]


def test_tls_on_both_sides(serve, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate, pem = authority.issue_cert("127.0.0.1"), str(tmp_path / "server.pem")
    certificate.configure_cert(context)
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with rig.Upstream(context) as upstream:
        proxy = Proxy(
            serve(proxy_config(upstream.url) | {"tls": {"cert_file": pem, "key_file": pem}}), upstream
        )
        pause = threading.Event()
        upstream.will(stream([b": wait\n\n", pause, *rig.chat_events("Half")[:2], AWAIT_HANGUP]))
        with proxy.connection(verify=ssl.create_default_context()).stream("POST", proxy.url + CHAT) as got:
            threading.Timer(0.25, pause.set).start()
            assert any("Half" in line for line in got.iter_lines())
        assert upstream.hung_up.wait(20)


def test_a_call_that_is_no_json_passes_and_its_span_says_so(proxy):
    proxy.will(Answer([b"<h1>Bad</h1>"], 400))
    assert proxy.http.post(CHAT, content=b"{nonsense").text == "<h1>Bad</h1>"
    _, span = proxy.only_call()
    assert "request could not be read" in span["attributes"]["spanreel.proxy.unread"]
    assert span["status_message"] == "HTTP 400: <h1>Bad</h1>"


@pytest.mark.parametrize("side", ["request", "answer"])
def test_a_plain_body_over_the_request_limit_passes_unread(serve, upstream, side):
    proxy = Proxy(serve(proxy_config(upstream.url) | {"limits": {"max_request_bytes": 20_000}}), upstream)
    texts = {"request": "Hi", "answer": "Hello", side: "long " * 5000}
    upstream.will(rig.chat(texts["answer"]))
    got = proxy.http.post(CHAT, json={"model": "gpt-4o", "messages": [rig.user(texts["request"])]})
    assert texts["answer"] in got.text
    assert texts["request"].encode() in upstream.requests[0].body
    attributes = proxy.only_call()[1]["attributes"]
    assert f"{side} could not be read: It is larger than" in attributes["spanreel.proxy.unread"]
    assert "long long" not in str(attributes)


def test_a_recording_failure_is_logged_and_counted_and_the_call_goes_through(proxy, monkeypatch, caplog):
    def broken(self, batch):
        raise RuntimeError(batch)

    proxy.will(rig.chat("Hi"), rig.chat("Again"))
    with monkeypatch.context() as patched:
        patched.setattr(FanOut, "consume", broken)
        assert proxy.openai().chat.completions.create(**ASK).choices[0].message.content == "Hi"
        eventually(lambda: "passed on but not recorded" in caplog.text)
    assert 'llm_proxy_recording_failures_total{code="internal"} 1' in proxy.server.http.get("/metrics").text
    assert "Hello" not in caplog.text
    proxy.http.post(CHAT, json=ASK)
    assert proxy.only_call()[0]["response_text"] == "Again"


def test_a_store_that_is_busy_is_tried_again(proxy, monkeypatch):
    consume, refusals = FanOut.consume, [TryAgain("Busy.")]

    def busy(self, batch):
        if refusals:
            raise refusals.pop()
        consume(self, batch)

    monkeypatch.setattr(FanOut, "consume", busy)
    proxy.will(rig.chat("Hi"))
    proxy.http.post(CHAT, json=ASK)
    assert proxy.only_call()[0]["response_text"] == "Hi"


def test_a_stalled_store_delays_no_call_and_the_bounded_queue_is_drained_at_close(
    serve, upstream, monkeypatch
):
    consume, unstalled = FanOut.consume, threading.Event()
    monkeypatch.setattr(FanOut, "consume", lambda self, batch: unstalled.wait(60) and consume(self, batch))
    server = serve(proxy_config(upstream.url, max_queue_bytes=50_000))
    proxy = Proxy(server, upstream)
    for text in ("One", "x" * 600_000, "Two"):
        upstream.will(rig.chat("Hi"))
        assert proxy.http.post(CHAT, json=ASK | {"messages": [user(text)]}).status_code == 200
        assert json.loads(upstream.requests[-1].body)["messages"] == [user(text)]
    assert 'llm_proxy_recording_failures_total{code="unavailable"} 1' in server.http.get("/metrics").text

    upstream.will(stream([*rig.chat_events("Half")[:2], AWAIT_HANGUP]))
    with httpx2.stream("POST", proxy.url + CHAT, json=ASK, trust_env=False) as got:
        lines = got.iter_lines()
        next(lines)
        threading.Timer(0.3, unstalled.set).start()
        server.stop()
    proxy = Proxy(serve(proxy_config(upstream.url), server.data_dir), upstream)
    runs = proxy.runs(3)
    assert [run["user_text"] for run in runs] == ["One", "Two", "Hello"]
    assert proxy.spans(runs[2])[0]["attributes"]["error.type"] == "proxy_stopped"


@pytest.mark.parametrize(
    ("upstreams", "message"),
    [
        ({}, "name at least one"),
        ({"a": "localhost:1"}, "upstreams.a: write a whole URL"),
        ({"a": "http://localhost:port"}, "write a whole URL"),
        ({"a": "http://me:hunter2@localhost"}, "remove the credentials"),
        ({"a/b": "http://localhost"}, "becomes part of a URL"),
    ],
)
def test_a_wrong_upstream_stops_the_start(serve, upstreams, message):
    with pytest.raises(ConfigError, match=message) as raised:
        serve(proxy_config("", upstreams=upstreams))
    assert "hunter2" not in str(raised.value)


def test_the_example_config_records(serve, upstream, monkeypatch):
    example = Path(__file__).parents[3] / "examples/proxy/config.yml"
    for name in read_yaml(example)["receivers"]["llm_proxy"]["upstreams"]:
        monkeypatch.setenv(f"{name.upper()}_UPSTREAM", upstream.url)
    monkeypatch.setenv("PROXY_ENDPOINT", "127.0.0.1:0")
    config = load_config(example)
    assert set(config.receivers["llm_proxy"]["upstreams"].values()) == {upstream.url}
    proxy = Proxy(serve({"receivers": config.receivers, "service": config.service}), upstream)
    upstream.will(rig.message("Hi"))
    assert proxy.anthropic().messages.create(**ASK_CLAUDE).content[0].text == "Hi"
    assert proxy.only_call()[0]["response_text"] == "Hi"
