"""Ingest through each interface, for small and large requests, spans and runs."""

import time
from contextlib import closing

from benchmarks import bodies, senders, servers
from benchmarks.dialects import DIALECTS
from benchmarks.report import heading, row
from benchmarks.traffic import Shape

WARM_SPANS = 20_480


def rate(server: servers.Server, interface: str, shape: Shape, spans: int, count: int = 8) -> float:
    """Four senders would leave the cores idle for a twentieth of the time."""
    prepared = list(bodies.BODIES[interface](shape, spans))
    return senders.spans_per_second(server, interface, prepared, spans, count)


def warm(server: servers.Server) -> None:
    """Lets the server load its prices and start its workers."""
    for _ in range(2):
        rate(server, "grpc", Shape(seed=0), WARM_SPANS)
        time.sleep(1.5)


def interfaces() -> None:
    heading("Ingest by interface: 2 KB spans, requests of 512, 8 senders")
    with servers.spanreel() as server:
        row("Start", server.start_seconds, "s")
        time.sleep(2)
        row("Idle memory", server.memory_mb(), "MB")
        row(
            "gRPC, the first 204,800 spans of a cold server",
            rate(server, "grpc", Shape(), 204_800),
            "spans/s",
        )
        for interface in bodies.BODIES:
            spans = 51_200 if interface == "trace.v1" else 204_800
            rates = sorted(rate(server, interface, Shape(), spans) for _ in range(3))
            row(f"{interface}, median of 3", rates[1], f"spans/s ({rates[0]:,.0f} to {rates[2]:,.0f})")
        row("Memory afterwards, workers included", server.memory_mb(), "MB")


def shapes() -> None:
    heading("Ingest by shape")
    cases = [
        ("1 sender", "grpc", Shape(), 51_200, 1),
        ("64 senders", "grpc", Shape(), 102_400, 64),
        ("Requests of 8, 1 sender", "http-protobuf", Shape(request_spans=8), 4096, 1),
        ("Requests of 8, 64 senders", "http-protobuf", Shape(request_spans=8), 16_384, 64),
        ("Requests of 1, 1 sender", "http-protobuf", Shape(request_spans=1), 512, 1),
        ("Requests of 1, 64 senders", "http-protobuf", Shape(request_spans=1), 4096, 64),
        ("trace.v1, runs of 8, 1 sender", "trace.v1", Shape(request_spans=8), 4096, 1),
        ("trace.v1, runs of 512, 1 sender", "trace.v1", Shape(), 20_480, 1),
        ("Spans with no content (300 B)", "grpc", Shape(span_bytes=200), 102_400, 4),
        ("Spans of 100 KB, requests of 64", "grpc", Shape(span_bytes=100_000, request_spans=64), 4096, 4),
        ("Non-ASCII text", "grpc", Shape(non_ascii=True), 51_200, 4),
        *((f"Convention: {name}", "grpc", Shape(dialect=name), 51_200, 4) for name in DIALECTS),
    ]
    with servers.spanreel() as server:
        warm(server)
        for label, interface, shape, spans, count in cases:
            prepared = list(bodies.BODIES[interface](shape, spans))
            row(label, senders.spans_per_second(server, interface, prepared, spans, count), "spans/s")


def long_run() -> None:
    heading("One long run")
    with servers.spanreel() as server:
        warm(server)
        pieces = list(bodies.one_run(100_000, b"\x01" * 16))
        row("One run of 100,000 spans", senders.spans_per_second(server, "grpc", pieces, 100_000), "spans/s")
        with closing(senders.Client(server)) as client:
            for label, path in (("API", "/api/v1/runs/"), ("page", "/replay/")):
                took = senders.median_ms(lambda _, path=path: client.call(path + "01" * 16), times=1)
                row(f"Reading that run: {label}", took, "ms")
