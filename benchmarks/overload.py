"""Offers a server more than it can take, through the real SDK exporters: `python -m benchmarks.overload`.

Exporters need more CPU than the server does, so on one machine they can't outrun it. The server is therefore
made smaller: it is paused for part of each second, and has room for an eighth of what is offered at once.
Then a server with default settings gets a flood of ready-made requests, to show its memory.
"""

import argparse
import logging
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from benchmarks import bodies, servers
from benchmarks.senders import Client, spans_per_second
from benchmarks.traffic import Shape

_REQUEST_SPANS = 64
_SPAN_BYTES = 16_000


@dataclass
class Outcome:
    offered_mb_at_once: float
    acknowledged_requests: int
    abandoned_requests: int
    """The exporter's ten seconds ran out, and it said so."""
    retries: int
    retryable_refusals: int
    lost_or_doubled_requests: int
    peak_memory_mb: float


class _Retries(logging.Handler):
    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += "retrying" in record.getMessage()


def _send(server: servers.Server, number: int, until: float) -> dict[str, bool]:
    """Whether each request, which is one run, was acknowledged."""
    if number % 2:
        exporter = GrpcExporter(f"http://127.0.0.1:{server.grpc_port}")
    else:
        exporter = HttpExporter(f"{server.url}/v1/traces")
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("overload")
    text, results = random.Random(number).randbytes(_SPAN_BYTES // 3).hex(" "), {}
    while time.monotonic() < until:
        with tracer.start_as_current_span("request") as root:
            spans = [tracer.start_span("step", attributes={"text": text}) for _ in range(_REQUEST_SPANS - 1)]
            for span in spans:
                span.end()
        result = exporter.export([*spans, root])
        results[f"{root.context.trace_id:032x}"] = result is SpanExportResult.SUCCESS
    exporter.shutdown()
    return results


def run(senders: int, seconds: int, running_share: float) -> Outcome:
    retries, peak = _Retries(), 0.0
    logging.getLogger("opentelemetry").addHandler(retries)
    offered = senders * _REQUEST_SPANS * _SPAN_BYTES
    config = {"limits": {"max_inflight_bytes": offered // 8}}
    with servers.spanreel(config=config) as server, ThreadPoolExecutor(senders) as pool:
        until = time.monotonic() + seconds
        jobs = [pool.submit(_send, server, number, until) for number in range(senders)]
        try:
            while time.monotonic() < until:
                time.sleep(running_share)
                peak = max(peak, server.memory_mb())
                server.process.suspend()
                time.sleep(1 - running_share)
                server.process.resume()
        finally:
            server.process.resume()
        results = {id: sent for job in jobs for id, sent in job.result().items()}
        with closing(Client(server)) as client:
            stored = dict(client.json("/api/v1/sql", {"query": "SELECT id, span_count FROM runs"})["rows"])
            metrics = client.call("/metrics").decode()
        refusals = re.findall(r'^spanreel_refusals_total{code="unavailable".*} (\S+)', metrics, re.M)
        return Outcome(
            offered_mb_at_once=offered / 1e6,
            acknowledged_requests=sum(results.values()),
            abandoned_requests=len(results) - sum(results.values()),
            retries=retries.count,
            retryable_refusals=round(sum(map(float, refusals))),
            lost_or_doubled_requests=sum(stored.get(id) != _REQUEST_SPANS for id in results if results[id]),
            peak_memory_mb=round(max(peak, server.peak_memory_mb())),
        )


def flood(interface: str, senders: int = 128, spans: int = 409_600) -> float:
    """The peak memory in MB, workers included, while each sender offers 4 MB at a time."""
    requests, peak = list(bodies.BODIES[interface](Shape(request_spans=2048), spans)), 0.0
    with servers.spanreel() as server, ThreadPoolExecutor(1) as pool:
        sending = pool.submit(spans_per_second, server, interface, requests, spans, senders)
        while not wait([sending], 0.1).done:
            peak = max(peak, server.memory_mb())
        sending.result()
    return peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--senders", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--running-share", type=float, default=0.15, help="of each second, for the server")
    outcome = run(**vars(parser.parse_args()))
    for name, value in vars(outcome).items():
        print(f"{name.replace('_', ' ')}: {value:,}")
    peaks = {interface: flood(interface) for interface in ("grpc", "http-protobuf")}
    for interface, peak in peaks.items():
        print(f"peak memory mb in a flood over {interface}: {peak:,.0f}")
    if outcome.lost_or_doubled_requests or max(outcome.peak_memory_mb, *peaks.values()) > 1500:
        raise SystemExit("The server lost spans that it had acknowledged, or took over 1.5 GB.")
    if not outcome.retries:
        raise SystemExit("No sender had to retry, so this was no overload. Raise --senders.")
