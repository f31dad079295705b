"""Whole servers with exporters, killed on the way."""

import json
import socket
from itertools import count

import duckdb
import pytest

from spanreel.model.batch import Batch
from spanreel.proto.otlp import encode_traces
from tests.exporters.rig import eventually, http_sink, run_id, span, spans
from tests.model.traces import CAPTURES, FRAMEWORKS

QUICK = {"initial_interval": "50ms", "max_interval": "200ms"}
WITH_LOGS = next(name for name in CAPTURES if any((FRAMEWORKS / name).glob("logs*")))
NATIVE = {
    "trace_id": "native run",
    "status": "blocked",
    "spans": [{"span_id": "step", "name": "tool.call", "events": [{"name": "file.change"}]}],
    "events": [{"name": "note"}],
}
FIELDS = (
    *("project_id", "id", "status", "failure_tag", "span_count", "event_count", "llm_calls", "input_tokens"),
    *("output_tokens", "total_cost_micros", "session_key", "user_text", "response_text"),
)


def config_with(**exporters):
    pipeline = {"receivers": ["otlp", "trace_v1"], "processors": ["redaction", "tagging", "cost"]}
    return {
        "exporters": exporters,
        "service": {"pipelines": {"traces": pipeline | {"exporters": [*exporters]}}},
    }


def config_file(folder, **exporters):
    (folder / "config.yml").write_text(json.dumps(config_with(**exporters)))
    return folder / "config.yml"


def runs(server):
    return sorted([run[field] for field in FIELDS] for run in server.get("/runs", limit=200))


def kill(server):
    server.process.kill()
    server.process.wait()


@pytest.mark.parametrize(("exporter", "protocol"), [("otlp_http", "http"), ("otlp_grpc", "grpc")])
def test_nothing_is_lost_or_doubled_when_either_server_is_killed(spawn, serve, tmp_path, exporter, protocol):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    forward = {exporter: {"endpoint": f"http://127.0.0.1:{port}", "retry": QUICK}}
    config, numbers = config_file(tmp_path, duckdb={}, **forward), count(1)

    def send_some():
        for _ in range(15):
            run = next(numbers)
            gateway.send_otlp(encode_traces(Batch([span(run, each) for each in range(1, 20)]), "protobuf"))

    backend, gateway = spawn(f"--otlp-{protocol}-port", str(port)), spawn("--config", config)
    send_some()
    eventually(lambda: runs(backend))
    send_some()
    kill(backend)
    send_some()
    gateway.send_capture(FRAMEWORKS / WITH_LOGS)
    gateway.post("/traces", NATIVE)
    stored_locally = runs(gateway)
    assert len(stored_locally) > 46
    kill(gateway)

    gateway = serve(config_with(duckdb={}, **forward), gateway.data_dir)
    backend = spawn(f"--otlp-{protocol}-port", str(port), data_dir=backend.data_dir)

    def depths():
        lines = gateway.http.get("/metrics").text.splitlines()
        return [float(line.split()[-1]) for line in lines if line.startswith("spanreel_export_queue_records")]

    eventually(lambda: depths() == [0, 0])
    assert runs(backend) == stored_locally


def test_files_hold_all_that_was_acknowledged_before_a_kill_and_import_again(spawn, serve, tmp_path):
    file = {"path": str(tmp_path / "lines/out.jsonl"), "rotation": {"max_megabytes": 0.005}}
    config = config_file(tmp_path, duckdb={}, file=file, parquet={"path": str(tmp_path / "archive")})
    first = spawn("--config", config)
    first.send_capture(FRAMEWORKS / WITH_LOGS)
    first.post("/traces", NATIVE)
    expected = runs(first)
    first.send_otlp(encode_traces(spans(1), "protobuf"))
    kill(first)

    again = serve(json.loads(config.read_text()), first.data_dir)
    assert len(runs(again)) == len(expected) + 1
    stored = again.post("/sql", {"query": "SELECT run_id, id FROM spans WHERE id != 'spn_generated_root'"})[
        "rows"
    ]
    eventually(lambda: 'signal="records"} 0.0' in again.http.get("/metrics").text)
    query = f"SELECT run_id, id FROM '{tmp_path}/archive/**/*.parquet' WHERE type = 'span'"
    assert sorted(map(list, duckdb.connect().sql(query).fetchall())) == sorted(stored)

    other, files = serve(), sorted((tmp_path / "lines").glob("*.jsonl"))
    result = other.cli("replay", "import", *files)
    assert (result.exit_code, len(files) > 1) == (0, True), result.output
    assert runs(other) == runs(again)


def test_a_full_queue_is_retryable_while_the_store_goes_on_and_deleting_a_run_reaches_it(serve):
    with http_sink() as sink:
        sink.answer = lambda request: (503, {}, b"")
        forward = {"endpoint": sink.url, "retry": QUICK, "sending_queue": {"max_megabytes": 0.001}}
        server = serve(config_with(otlp_http=forward, duckdb={}))
        server.send_otlp(encode_traces(spans(1, 2), "protobuf"))
        headers = {"Content-Type": "application/x-protobuf"}
        answer = server.http.post("/v1/traces", content=encode_traces(spans(3), "protobuf"), headers=headers)
        assert (answer.status_code, len(runs(server))) == (503, 3)

        erased = server.http.delete(f"/api/v1/runs/{run_id(1)}").json()
        assert any("otlp_http" in text for text in erased["unreached"])
        tries = len(sink.seen)
        eventually(lambda: len(sink.seen) > tries + 1)
        sink.answer = lambda request: None
        assert eventually(lambda: sink.runs) == [2]
