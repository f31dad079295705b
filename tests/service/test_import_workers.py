"""An import gives the same runs, and the same refusals, whether or not worker processes share it."""

import json
import time

import pytest

from benchmarks.bodies import otlp_json
from benchmarks.traffic import Shape
from spanreel.collector import workers
from spanreel.model.batch import Batch
from spanreel.service import import_intake
from tests.servers import running
from tests.service.files import (
    SAMPLES,
    START,
    imported,
    lines,
    logs_request,
    otlp_span,
    refusal,
    spans_request,
    trace_id,
)

SECRET = "sk-ant-" + "api03-" + "Ab1Cd2Ef3Gh4" * 4
TRAFFIC = b"".join(body + b"\n" for body in otlp_json(Shape(request_spans=12, seed=5), 48))
LARGE_RUN = {
    "run": {"id": "large", "start_ns": START},
    "spans": [{"attributes": {"note": f"{n} {SECRET} " * 20}} for n in range(40)],
}
LINKING = otlp_span(3, 1) | {"links": [{"traceId": trace_id(4), "spanId": f"{1:016x}"}]}
FILE = b"".join(
    [
        (SAMPLES / "bundle.jsonl").read_bytes(),
        lines(logs_request(4, 1, "kept"), logs_request(8, 1, "of no run"), spans_request(LINKING)),
        TRAFFIC,
        lines(
            LARGE_RUN, spans_request(otlp_span(4, 1, note=SECRET), otlp_span(5, 1), otlp_span(6, 2, parent=1))
        ),
        (SAMPLES / "bundle.json").read_bytes(),
    ]
)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A server alone, and one whose worker is ready for pieces of any size."""
    folders = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("helped")
    with (
        pytest.MonkeyPatch.context() as patch,
        running(folders[0], {"service": {"workers": 0}}) as alone,
        running(folders[1], {"service": {"workers": 1}}) as helped,
    ):
        patch.setattr(workers, "_BUSY_BYTES", 0)
        patch.setattr(workers, "_SMALLEST_BYTES", 1)
        patch.setattr(import_intake, "_PIECE_BYTES", 20_000)
        imported(helped.http, TRAFFIC, project_id="warm-up")
        [pool] = helped.backend.collector.workers.values()
        while not pool._ready:
            assert pool._most, "The default pipeline must be one that workers can share."
            time.sleep(0.05)
        helped.answers, attempt = [], pool._try
        patch.setattr(pool, "_try", lambda *task: helped.answers.append(done := attempt(*task)) or done)
        yield alone, helped


def outcome(server, project_id):
    """The result and the runs, without new ids and times of arrival, which differ every time."""
    result = imported(server.http, FILE, project_id=project_id)
    stored = [server.get(f"/runs/{run['id']}", project_id=project_id) for run in result["runs"]]
    for each in stored:
        del each["run"]["created_at"], each["run"]["updated_at"]
    text = json.dumps([result, stored])
    for number, run in enumerate(result["runs"]):
        text = text.replace(run["id"], f"copy-{number}") if run["remapped_from"] else text
    return json.loads(text)


@pytest.mark.parametrize("project_id", ["full", "quiet"])
def test_a_worker_imports_what_the_server_would(pair, project_id):
    alone, helped = pair
    for server in pair:
        server.http.put("/api/v1/projects/quiet/content-policy", json={"store": False}).raise_for_status()
        server.backend.store.delete([(project_id, trace_id(5))], forever=True)
    helped.answers.clear()
    for remapped in (1, 12):
        result, stored = expected = outcome(alone, project_id)
        assert outcome(helped, project_id) == expected
        assert (result["run_count"], result["remapped_count"]) == (12, remapped)
        assert result["skipped"] == {"erased_runs": 1, "log_records": 1, "metric_batches": 0}
        assert all(each["run"]["imported"] for each in stored) and SECRET not in json.dumps(stored)
    assert len(helped.answers) > 20 and all(helped.answers)


def test_the_first_fault_of_a_file_is_the_one_that_is_named(pair):
    content = TRAFFIC + lines(spans_request(otlp_span(0, 1))) + TRAFFIC + b"{broken"
    alone, helped = (refusal(server.http, content, project_id="bad") for server in pair)
    assert helped == alone and alone.startswith("Line 6: 1 span is bad")
    assert pair[1].get("/runs", project_id="bad") == []


def test_an_exporter_that_has_no_encoder_gets_the_batch(serve):
    server = serve()
    batches = []

    class Plain:
        export = staticmethod(batches.append)

    server.backend.collector.store_pipeline().exporters.insert(0, Plain())
    ids = [imported(server.http, lines(spans_request(otlp_span(1, 1))))["runs"][0]["id"] for _ in range(2)]
    assert [(type(batch), batch.run_keys()) for batch in batches] == [
        (Batch, {("default", id)}) for id in ids
    ]


def test_workers_that_are_still_starting_end_with_the_server(serve, monkeypatch, caplog):
    monkeypatch.setattr(workers, "_BUSY_BYTES", 0)
    monkeypatch.setattr(workers, "_PROGRAM", "import time; time.sleep(600)")
    server = serve({"service": {"workers": 2}})
    assert imported(server.http, TRAFFIC)["span_count"] == 48
    [pool] = server.backend.collector.workers.values()
    while len(pool._starting) < 2:
        time.sleep(0.01)
    started = [worker._process for worker in pool._starting]
    server.stop()
    assert all(process.wait(30) for process in started) and "could not start" not in caplog.text
