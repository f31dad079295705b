"""Measures a real server whose store is the in-process ClickHouse engine, so both share this machine."""

import time
from contextlib import closing

from benchmarks import bodies, servers
from benchmarks.senders import Client, median_ms, spans_per_second
from benchmarks.traffic import Shape

_CLEANUP_SECONDS = 3
"""Until then, parts that a merge replaced are still on disk."""

CONFIG = {
    "exporters": {"clickhouse": {"url": "chdb:clickhouse"}},
    "service": {
        "pipelines": {
            "traces": {
                "receivers": ["otlp"],
                "processors": ["redaction", "tagging", "cost"],
                "exporters": ["clickhouse"],
            }
        }
    },
}


def measure(spans: int = 409_600, senders: int = 32) -> dict[str, float]:
    """Each commit has a large fixed cost, so the rate grows with the waiting senders."""
    requests = list(bodies.protobuf(Shape(), spans))
    with servers.scratch() as folder:
        with servers.spanreel(folder, CONFIG) as server, closing(Client(server)) as client:
            rate = spans_per_second(server, "grpc", requests, spans, senders)
            ids = [run["id"] for run in client.json("/api/v1/runs?limit=50")]
            figures = {
                "spans_per_second": rate,
                "list_ms": median_ms(lambda _: client.call("/api/v1/runs?limit=50")),
                "fetch_ms": median_ms(lambda number: client.call(f"/api/v1/runs/{ids[number]}")),
            }
            time.sleep(_CLEANUP_SECONDS)
        return figures | {"disk_bytes_per_span": server.disk_bytes() / spans}


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name}: {value:,.1f}")
