"""The limits of the LLM proxy, the MCP commands and the SDK."""

import gzip
import json
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import JSON, MIB, answered, logged, metric, prose, record, same, scalar, serving
from spanreel.cli.data_folder import DataFolder
from spanreel.sdk import ReplayClient, setup_opentelemetry
from tests.collector.receivers import proxy_rig
from tests.collector.receivers.proxy_rig import Answer, Proxy, Upstream, assistant, chat, user
from tests.exporters.rig import eventually
from tests.proto.otlp_bodies import nested
from tests.servers import COMMAND


@contextmanager
def _proxying(**settings):
    with Upstream() as upstream, serving(proxy_rig.proxy_config(upstream.url, **settings)) as server:
        proxy = Proxy(server, upstream)
        unbounded = httpx2.Limits(max_connections=None)
        proxy.http = proxy.connection(base_url=proxy.url, timeout=600, limits=unbounded)
        yield proxy


def _ask(proxy, *messages):
    return proxy.http.post("/openai/v1/chat/completions", json={"model": "gpt-4o", "messages": messages})


def _settled(proxy):
    """The model calls that are stored, once none is waiting."""
    eventually(lambda: not metric(proxy.server, "llm_proxy_queue_bytes"))
    return sum(run["llm_calls"] for run in proxy.server.get("/runs", limit=1000))


@contextmanager
def _suspended(server):
    server.process.send_signal(signal.SIGSTOP)
    yield
    server.process.send_signal(signal.SIGCONT)


class _Mcp:
    """A client of `spanreel mcp`. The server that it wraps is `cat`, so the client can play both ends."""

    def __init__(self, *arguments):
        line = [*COMMAND, "mcp", *arguments, *(["--", "cat"] if arguments[0] == "wrap" else [])]
        self.process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def exchange(self, **message):
        self.send(**message)
        return json.loads(self.process.stdout.readline())

    def call(self, id, name="read", **arguments):
        return self.exchange(id=id, method="tools/call", params={"name": name, "arguments": arguments})

    def answer(self, id, text):
        result = {"content": [{"type": "text", "text": text}]}
        same(self.exchange(id=id, result=result)["result"], result)

    def end(self):
        """Gives the number of calls that it says were lost."""
        before = len(logged())
        self.process.stdin.close()
        same(self.process.wait(), 0)
        return sum(map(int, re.findall(r"(\d+) tool call\(s\) were not recorded", logged()[before:])))


def _tool_calls(server):
    return sum(run["tool_calls"] for run in server.get("/runs"))


@case("Proxied calls under way or waiting to be stored", mb=1750, seconds=60)
def proxy_queue():
    def at_once(calls):
        go = threading.Event()
        for _ in range(calls):
            proxy.will(Answer(**vars(proxy_rig.whole(chat("Done"))) | {"before": go}))
        jobs = [pool.submit(_ask, proxy, user(f"{calls} {n} {text}")) for n in range(calls)]
        try:
            eventually(lambda: len(proxy.upstream.requests) == calls)
        finally:
            proxy.upstream.requests.clear()
            go.set()
        same({job.result().status_code for job in jobs}, {200})
        return _settled(proxy), metric(proxy.server, "llm_proxy_recording_failures_total")

    text = prose(4 * MIB)
    with _proxying() as proxy, ThreadPoolExecutor(200) as pool:
        same(at_once(62), (62, 0))
        recorded, lost = at_once(200)
        assert recorded + lost == 262 and lost >= 136 and "max_queue_bytes" in logged(), (recorded, lost)


@case("The proxy's memory of conversations", seconds=30, note="max_state_bytes is 256 KiB, about 120 calls")
def proxy_memory():
    def is_continued(others):
        opening, reply = user(f"Before {others}"), f"Reply {others} {prose(300)}"
        proxy.will(chat(reply), *(chat(f"Reply {n}") for n in range(others)), chat("Done"))
        for messages in (
            [opening],
            *([user(f"Other {n} of {others}")] for n in range(others)),
            [opening, assistant(reply), user(f"After {others}")],
        ):
            answered(_ask(proxy, *messages), 200)
        _settled(proxy)
        [before], [after] = (proxy.server.get("/runs", q=f"{when} {others}") for when in ("Before", "After"))
        return before["session_key"] == after["session_key"]

    with _proxying(max_state_bytes=256 * 1024) as proxy:
        same((is_continued(105), is_continued(800)), (True, False))


