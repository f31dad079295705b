"""Agents to replay against, on loopback: a real a2a-sdk server, and a scripted one for odd behaviour."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Target:
    def __init__(self):
        self.requests = []

    @property
    def posts(self):
        return [request for request in self.requests if request.method == "POST"]

    @property
    def messages(self):
        """The A2A messages that arrived."""
        return [params["message"] for r in self.posts if "message" in (params := r.json["params"])]

    @property
    def heard(self):
        return [part["text"] for message in self.messages for part in message["parts"]]

    @property
    def wire(self):
        """Everything that arrived, as text."""
        return "\n".join(f"{r.path} {r.headers} {r.body.decode()}" for r in self.requests)


def echo(text):
    return f"You said: {text}"


@contextmanager
def sdk_agent(version):
    """Set `answer` to a function of the text, and `style` to one of message, task, question or failure."""
    import uvicorn
    from a2a import helpers, types
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from starlette.applications import Starlette

    target = Target()
    target.answer, target.style, target.contexts = echo, "message", []

    class Executor(AgentExecutor):
        async def execute(self, context, queue):
            target.contexts.append(context.context_id)
            reply = await asyncio.to_thread(target.answer, context.get_user_input())
            if target.style == "message":
                await queue.enqueue_event(helpers.new_text_message(reply, context_id=context.context_id))
                return
            if not context.current_task:
                await queue.enqueue_event(helpers.new_task_from_user_message(context.message))
            task = TaskUpdater(queue, context.task_id, context.context_id)
            parts = [helpers.new_text_part(reply)]
            if target.style == "failure":
                await task.failed(task.new_agent_message(parts))
            elif target.style == "question":
                await task.requires_input(task.new_agent_message(parts))
            else:
                await task.add_artifact(parts)
                await task.complete(task.new_agent_message([helpers.new_text_part("Done.")]))

        async def cancel(self, context, queue):
            raise NotImplementedError

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    target.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    interface = types.AgentInterface(
        url=f"{target.url}/rpc", protocol_binding="JSONRPC", protocol_version=version
    )
    card = types.AgentCard(
        name="test",
        description="A scripted agent.",
        version="1",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(),
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
    app = Starlette(routes=[*create_agent_card_routes(card), *routes])

    async def recording(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        request = Request(scope["method"], scope["path"], headers, b"")
        target.requests.append(request)

        async def watched():
            event = await receive()
            request.body += event.get("body", b"")
            return event

        await app(scope, watched, send)

    server = uvicorn.Server(uvicorn.Config(recording, lifespan="off", log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield target
    finally:
        server.should_exit = True
        thread.join(10)


def direct(request, *texts, context="c1"):
    """A2A 1.0's direct reply to a request."""
    message = {"messageId": "m", "contextId": context, "role": "ROLE_AGENT"}
    return result(request, {"message": message | {"parts": [{"text": text} for text in texts]}})


def result(request, document):
    return {"jsonrpc": "2.0", "id": request.json["id"], "result": document}


def text_of(request):
    return request.json["params"]["message"]["parts"][0]["text"]


@contextmanager
def scripted_agent(tls=None):
    """`on_get` and `on_post` take a request and give JSON, `(status, headers, body)`, or raw pieces.

    By default it echoes over A2A 1.0. `hold` makes it wait for `release` before it answers a turn.
    """
    target = Target()
    target.on_get = lambda request: target.card
    target.on_post = lambda request: direct(request, echo(text_of(request)))
    target.arrived, target.release = threading.Semaphore(0), threading.Event()

    def hold(text):
        def on_post(request):
            if text_of(request) == text:
                target.arrived.release()
                target.release.wait(60)
            return direct(request, echo(text_of(request)))

        target.on_post = on_post

    target.hold = hold

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            target.requests.append(request)
            answer = (target.on_post if self.command == "POST" else target.on_get)(request)
            with suppress(OSError):
                self.answer((200, {}, json.dumps(answer).encode()) if isinstance(answer, dict) else answer)

        do_POST = do_GET

        def answer(self, answer):
            if not isinstance(answer, tuple):
                for piece in answer:
                    self.wfile.write(piece)
                return
            status, headers, body = answer
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        target.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{server.server_port}"
        interface = {"url": f"{target.url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        target.card = {"name": "scripted", "supportedInterfaces": [interface]}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield target
        finally:
            target.release.set()
            server.shutdown()
