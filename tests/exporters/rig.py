"""Backends on loopback that answer as a test tells them to, and exporters to point at them."""

import gzip
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import grpc

from spanreel.collector.yaml_file import convert
from spanreel.model.batch import Batch, Event, LooseEvent, Span
from spanreel.model.component import Context, Meter
from spanreel.proto.otlp import decode_logs, decode_traces

NOON_NS = 1_700_049_600 * 10**9
"""2023-11-15T12:00Z."""


def run_id(number):
    return f"{number:032x}"


def span(run=1, number=1, name="step", project="p", start_ns=NOON_NS, **fields):
    return Span(project, run_id(run), f"{number:016x}", None, name, start_ns, start_ns + 5, **fields)


def log_record(run=1, body="said", project="p"):
    return LooseEvent(project, run_id(run), f"{1:016x}", Event("note", NOON_NS, id=f"e{run}", body=body))


def spans(*runs):
    return Batch([span(run) for run in runs])


def eventually(check):
    deadline = time.monotonic() + 60
    while not (found := check()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.01)
    return found


class Figures(Meter):
    def __init__(self):
        self.counts, self.gauges = Counter(), {}

    def count(self, name, amount=1, **labels):
        self.counts[name, labels.get("reason")] += amount

    def gauge(self, name, read, **labels):
        self.gauges[name, labels["signal"]] = read


def made(kind, data_dir, **config):
    return kind(convert(config, kind.Config), Context(data_dir=data_dir, id="out/a", meter=Figures()))


@contextmanager
def started(kind, data_dir, serve=True, **config):
    exporter = made(kind, data_dir, **config)
    exporter.start()
    try:
        if serve:
            exporter.serve()
        yield exporter
    finally:
        exporter.close()


def queued(exporter, signal="traces"):
    return exporter.context.meter.gauges["export_queue_records", signal]()


def counted(exporter, name, reason=None):
    return exporter.context.meter.counts[name, reason]


class Request(NamedTuple):
    signal: str
    batch: Batch
    headers: dict
    path: str
    size: int


class Sink:
    """`answer(request)` gives None to accept, or else a status, headers or trailers, and a body."""

    def __init__(self):
        self.answer = lambda request: None
        self.seen, self.accepted = [], []

    def take(self, path, headers, body):
        signal = "logs" if "logs" in path else "traces"
        batch = (decode_logs if signal == "logs" else decode_traces)(body, "protobuf").batch
        self.seen.append(request := Request(signal, batch, headers, path, len(body)))
        if (answer := self.answer(request)) is None:
            self.accepted.append(request)
        return answer

    @property
    def spans(self):
        return [span for request in self.accepted for span in request.batch.spans]

    @property
    def runs(self):
        return sorted(int(span.run_id, 16) for span in self.spans)


@contextmanager
def http_sink(tls=None):
    sink = Sink()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
            status, extra, content = sink.take(self.path, headers, body) or (200, {}, b"")
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **extra}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sink.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        try:
            yield sink
        finally:
            server.shutdown()


@contextmanager
def grpc_sink(credentials=None, options=()):
    sink = Sink()

    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            def export(body, context):
                code, trailers, content = sink.take(call.method, dict(call.invocation_metadata), body) or (
                    (grpc.StatusCode.OK, {}, b"")
                )
                context.set_trailing_metadata(tuple(trailers.items()))
                if code != grpc.StatusCode.OK:
                    context.abort(code, content.decode())
                return content

            return grpc.unary_unary_rpc_method_handler(export)

    with ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool, [Handler()], options=options)
        address = "127.0.0.1:0"
        port = (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
        sink.url = f"{'https' if credentials else 'http'}://127.0.0.1:{port}"
        server.start()
        try:
            yield sink
        finally:
            server.stop(0).wait()