@case("An upstream's silence", note="timeout_seconds is 2")
def upstream_silence():
    soon, never = threading.Event(), threading.Event()
    with _proxying(timeout_seconds=2) as proxy:
        proxy.will(Answer(**vars(proxy_rig.whole(chat("Done"))) | {"before": soon}), Answer([], before=never))
        proxy.will(proxy_rig.stream([*proxy_rig.chat_events("Half")[:2], never]))
        threading.Timer(1.5, soon.set).start()
        answered(_ask(proxy, user("Slow")), 200, saying="Done")
        with takes(2, 3):
            answered(_ask(proxy, user("Silent")), 504)
        with takes(2, 3), pytest.raises(httpx2.RemoteProtocolError):
            _ask(proxy, user("Cut off"))
        same([run["failure_tag"] or None for run in proxy.runs(3)], [None, "timeout", "timeout"])


@case("A proxied body", mb=1500, seconds=60)
def proxied_body():
    def unread(text, answer):
        proxy.will(answer)
        answered(_ask(proxy, user(text)), 200)
        assert len(proxy.upstream.requests.pop().body) > len(text)
        _settled(proxy)
        [run] = proxy.server.get("/runs", limit=1)
        [call] = proxy.spans(run)
        return call["attributes"].get("spanreel.proxy.unread") or text in json.dumps(call)

    with _proxying() as proxy:
        assert "request could not be read" in unread(prose(200 * MIB), chat("Done"))
        packed = gzip.compress(json.dumps(chat(" " * 512 * MIB)).encode(), 1)
        headers = [("Content-Type", JSON), ("Content-Encoding", "gzip")]
        assert "answer could not be read" in unread("Hello", Answer([packed], headers=headers))
        same(unread(prose(63 * MIB), chat("Done")), True)


@case("`mcp wrap`: spans waiting to be sent", mb=1200, seconds=90)
def wrap_queue():
    def result(number):
        query = f"SELECT run_id, id FROM spans WHERE role = 'tool' ORDER BY start_ns LIMIT 1 OFFSET {number}"
        [[run, span]] = server.post("/sql", {"query": query})["rows"]
        return server.get(f"/runs/{run}/spans/{span}")["span"]["attributes"]["gen_ai.tool.call.result"]

    text = prose(MIB)
    with serving() as server:
        wrap = _Mcp("wrap", "--url", server.url)
        with _suspended(server):
            for id in range(120):
                wrap.call(id), wrap.answer(id, text)
        eventually(lambda: _tool_calls(server) == 120)
        same((wrap.end(), result(119)), (0, text))

        wrap = _Mcp("wrap", "--url", server.url)
        with _suspended(server):
            for id in range(40_000):
                wrap.call(id), wrap.answer(id, text if id < 400 else "Done")
        eventually(lambda: _tool_calls(server) > 25_000)
        lost = wrap.end()
        assert lost > 5000 and _tool_calls(server) + lost >= 40_120, lost
        assert result(120) == text and result(519).startswith("[TRUNCATED: ")


@case("`mcp wrap`: its wait at exit", mb=600, seconds=30)
def wrap_exit():
    def called(*target):
        wrap = _Mcp("wrap", *target)
        wrap.call(1), wrap.answer(1, "Done")
        return wrap

    with serving() as server:
        record(server, "warm")
        with _suspended(server):
            wrap = called("--url", server.url)
            threading.Timer(0.8, server.process.send_signal, [signal.SIGCONT]).start()
            same((wrap.end(), _tool_calls(server)), (0, 1))
        with _suspended(server):
            wrap = called("--url", server.url)
            with takes(1.5, 2):
                same(wrap.end(), 1)
    same(called("--data-dir", "folder").end(), 0)
    with DataFolder(Path("folder")).owned():
        wrap = called("--data-dir", "folder")
        with takes(most=31):
            same(wrap.end(), 1)


@case("`mcp wrap`: nesting; open calls", mb=800, seconds=60)
def wrap_calls():
    def deep_call(wrap, depth):
        params = b'{"name":"read","arguments":{"v":%s}}' % (b"[" * depth + b"]" * depth)
        line = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%s}\n' % (depth, params)
        wrap.process.stdin.write(line)
        wrap.process.stdin.flush()
        return wrap.process.stdout.readline() == line

    Path("policy.yml").write_text("default: allow")
    with serving() as server:
        for runs, (policy, passes) in enumerate(((["--policy", "policy.yml"], False), ([], True)), 1):
            wrap = _Mcp("wrap", "--url", server.url, *policy)
            assert deep_call(wrap, 124)
            with takes():
                same(deep_call(wrap, 900_000), passes)
            same((wrap.end(), _tool_calls(server)), (0, runs))

        wrap = _Mcp("wrap", "--url", server.url)
        for id in range(20_000):
            wrap.call(id)
        for id in range(20_000):
            wrap.answer(id, "Answered")
        results = "SELECT count(*) FROM spans WHERE attributes::TEXT LIKE '%Answered%'"
        eventually(lambda: time.sleep(1) or scalar(server, results) == 10_000)
        same((wrap.end(), _tool_calls(server), scalar(server, results)), (0, 20_002, 10_000))


