"""Every read, page and command, on a store that holds a million spans."""

import itertools
import statistics
import subprocess
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import grpc

from benchmarks import bodies, senders, servers, workbench
from benchmarks.report import heading, row
from benchmarks.traffic import MS, Shape

MONTH_NS = 30 * 86_400_000 * MS


def fill(server: servers.Server, spans: int) -> None:
    """Brings the store up to that many spans, spread over the last month."""
    if (missing := spans - senders.stored_spans(server)) > 0:
        senders.send_all(server, "grpc", bodies.protobuf(Shape(), missing, MONTH_NS * 8 // missing), 4)


def _large_run(server: servers.Server, spans: int, byte: int, **unlike: int) -> str:
    senders.send_all(server, "grpc", bodies.one_run(spans, bytes([byte]) * 16, **unlike), 2)
    return f"{byte:02x}" * 16


def comparisons(server: servers.Server, client: senders.Client) -> None:
    left = _large_run(server, 5000, 1)
    for label, right in {
        "one tool result in twenty differs": _large_run(server, 5000, 2, changed_every=20),
        "no text in common": _large_run(server, 5000, 4, seed=2),
    }.items():
        pair = {"left_trace_id": left, "right_trace_id": right}
        took = senders.median_ms(lambda _, pair=pair: client.call("/api/v1/compare", pair))
        row(f"Compare two runs of 5,000 spans: {label}", took, "ms")


def paths(client: senders.Client) -> dict[str, list[str]]:
    """For each read, nine requests that differ where they can, so that none is helped by the one before."""
    runs = [client.json(f"/api/v1/runs?limit=1&status=ok&until={days}d")[0] for days in range(1, 28, 3)]
    now = int(time.time())
    templates = {
        "List 50 runs": "/api/v1/runs?limit=50",
        "List: failed, of one model": "/api/v1/runs?status=failed&model={model}",
        "List: costliest": "/api/v1/runs?sort=cost",
        "List: one person": "/api/v1/runs?person_id={person_id}",
        "List: by attribute": "/api/v1/runs?attr=gen_ai.agent.name%3D{agent_name}",
        "Fetch a run": "/api/v1/runs/{id}",
        "Export a run as OTLP": "/api/v1/runs/{id}/export?format=otel",
        "Known-good partner": "/api/v1/runs/{id}/known-good",
        "Search run texts: a rare phrase": "/api/v1/runs?q={phrase}",
        "Search run texts: no match": "/api/v1/runs?q=absent{id}",
        "Deep search: a rare phrase": "/api/v1/runs?deep=true&q={phrase}",
        "Deep search: no match": "/api/v1/runs?deep=true&q=absent{id}",
        "Stats": "/api/v1/stats",
        "Stats by model": "/api/v1/stats?group_by=model",
        "Stats by person": "/api/v1/stats?group_by=person",
        "Stats by attribute": "/api/v1/stats?group_by=attr:gen_ai.agent.name",
        "List sessions": "/api/v1/sessions",
        "Fetch a session": "/api/v1/sessions/{session_key}",
        "Replay check": "/api/v1/sessions/{session_key}/replay-check",
        "Page: runs": "/replay",
        "Page: runs, searched": "/replay?q={phrase}",
        "Page: a run": "/replay/{id}",
        "Page: compare": "/compare?left={id}&right=" + runs[0]["id"],
        "Page: sessions": "/sessions",
        "Page: a session": "/sessions/{session_key}",
        "Page: replays": "/replays",
        "Page: agents": "/agents",
        "Page: overview": "/overview",
        "Page: overview, its charts by model": f"/overview/usage?first={now - MONTH_NS // 10**9}&last={now}",
        "Page: overview, its rankings": "/overview/rankings",
        "Page: overview of one day": "/overview?since=24h",
    }
    return {
        label: [template.format(**run, phrase=quote(run["user_text"][20:60])) for run in runs]
        for label, template in templates.items()
    }


def at_rest(server: servers.Server) -> None:
    heading(f"Reads, with {senders.stored_spans(server):,} spans stored (median of 9)")
    with closing(senders.Client(server)) as client:
        for label, asked in paths(client).items():
            row(label, senders.median_ms(lambda n, asked=asked: client.call(asked[n])), "ms")
        query = {"query": "SELECT name, avg(duration_ms) FROM spans GROUP BY name"}
        row("SQL over every span", senders.median_ms(lambda _: client.call("/api/v1/sql", query)), "ms")
        comparisons(server, client)
        large = _large_run(server, 10_000, 3)
        row(
            "Page: a run of 10,000 spans",
            senders.median_ms(lambda _: client.call(f"/replay/{large}"), 5),
            "ms",
        )
        steps = f"/replay/{large}?steps=1"
        row(
            "Its steps, which the browser asks for next",
            senders.median_ms(lambda _: client.call(steps), 5),
            "ms",
        )
    from benchmarks.browser import seconds_until_usable

    row(
        "The same, until usable in Chromium",
        statistics.median(seconds_until_usable(f"{server.url}/replay/{large}") for _ in range(3)) * 1000,
        "ms",
    )
    for arguments in ("--help", "runs list", "stats"):
        line = [servers.SPANREEL, *arguments.split(), *["--url", server.url] * (arguments != "--help")]
        took = senders.median_ms(
            lambda _, line=line: subprocess.run(line, check=True, capture_output=True), 5
        )
        row(f"`spanreel {arguments}`", took, "ms")


def under_load(server: servers.Server) -> None:
    heading("Reads during full-rate ingest (p95)")
    with closing(senders.Client(server)) as client:
        asked = paths(client)
        labels = ("List 50 runs", "Fetch a run", "Page: runs", "Stats")
        seconds: dict[str, list[float]] = {label: [] for label in labels}
        prepared, rates = list(bodies.protobuf(Shape(), 409_600)), []
        load = threading.Thread(
            target=lambda: rates.append(senders.spans_per_second(server, "grpc", prepared, 409_600))
        )
        load.start()
        for number, label in enumerate(itertools.cycle(labels)):
            if not load.is_alive():
                break
            seconds[label].append(
                senders.median_ms(lambda _, path=asked[label][number % 9]: client.call(path), 1) / 1000
            )
            time.sleep(0.1)
    for label in labels:
        row(label, senders.p95_ms(seconds[label]), "ms")
    row("Ingest meanwhile", rates[0], "spans/s")


def upkeep(server: servers.Server) -> None:
    """It stops the server."""
    heading("Erasure and shutdown during ingest")
    busy, seconds = threading.Event(), []
    prepared = bodies.protobuf(Shape(), 10**8, run_gap_ns=1)

    def load() -> None:
        with suppress(grpc.RpcError, RuntimeError):
            again = itertools.takewhile(lambda _: busy.is_set(), prepared)
            seconds.extend(senders.send_all(server, "grpc", again, 2))

    with closing(senders.Client(server)) as client:
        [run] = client.json("/api/v1/runs?limit=1&until=10d")
        busy.set()
        (sending := threading.Thread(target=load)).start()
        path = f"/api/v1/persons/{run['person_id']}"
        took = senders.median_ms(lambda _: client.call(path, method="DELETE"), 1)
        busy.clear()
        sending.join()
    row("Erasing a person, with the rewrite of the file", took / 1000, "s")
    row("The slowest answer to a sender meanwhile", max(seconds), "s")
    busy.set()
    threading.Thread(target=load, daemon=True).start()
    time.sleep(3)
    busy.clear()
    row("From SIGTERM to exit", senders.median_ms(lambda _: server.stop(), 1) / 1000, "s")


def million(folder: Path | None = None) -> None:
    with servers.spanreel(folder, {"replay": {"drives_per_minute": 100}}) as server:
        fill(server, 1_000_000)
        at_rest(server)
        workbench.replay(server)
        under_load(server)
        upkeep(server)


def ten_million(folder: Path | None = None) -> None:
    heading("At ten million spans")

    def rate(server: servers.Server) -> float:
        return senders.spans_per_second(server, "grpc", list(bodies.protobuf(Shape(), 256_000)), 256_000)

    with servers.scratch(folder) as folder:
        with servers.spanreel(folder) as server:
            fill(server, 10_000_000)
            row("Ingest with 10,000,000 stored", rate(server), "spans/s")
            row("Memory, workers included", server.memory_mb(), "MB")
            row("Peak memory of the server's own process", server.peak_memory_mb(), "MB")
        with servers.spanreel() as server:
            fill(server, 50_000)
            row("Ingest with 50,000 stored, measured next", rate(server), "spans/s")
        with servers.spanreel(folder) as server, closing(senders.Client(server)) as client:
            row("Start", server.start_seconds, "s")
            row("Disk", server.disk_bytes() / senders.stored_spans(server), "B a span")
            asked = paths(client)
            for label in ("List 50 runs", "Fetch a run", "Search run texts: no match", "Stats"):
                row(label, senders.median_ms(lambda n, label=label: client.call(asked[label][n])), "ms")
