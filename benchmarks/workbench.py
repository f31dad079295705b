"""Import, export, the SDK and replay."""

import json
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from benchmarks import bodies, senders, servers
from benchmarks.report import heading, row
from benchmarks.traffic import Shape
from spanreel.sdk import ReplayClient


def _seconds(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([servers.SPANREEL, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def _small_runs(spans: int, kind: str) -> Iterator[bytes]:
    """Exports of runs of eight spans, one after another."""
    for body in bodies.trace_v1(Shape(request_spans=8), spans):
        trace = json.loads(body)
        run = {"id": trace["trace_id"], "status": trace["status"]}
        documents = [{"run": run, "spans": trace["spans"]}]
        if kind == "jsonl":
            documents = [{"record_type": "run", **run}]
            documents += [{"record_type": "span", "trace_id": run["id"], **span} for span in trace["spans"]]
        yield from (json.dumps(document, ensure_ascii=False).encode() for document in documents)


def _import(server: servers.Server, label: str, spans: int, lines: Iterable[bytes]) -> None:
    with servers.scratch() as folder:
        with (folder / "file").open("wb") as file:
            file.writelines(line + b"\n" for line in lines)
        took = _seconds("replay", "import", folder / "file", "--url", server.url)
    row(f"Import of {spans:,} spans {label}", spans / took, "spans/s")


def files() -> None:
    heading("Import and export, through the command")
    spans = 204_800
    with servers.scratch() as folder, servers.spanreel() as server:
        _import(server, "of OTLP/JSON lines", spans, bodies.otlp_json(Shape(), spans))
        row("The server's peak memory meanwhile", server.peak_memory_mb(), "MB")
        row("Memory afterwards, workers included", server.memory_mb(), "MB")
        for kind in ("json", "jsonl"):
            _import(server, f"in trace.v1 runs of 8, as {kind}", spans, _small_runs(spans, kind))
        senders.send_all(server, "grpc", bodies.one_run(20_000, b"\x01" * 16), 2)
        for kind in ("json", "jsonl", "otel"):
            output = folder / f"run.{kind}"
            export = ("replay", "export", "01" * 16, "--project", "default", "--url", server.url)
            took = _seconds(*export, "--format", kind, "--output", output)
            row(f"Export of a run of 20,000 spans as {kind}", 20_000 / took, "spans/s")
            again = ("replay", "import", output, "--url", server.url)
            row("Its import into another project", 20_000 / _seconds(*again, "--project", kind), "spans/s")
            row("Its import beside the original, under a new id", 20_000 / _seconds(*again), "spans/s")


def sdk() -> None:
    heading("SDK")
    with servers.spanreel() as server, ReplayClient(server.url).trace(task_id="benchmark") as trace:
        began = time.perf_counter()
        for number in range(20_000):
            with trace.span("tool.call", tool_name="read_file", path=f"src/{number}.py"):
                pass
        row("A span, in the user's code", (time.perf_counter() - began) / 20_000 * 1e6, "µs")


def replay(server: servers.Server) -> None:
    """A session of eight turns. The demo's agent answers at once, so all the time counts as Spanreel's."""
    from opentelemetry.trace import NoOpTracer

    from spanreel.cli.demo_a2a import a2a_agent
    from spanreel.collector.endpoint import Endpoint
    from spanreel.collector.http_server import HttpServer
    from spanreel.model.settings import Limits

    agent = a2a_agent("agent", NoOpTracer(), lambda: None, regressed=False)
    target = HttpServer(agent, Endpoint("127.0.0.1", 0), purpose="", setting="", tls=None, limits=Limits())
    target.start()
    project, seconds = f"replay-{time.time_ns()}", []
    with closing(target), closing(senders.Client(server)) as client:
        for number in range(1, 9):
            turn = {"session_key": "s", "person_id": "p", "number": number, "user_text": f"Question {number}"}
            with ReplayClient(server.url).turn(project_id=project, **turn) as recording:
                recording.respond("Answer")
        client.call(f"/api/v1/projects/{project}/content-policy", {"export": True}, method="PUT")
        asset = {"project_id": project, "name": "a", "url": target.endpoint.url(), "outbound_enabled": True}
        path = f"/api/v1/assets/{client.json('/api/v1/assets', asset)['id']}/session-replays"
        start = {
            "scope": {"project_id": project},
            "session_key": "s",
            "confirm_real_person_content_export": True,
        }
        for _ in range(3):
            began = time.perf_counter()
            if json.loads(client.call(path, start))["status"] != "COMPLETED":
                raise RuntimeError("The replay did not complete.")
            seconds.append(time.perf_counter() - began)
    row("A replay of eight turns, per turn", sorted(seconds)[1] / 8 * 1000, "ms")
