"""A scripted upstream on loopback, what the providers would say, and a server that proxies to it."""

import json
import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from ssl import create_default_context

import anthropic
import httpx2
import openai
import pytest

PROVIDER_KEY = "provider" + "-0a1b2c3d4e5f"
DIE = object()
"""As a chunk, it ends the connection abruptly. An `Event` as a chunk is waited for."""
AWAIT_HANGUP = object()

_ids = count(1)
_tls = cache(create_default_context)


@dataclass
class Answer:
    chunks: list
    status: int = 200
    headers: list = field(default_factory=list)
    streamed: bool = False
    before: object = None
    """A step like a chunk's, taken before the head is sent."""

    @property
    def body(self):
        return b"".join(chunk for chunk in self.chunks if isinstance(chunk, bytes))


def whole(document, status=200, headers=()):
    return Answer([json.dumps(document).encode()], status, [("Content-Type", "application/json"), *headers])


def stream(events, headers=()):
    def encoded(event):
        if event == "[DONE]":
            return b"data: [DONE]\n\n"
        if not isinstance(event, dict):
            return event
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    return Answer(list(map(encoded, events)), 200, [("Content-Type", "text/event-stream"), *headers], True)


CHAT_USAGE = {
    "prompt_tokens": 120,
    "completion_tokens": 30,
    "total_tokens": 150,
    "prompt_tokens_details": {"cached_tokens": 100},
    "completion_tokens_details": {"reasoning_tokens": 7},
}


def chat(text=None, calls=()):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return {"id": f"chatcmpl-{next(_ids)}", "model": "gpt-4o", "choices": [choice], "usage": CHAT_USAGE}


def chat_events(*pieces, usage=CHAT_USAGE):
    top = {"id": f"chatcmpl-{next(_ids)}", "model": "gpt-4o", "object": "chat.completion.chunk"}
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces)]
    events = [{**top, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**top, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return [*events, *([{**top, "choices": [], "usage": usage}] if usage else []), "[DONE]"]


def response(text=None, calls=()):
    output = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(given),
        }
        for id, name, given in calls
    ]
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    usage = {
        "input_tokens": 120,
        "output_tokens": 30,
        "input_tokens_details": {"cached_tokens": 100},
        "output_tokens_details": {"reasoning_tokens": 7},
    }
    top = {"id": f"resp_{next(_ids)}", "object": "response", "model": "gpt-4o", "status": "completed"}
    return {**top, "output": output, "usage": usage, "error": None}


def response_events(*pieces):
    final = response("".join(pieces))
    return [
        {
            "type": "response.created",
            "response": final | {"status": "in_progress", "output": [], "usage": None},
        },
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": final["output"][0] | {"content": []},
        },
        *({"type": "response.output_text.delta", "output_index": 0, "delta": piece} for piece in pieces),
        {"type": "response.completed", "response": final},
    ]


def message(text=None, calls=()):
    content = [{"type": "text", "text": text}] if text else []
    content += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls]
    usage = {
        "input_tokens": 15,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 5,
        "output_tokens": 30,
    }
    top = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    return {**top, "content": content, "stop_reason": "tool_use" if calls else "end_turn", "usage": usage}


def message_events(*pieces):
    start = message()
    start |= {"stop_reason": None, "usage": start["usage"] | {"output_tokens": 1}}
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding"):
            while size := int(self.rfile.readline(), 16):
                self.body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.server.requests.append(Received(self.command, self.path, self.headers, self.body))
        answer = self.server.answers.get(timeout=20)
        if not self.step(answer.before):
            return
        self.send_response_only(answer.status)
        framing = (
            ("Transfer-Encoding", "chunked") if answer.streamed else ("Content-Length", len(answer.body))
        )
        for name, value in (*answer.headers, framing):
            self.send_header(name, value)
        self.end_headers()
        for chunk in answer.chunks:
            if isinstance(chunk, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if answer.streamed else chunk)
            elif not self.step(chunk):
                return
        self.wfile.write(b"0\r\n\r\n" if answer.streamed else b"")

    def step(self, step):
        if step is AWAIT_HANGUP:
            with suppress(OSError):
                self.rfile.read(1)
            self.server.hung_up.set()
        if step in (DIE, AWAIT_HANGUP):
            self.close_connection = True
            return False
        return step is None or step.wait(30)

    do_GET = do_POST = do_PUT = do_DELETE = answer


@dataclass
class Received:
    method: str
    path: str
    headers: object
    body: bytes


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answers, self.requests, self.hung_up = queue.Queue(), [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *answers):
        for answer in answers:
            self.answers.put(whole(answer) if isinstance(answer, dict) else answer)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def proxy_config(url, **settings):
    upstreams = {"openai": url, "anthropic": url}
    pipeline = {
        "receivers": ["otlp", "trace_v1", "llm_proxy"],
        "processors": ["redaction", "tagging", "cost"],
        "exporters": ["duckdb"],
    }
    return {
        "receivers": {"llm_proxy": {"endpoint": "127.0.0.1:0", "upstreams": upstreams, **settings}},
        "service": {"pipelines": {"traces": pipeline}},
    }


def eventually(probe):
    deadline = time.monotonic() + 30
    while not (found := probe()):
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.02)
    return found


def closed_port():
    """A socket that holds a port of our own on which nothing listens."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


class Proxy:
    """Clients of one server's proxy, in a project of their own."""

    def __init__(self, server, upstream, project=None):
        self.server, self.upstream, self.url = server, upstream, server.urls["LLM proxy"]
        self.will, self.project = upstream.will, project or "default"
        self._headers = {"x-spanreel-project": project} if project else {}
        self.http = self.connection(base_url=self.url, headers=self._headers)

    def connection(self, **options):
        client = httpx2.Client(**{"trust_env": False, "verify": _tls(), "timeout": 30, **options})
        return self.server._stack.enter_context(client)

    def openai(self, headers=None, **options):
        return openai.OpenAI(base_url=f"{self.url}/openai/v1", **self._options(headers, options))

    def anthropic(self, headers=None, **options):
        return anthropic.Anthropic(base_url=f"{self.url}/anthropic", **self._options(headers, options))

    def _options(self, headers, options):
        given = {"default_headers": self._headers | (headers or {}), "http_client": self.connection()}
        return {"api_key": PROVIDER_KEY, "max_retries": 0, **given, **options}

    def runs(self, calls):
        """Oldest first, once they hold this many model calls."""

        def stored():
            runs = self.server.get("/runs", project_id=self.project, order="asc", limit=1000)
            return sum(run["llm_calls"] for run in runs) >= calls and runs

        return eventually(stored)

    def spans(self, run, name="gen_ai.request"):
        spans = self.server.get(f"/runs/{run['id']}", project_id=self.project)["spans"]
        return [span for span in spans if span["name"] == name]

    def only_call(self):
        [run] = self.runs(1)
        [span] = self.spans(run)
        return run, span

    def conversations(self, calls):
        """What the user said in each session."""
        said = {}
        for run in self.runs(calls):
            said.setdefault(run["session_key"], []).append(run["user_text"])
        return sorted(said.values())


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    from tests.servers import running

    with (
        Upstream() as upstream,
        running(tmp_path_factory.mktemp("data"), proxy_config(upstream.url)) as server,
    ):
        yield server, upstream


@pytest.fixture
def proxy(shared_server):
    server, upstream = shared_server
    upstream.answers, upstream.requests, upstream.hung_up = queue.Queue(), [], threading.Event()
    return Proxy(server, upstream, f"project-{next(_ids)}")


@pytest.fixture
def upstream():
    with Upstream() as started:
        yield started
