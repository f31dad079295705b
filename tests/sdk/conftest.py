"""A stand-in collector, for seeing what the SDK puts on the wire and for answering badly on purpose."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from spanreel.model.settings import Limits
from spanreel.proto.json_text import parse_json
from spanreel.proto.trace_v1 import decode_trace
from spanreel.sdk import ReplayClient


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, answer = server.script.pop(0) if server.script else (200, {}, b'{"run": {}}')
        if len(body) > server.limit:
            status = 413
        server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status)
        )
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(answer)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = []
        self.limit = 2**30

    def documents(self):
        return [json.loads(request.body) for request in self.requests if request.status == 200]

    def spans(self):
        """The latest copy of each span that was taken, decoded as the server would, by name."""
        bodies = [request.body for request in self.requests if request.status == 200]
        documents = [parse_json(body, Limits().max_nesting) for body in bodies]
        batches = [decode_trace(document, project_id=None, now_ns=1) for document in documents]
        return {span.name: span for batch in batches for span in batch.spans}

    def parents(self):
        spans = self.spans()
        names = {span.id: name for name, span in spans.items()}
        return {name: names.get(span.parent_id) for name, span in spans.items() if span.parent_id}


@pytest.fixture
def collector():
    with Collector() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def client(collector):
    return ReplayClient(collector.url)
