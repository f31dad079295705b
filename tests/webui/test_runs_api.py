"""The run routes, end to end: what goes in over the wire, and what comes back."""

import json
import logging
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.servers import running

FIXTURES = Path(__file__).parents[1] / "fixtures"
SECRET = "ghp" + "_" + "a1B2c3D4e5F6" * 3


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server for the tests that keep to runs of their own."""
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


def sample(name):
    return json.loads((FIXTURES / "trace-v1" / name).read_text())


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("exporter", [GrpcExporter, HttpExporter])
def test_the_real_exporters_deliver_with_no_setting_but_the_endpoint(shared, monkeypatch, exporter):
    endpoint = shared.otlp_grpc if exporter is GrpcExporter else shared.otlp_http
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter()))
    values = {
        "large": "x" * 6_000_000,
        "nul\0": "a\0b",
        "nan": float("nan"),
        "a.b": 2**63 - 1,
        "a.b.c": SECRET,
    }
    with provider.get_tracer("test").start_as_current_span("<script>", attributes=values) as span:
        run_id = f"{span.get_span_context().trace_id:032x}"
    provider.shutdown()
    bundle = strict(shared.http.get(f"/api/v1/runs/{run_id}").text)
    stored = bundle["spans"][0]["attributes"]
    assert stored.pop("a.b.c").startswith("[REDACTED:")
    assert stored == {"large": values["large"], "nul\0": "a\0b", "nan": {"$double": "NaN"}, "a.b": 2**63 - 1}
    assert (bundle["run"]["name"], bundle["run"]["status"]) == ("<script>", "ok")
    assert shared.http.get(f"/replay/{run_id}").status_code == 200


def test_a_native_trace_is_answered_as_its_origin_answers_it(shared):
    expected = sample("bundle.json")
    for _ in range(2):
        bundle = shared.post("/traces", sample("ingest-request.json"))
        same = {name: value for name, value in expected["run"].items() if not name.endswith("_at")}
        assert {name: bundle["run"][name] for name in same} == same
        for section in ("spans", "events"):
            assert [item["name"] for item in bundle[section]] == [item["name"] for item in expected[section]]
            assert all(expected[section][0].keys() <= item.keys() for item in bundle[section])
    assert shared.get("/runs/run-blocked") == bundle
    assert shared.get("/runs", project_id="shop")[0]["failure_evidence"]["span_id"] == "run-blocked-rm"


def test_spans_and_events_join_a_stored_run(shared):
    assert shared.http.post("/api/v1/spans", json={"trace_id": "later"}).status_code == 404
    assert shared.post("/traces", {"trace_id": "later", "project_id": "p"})["run"]["status"] == "running"
    span = shared.post("/spans", {"trace_id": "later", "name": "step", "attributes": {"a": SECRET}})
    events = [{"name": "note", "span_id": span["id"], "attributes": {"a": SECRET}}, {"name": "of the run"}]
    answered = shared.post("/events/batch", {"trace_id": "later", "events": events})
    bundle = shared.get("/runs/later")
    assert (bundle["run"]["span_count"], bundle["run"]["event_count"], len(answered["events"])) == (2, 2, 2)
    assert SECRET not in json.dumps([span, answered, bundle])
    assert shared.get(f"/runs/later/spans/{span['id']}")["events"][0]["name"] == "note"


@pytest.mark.parametrize("run_id", ["a/b/export", "100%2F?#", "é 🙂", "import", "a\0b"])
def test_a_run_id_is_any_text(shared, run_id):
    shared.post("/traces", {"trace_id": run_id})
    assert shared.get(f"/runs/{quote(run_id, safe='')}")["run"]["id"] == run_id
    assert shared.http.get(f"/replay/{quote(run_id, safe='')}").status_code == 200


def test_an_id_in_two_projects_needs_the_project(shared):
    for project in ("x", "y"):
        shared.http.post(
            "/api/v1/traces", json={"trace_id": "twice"}, headers={"x-spanreel-project": project}
        )
    assert shared.http.get("/api/v1/runs/twice").status_code == 409
    assert shared.get("/runs/twice", project_id="y")["run"]["project_id"] == "y"


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/runs?staus=ok", "Did you mean 'status'?"),
        ("/runs?limit=0", "`limit` must be from 1"),
        ("/runs?limit=" + "9" * 30, "whole number"),
        ("/runs?since=yesterday", "an age such as 24h"),
        ("/runs?cursor=x", "`Link` header"),
        ("/runs?cursor=AAAA", "`Link` header"),
        ("/runs?attr=key", "KEY=VALUE"),
        ("/runs?sort=id", "one of start"),
        ("/stats?group_by=colour", "attr:KEY"),
    ],
)
def test_a_bad_query_says_what_is_wrong(shared, path, said):
    response = shared.http.get(f"/api/v1{path}")
    assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_input")
    assert said in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b'{"spans": 3}', b'{"spans": [{"start_ns": "soon"}]}', b"\xff\xfe\x00"]
)
def test_a_bad_trace_stores_nothing_and_shows_as_refused(shared, body, caplog):
    before = shared.get("/stats")
    with caplog.at_level(logging.WARNING):
        assert shared.http.post("/api/v1/traces", content=body).status_code == 400
    assert shared.get("/stats") == before
    assert shared.backend.meter.refusals()[0].source == "trace.v1"


def test_filters_sorting_and_paging(server):
    now = time.time_ns()
    for n in range(5):
        start = now - n * 3600 * 10**9
        run = {"trace_id": f"r{n}", "status": "error" if n == 3 else "ok", "total_cost_micros": 10 * n + 1}
        spans = [{"name": "agent.run", "start_ns": start, "end_ns": start + n * 10**9}]
        server.post("/traces", run | {"attributes": {"tier": "gold" if n % 2 else "free"}, "spans": spans})

    def ids(**params):
        return "".join(run["id"][1] for run in server.get("/runs", **params))

    assert (ids(), ids(sort="cost"), ids(sort="duration", order="asc")) == ("01234", "43210", "01234")
    assert (ids(since="90m"), ids(until="90m"), ids(status="failed"), ids(attr="tier=gold")) == (
        "01",
        "234",
        "3",
        "13",
    )
    assert (ids(min_cost_micros=21, max_duration_ms=3000), ids(q="R4", status="")) == ("23", "4")
    assert server.http.get("/api/v1/runs?since=2001-01-01T00:00:00+02:00").json()
    first = server.http.get("/api/v1/runs", params={"limit": 3, "status": "ok"})
    server.post("/traces", {"trace_id": "r9", "status": "ok"})
    second = server.http.get(first.links["next"]["url"])
    assert ([run["id"] for run in second.json()], second.links) == (["r4"], {})
    groups = server.get("/stats", group_by="attr:tier")["groups"]
    assert [(g["key"], g["runs"], g["total_cost_micros"]) for g in groups] == [
        ("free", 3, 63),
        ("gold", 2, 42),
        (None, 1, 0),
    ]


def test_the_known_good_partner_is_the_pinned_else_the_latest_successful_run(shared):
    for n, status in enumerate(["ok", "ok", "error"], 1):
        spans = [{"name": "agent.run", "start_ns": n, "end_ns": 9}]
        shared.post("/traces", {"trace_id": f"k{n}", "task_id": "known", "status": status, "spans": spans})
    assert shared.get("/runs/k3/known-good")["id"] == "k2"
    assert shared.post("/runs/k1/pin", {"pinned": True})["pinned"]
    assert shared.get("/runs/k3/known-good")["id"] == "k1"
    comparison = shared.post("/compare", {"left_trace_id": "k1", "right_trace_id": "k3"})
    assert sample("compare-response.json").keys() <= comparison.keys()


def test_annotations_are_redacted_and_findable(shared):
    shared.post("/traces", {"trace_id": "noted"})
    made = shared.post(
        "/runs/noted/annotations", {"label": "wrong", "score": 0.25, "note": f"it leaked {SECRET}"}
    )
    assert (shared.get("/runs/noted/annotations"), SECRET in made["note"]) == ([made], False)
    assert [run["id"] for run in shared.get("/runs", label="wrong")] == ["noted"]
    assert shared.http.post("/api/v1/runs/noted/annotations", json={}).status_code == 400


def test_a_project_that_stores_no_content_keeps_its_numbers_even_when_reprocessed(server):
    capture = FIXTURES / "frameworks/google-adk"
    server.http.put("/api/v1/projects/quiet/content-policy", json={"store": False}).raise_for_status()
    for project in ("quiet", "full"):
        server.send_capture(capture, {"x-spanreel-project": project})
    server.http.post("/api/v1/reprocess").raise_for_status()
    fields = ("status", "failure_tag", "input_tokens", "total_cost_micros", "person_id", "session_key")
    quiet, full = (
        [[run[f] for f in fields] for run in server.get("/runs", project_id=p)] for p in ("quiet", "full")
    )
    assert quiet == full
    words = json.loads((capture / "truth.json").read_text())["runs"][0]["user_text"]
    assert {run["project_id"] for run in server.get("/runs", q=words, deep=True)} == {"full"}


def test_reprocessing_applies_new_prices(serve, tmp_path, monkeypatch):
    server = serve()
    spans = [{"name": "gen_ai.request", "attributes": {"input_tokens": 1000, "output_tokens": 100}}]
    run = server.post("/traces", {"trace_id": "r", "model": "example-model", "spans": spans})["run"]
    assert (run["total_cost_micros"], run["unpriced_calls"]) == (0, 1)
    server.stop()
    rates = "{input_micros_per_million: 1000000, output_micros_per_million: 3000000}"
    (tmp_path / "prices.yml").write_text(f"models:\n  example-model: {rates}\n")
    monkeypatch.setenv("ALG_MODEL_PRICING", str(tmp_path / "prices.yml"))
    server = serve(data_dir=server.data_dir)
    assert server.cli("reprocess").exit_code == 0
    stats = server.get("/stats")
    assert (stats["total_cost_micros"], stats["unpriced_calls"]) == (1300, 0)


@pytest.mark.parametrize("capture", sorted(path.name for path in (FIXTURES / "frameworks").glob("*/")))
def test_the_api_returns_each_captures_true_values(shared, capture):
    folder = FIXTURES / "frameworks" / capture
    truth = json.loads((folder / "truth.json").read_text())
    shared.send_capture(folder, {"x-spanreel-project": capture})
    for index, true in enumerate(truth["runs"]):
        run = shared.get(f"/runs/{true['trace_id']}", project_id=capture)["run"]
        got = run | {"trace_id": run["id"], "failure": run["failure_tag"], "user_id": run["person_id"]}
        absent = {name.removeprefix(f"runs[{index}].") for name in truth["not_in_trace"]}
        expected = true | {"session_key": truth["session_key"], "user_id": truth["user_id"]}
        if not expected.pop("in_session") or "in_session" in absent:
            absent |= {"session_key", "user_id"}
        expected = {name: value for name, value in expected.items() if name not in absent}
        assert {name: got[name] for name in expected} == expected
