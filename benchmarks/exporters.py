"""Spans a second through each exporter, from the first byte sent until the last span is at its destination.

The pipeline has redaction, tagging and cost, and no store. Run `python -m benchmarks.exporters [SPANS]`.
"""

import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pyarrow.parquet as pq

from benchmarks import bodies, servers
from benchmarks.senders import Client, send_all
from benchmarks.traffic import Shape

_SENDERS = 4
_PATIENCE_SECONDS = 300


class _HttpSink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class _GrpcSink(grpc.GenericRpcHandler):
    def service(self, _: object) -> grpc.RpcMethodHandler:
        return grpc.unary_unary_rpc_method_handler(lambda *_: b"")


@contextmanager
def _sinks() -> Iterator[tuple[int, int]]:
    """Backends that accept everything unread. Gives their HTTP and gRPC ports."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _HttpSink) as http, ThreadPoolExecutor(4) as pool:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        server = grpc.server(pool, [_GrpcSink()])
        grpc_port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield http.server_port, grpc_port
        finally:
            server.stop(0).wait()
            http.shutdown()


def _exported(client: Client) -> int:
    lines = client.call("/metrics").decode().splitlines()
    return sum(
        int(float(line.split()[-1])) for line in lines if line.startswith("spanreel_exported_records_total")
    )


def _spans_in(folder: Path) -> int:
    in_lines = sum(path.read_bytes().count(b'"spanId":') for path in folder.glob("*.jsonl"))
    return in_lines + sum(pq.read_metadata(path).num_rows for path in folder.rglob("*.parquet"))


def _spans_per_second(name: str, settings: dict, requests: list[bytes], spans: int) -> float:
    pipeline = {"receivers": ["otlp"], "processors": ["redaction", "tagging", "cost"], "exporters": [name]}
    config = {"exporters": {name: settings}, "service": {"pipelines": {"traces": pipeline}}}
    with servers.spanreel(config=config) as server, closing(Client(server)) as client:
        began = time.perf_counter()
        send_all(server, "grpc", requests, _SENDERS)
        # The file exporter has no queue: its answer is the delivery.
        while name != "file" and _exported(client) < spans:
            if time.perf_counter() - began > _PATIENCE_SECONDS:
                raise RuntimeError(f"{name} delivered {_exported(client)} of {spans} spans.")
            time.sleep(0.05)
        return spans / (time.perf_counter() - began)


def measure(spans: int = 204_800) -> dict[str, float]:
    requests, figures = list(bodies.protobuf(Shape(), spans)), {}
    with _sinks() as (http_port, grpc_port), servers.scratch() as folder:
        for name, settings in {
            "otlp_http": {"endpoint": f"http://127.0.0.1:{http_port}"},
            "otlp_grpc": {"endpoint": f"http://127.0.0.1:{grpc_port}"},
            "file": {"path": str(folder / "file/traces.jsonl")},
            # The last records would otherwise wait five minutes for company.
            "parquet": {"path": str(folder / "parquet"), "flush_interval": "500ms"},
        }.items():
            figures[name] = _spans_per_second(name, settings, requests, spans)
            if "path" in settings and (found := _spans_in(folder / name)) != spans:
                raise RuntimeError(f"{spans} spans were sent, and {name} wrote {found}.")
    return figures


if __name__ == "__main__":
    for exporter, rate in measure(*map(int, sys.argv[1:2])).items():
        print(f"{exporter:<10} {rate:>8,.0f} spans/s")
