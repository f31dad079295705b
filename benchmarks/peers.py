"""Spanreel, MLflow and Phoenix on the same traffic, one after the other."""

import statistics
import time
from contextlib import closing

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import bodies, senders, servers
from benchmarks.report import heading, row
from benchmarks.traffic import Shape

_PEER_SETTLES_SECONDS = 20
"""MLflow goes on starting helper processes after it first answers."""


def _small_request_ms(server: servers.Server) -> float:
    small = list(bodies.protobuf(Shape(request_spans=8, seed=2), 400))
    return statistics.median(senders.send_all(server, "http-protobuf", small, 1)) * 1000


def _trace_ids(prepared: list[bytes]) -> list[str]:
    spread = prepared[:: max(len(prepared) // 9, 1)] * 9
    return [
        ExportTraceServiceRequest.FromString(b).resource_spans[0].scope_spans[0].spans[9].trace_id.hex()
        for b in spread
    ]


def _peer_rate(server: servers.Server, prepared: list[bytes], spans: int, count: int) -> float:
    """Phoenix answers before it stores, so the clock runs until the spans are in the table."""
    goal = server.sqlite_spans() + spans
    began = time.perf_counter()
    senders.send_all(server, "http-protobuf", prepared, count)
    while server.sqlite_spans() < goal:
        if time.perf_counter() - began > 1800:
            raise RuntimeError("The peer did not store what it was sent.")
        time.sleep(0.1)
    return spans / (time.perf_counter() - began)


def _idle(name: str, server: servers.Server, seconds: float) -> None:
    row(f"{name}: start", server.start_seconds, "s")
    time.sleep(seconds)
    row(f"{name}: idle memory", server.memory_mb(), "MB")


def side_by_side(mlflow_spans: int = 100_000) -> None:
    heading("Side by side: 2 KB spans in requests of 512")
    rates = {}
    with servers.mlflow() as server, closing(senders.Client(server)) as client:
        _idle("MLflow", server, _PEER_SETTLES_SECONDS)
        _peer_rate(server, list(bodies.protobuf(Shape(), 2048)), 2048, 2)
        tries = {
            count: _peer_rate(server, list(bodies.protobuf(Shape(), 4096)), 4096, count)
            for count in (1, 2, 4)
        }
        for count, rate in tries.items():
            row(f"MLflow: ingest of 4,096 spans from {count} sender(s)", rate, "spans/s")
        best = max(tries, key=tries.__getitem__)
        prepared = list(bodies.protobuf(Shape(), mlflow_spans))
        rates["MLflow"] = max(_peer_rate(server, prepared, mlflow_spans, best), tries[best])
        row(f"MLflow: ingest at its best, with {best} sender(s)", rates["MLflow"], "spans/s")
        row("MLflow: one request of 8 spans", _small_request_ms(server), "ms")
        search = {
            "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}],
            "max_results": 50,
        }
        stored, ids = server.sqlite_spans(), _trace_ids(prepared)
        listing = senders.median_ms(lambda _: client.call("/api/3.0/mlflow/traces/search", search))
        row(f"MLflow: list 50, with {stored:,} spans stored", listing, "ms")
        fetch = senders.median_ms(lambda n: client.call(f"/api/3.0/mlflow/traces/get?trace_id=tr-{ids[n]}"))
        row("MLflow: fetch one", fetch, "ms")
        server.stop()
        row("MLflow: disk", server.disk_bytes() / stored, "B a span")
    with servers.phoenix() as server:
        _idle("Phoenix", server, 2)
        rates["Phoenix"] = _peer_rate(server, list(bodies.protobuf(Shape(), 4096)), 4096, 2)
        row("Phoenix: ingest", rates["Phoenix"], "spans/s")
        server.stop()
        row("Phoenix: disk", server.disk_bytes() / 4096, "B a span")
    with servers.spanreel() as server:
        _idle("Spanreel", server, 2)
        for interface in ("grpc", "http-protobuf"):
            rate = senders.spans_per_second(
                server, interface, list(bodies.protobuf(Shape(), 256_000)), 256_000
            )
            row(
                f"Spanreel: ingest over {interface}",
                rate,
                f"spans/s, {rate / max(rates.values()):.1f}× the fastest peer",
            )
        row("Spanreel: one request of 8 spans", _small_request_ms(server), "ms")
        stored = senders.stored_spans(server)
        server.stop()
        row("Spanreel: disk", server.disk_bytes() / stored, "B a span")