@case("`mcp serve`: an answer", mb=600, seconds=30)
def mcp_answer():
    def text(tool, **arguments):
        with takes(most=4):
            return mcp.call(2, tool, **arguments)["result"]["content"][0]["text"]

    with serving() as server:
        record(server, "under", {"span_id": "s", "attributes": {"text": prose(10_000)}})
        record(server, "over", {"span_id": "s", "attributes": {"text": prose(8 * MIB)}}, *[{}] * 10_000)
        mcp, client = _Mcp("serve", "--url", server.url), {"name": "limits", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        mcp.exchange(id=1, method="initialize", params=hello)
        mcp.send(method="notifications/initialized")
        assert prose(10_000) in text("get_span", run_id="under", span_id="s")
        for answer in (text("get_span", run_id="over", span_id="s"), text("get_run", run_id="over")):
            assert len(answer) <= 12_000 and "offset" in answer.rpartition("</recorded_data>")[2], answer[
                -300:
            ]


def _through_sdk(server, attributes):
    """What is stored of a span with these attributes."""
    with ReplayClient(server.url, timeout=60).trace() as trace, trace.span("step", attributes):
        pass
    assert trace.result, logged()[-300:]
    return next(span for span in trace.result["spans"] if span["name"] == "step")["attributes"]


@case("An SDK attribute", mb=1000, seconds=45, inside=True)
def sdk_attribute():
    with serving() as server:
        under = {"deep": nested(48), "long": [7] * 999_000}
        same(_through_sdk(server, under), under)
        found = _through_sdk(server, {"deep": nested(100_000), "long": [7] * 20_000_000, "short": "kept"})
        same((found.get("deep"), found["short"]), (nested(48, "[nested too deeply]"), "kept"))
        same((found["long"][:999_000], found["long"][-1]), (under["long"], "[too many items]"))
        assert len(found["long"]) <= 1_000_001


@case("An SDK request", seconds=30, inside=True, waits=True)
def sdk_request():
    def result(*answers):
        with Upstream() as mock:
            mock.will(*answers)
            with ReplayClient(mock.url).trace() as trace:
                pass
            return trace.result, len(mock.requests)

    def after(seconds):
        event = threading.Event()
        threading.Timer(seconds, event.set).start()
        return event

    busy = Answer([], 503)
    drip = Answer([step for second in range(1, 60) for step in (b" ", after(second))], streamed=True)
    with ThreadPoolExecutor() as pool, takes(10, 11):
        tries = (
            [busy] * 3 + [Answer([b"{}"], before=after(9))],
            [busy] * 100,
            [Answer([], before=after(60))],
            [drip],
        )
        same(
            list(pool.map(lambda answers: result(*answers), tries)),
            [({}, 4), (None, 4), (None, 1), (None, 1)],
        )
    same(logged().count("did not record"), 3)


@case("An SDK span", mb=2000, seconds=60, inside=True, note="the cap is for the server and the SDK together")
def sdk_span():
    with serving() as server:
        found = _through_sdk(server, {"text": prose(192 * MIB), "short": "kept"})
        same(found, {"short": "kept", "spanreel.dropped": ["text"]})
        same(_through_sdk(server, {"text": prose(63 * MIB)}), {"text": prose(63 * MIB)})


@case("The queue of `setup_opentelemetry`", mb=1000, seconds=90, inside=True)
def otel_queue():
    def kept(project, spans):
        provider = setup_opentelemetry(server.url, project_id=project, provider=TracerProvider(), timeout=600)
        tracer = provider.get_tracer("limits")
        with _suspended(server):
            for number in range(0, spans, 100):
                with tracer.start_as_current_span(f"from {number}"):
                    for _ in range(99):
                        tracer.start_span("step").end()
        assert provider.force_flush(600_000)
        same(len(server.get("/runs", project_id=project, name=f"from {spans - 100}")), 1)
        return server.get("/stats", project_id=project)["spans"]

    with serving() as server:
        same((kept("under", 65_500), "Queue full" in logged()), (65_500, False))
        same((kept("over", 200_000), "Queue full" in logged()), (65_536 + 512, True))
