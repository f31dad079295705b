"""Exporting runs and sessions, and getting the same back from the file."""

import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.servers import key_entry, running
from tests.service.files import FRAMEWORKS, SAMPLES, START, exported, imported

FORMATS = ("json", "jsonl", "otel")

_projects = (f"project-{number}" for number in count())

texts = st.text('ab "\\\n\0é😀\u2028', max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
attributes = st.dictionaries(
    st.sampled_from(["a.b", "a.b.c", "input_tokens", "tool.name"]), values, max_size=2
)
span_ids = st.sampled_from(["a", "b/c", "00000000000000ab", "é"])
times = st.integers(START, START + 10**10)
statuses = st.sampled_from([None, "ok", "error", "blocked"])


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


events = optional(name=texts, span_id=span_ids, timestamp_ns=times, severity=texts, attributes=attributes)
spans = optional(
    span_id=span_ids,
    parent_span_id=span_ids,
    name=st.sampled_from(["agent.run", "gen_ai.request", "tool.call"]) | texts,
    status=statuses,
    start_ns=times,
    end_ns=times,
    attributes=attributes,
    events=st.lists(events, max_size=1),
)
traces = st.fixed_dictionaries(
    {
        "trace_id": st.just("run"),
        "status": statuses.filter(bool),
        "start_ns": times,
        "spans": st.lists(spans, max_size=3),
    },
    optional={
        "events": st.lists(events, max_size=2),
        "artifacts": st.lists(optional(path=texts, size=st.integers(0, 9)), max_size=1),
        "task_id": texts,
        "model": st.just("gpt-4o"),
        "input_tokens": st.integers(0, 10**6),
        "total_cost_micros": st.integers(0, 99),
        "attributes": attributes,
        "pinned": st.booleans(),
    },
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


def essence(server, run_id, project_id):
    """A bundle, without what only says where and when it was stored."""
    bundle = server.get(f"/runs/{run_id}", project_id=project_id)
    del bundle["declarations"]
    for name in ("project_id", "imported", "copy_of", "created_at", "updated_at"):
        del bundle["run"][name]
    for span in bundle["spans"]:
        span["attributes"].pop("project.id", None)
    return json.loads(json.dumps(bundle).replace(json.dumps(run_id), '"run"'))


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=10)
@given(trace=traces)
def test_a_run_comes_back_equal_and_a_second_import_leaves_the_first_untouched(shared, format, trace):
    here, there = next(_projects), next(_projects)
    shared.post("/traces", trace, project_id=here)
    shared.post("/runs/run/annotations", {"label": "good", "score": 1}, project_id=here)
    file = exported(shared, "/runs/run", format, project_id=here)

    imported(shared.http, file, project_id=there)
    first = shared.get("/runs/run", project_id=there)
    assert essence(shared, "run", there) == essence(shared, "run", here)

    [copy] = imported(shared.http, file, project_id=there)["runs"]
    assert shared.get("/runs/run", project_id=there) == first
    assert essence(shared, copy["id"], there) == essence(shared, "run", here)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("capture", ["google-adk-v1", "pydantic-ai"])
def test_a_session_is_the_same_elsewhere_and_gains_no_turn_from_a_copy(shared, capture, format):
    here, there = next(_projects), next(_projects)
    shared.send_capture(FRAMEWORKS / capture, {"x-spanreel-project": here})
    [head] = shared.get("/sessions", project_id=here)
    path = f"/sessions/{head['session_key']}"
    session = shared.get(path, project_id=here)
    assert len(session["turns"]) > 1
    file = exported(shared, path, format, project_id=here)

    assert imported(shared.http, file, project_id=there)["run_count"] == session["runs"]
    assert shared.get(path, project_id=there) == session | {"project_id": there}
    for run_id in session["turns"][0]["run_ids"]:
        assert essence(shared, run_id, there) == essence(shared, run_id, here)

    assert imported(shared.http, file, project_id=here)["remapped_count"] == session["runs"]
    assert shared.get("/sessions", project_id=here) == [head]
    assert shared.get(path, project_id=here) == session
    if format != "jsonl":
        assert json.loads(file)


def test_the_otel_export_is_one_tree_with_valid_ids_that_a_receiver_takes(shared):
    here, there = next(_projects), next(_projects)
    shared.post("/traces", json.loads((SAMPLES / "ingest-request.json").read_bytes()), project_id=here)
    file = exported(shared, "/runs/run-blocked", "otel", project_id=here)
    groups = [scope for group in json.loads(file)["resourceSpans"] for scope in group.get("scopeSpans", ())]
    spans = [span for group in groups for span in group["spans"]]
    assert [span["name"] for span in spans if not span.get("parentSpanId")] == ["agent.run"]
    assert {(len(bytes.fromhex(s["traceId"])), len(bytes.fromhex(s["spanId"]))) for s in spans} == {(16, 8)}
    assert sum(len(span.get("events", ())) for span in spans) == 3
    shared.send_otlp(file, headers={"x-spanreel-project": there})
    assert essence(shared, "run-blocked", there) == essence(shared, "run-blocked", here)


def test_an_export_is_a_named_download_and_an_unknown_format_is_refused(shared):
    shared.post("/traces", {"trace_id": 'a/"b\r\n'})
    response = shared.http.get("/api/v1/runs/a%2F%22b%0D%0A/export?format=jsonl")
    assert response.headers["Content-Disposition"].endswith("''a%2F%22b%0D%0A.jsonl")
    assert "json, jsonl, otel" in shared.http.get("/api/v1/runs/a/export?format=xml").text
    assert shared.http.get("/api/v1/sessions/none/export").status_code == 404


def test_who_may_not_read_content_gets_none_in_any_export(serve):
    server = serve({"auth": {"keys": [key_entry("admin", "admin"), key_entry("plain", "agents:read")]}})
    span = {
        "name": "agent.run",
        "attributes": {"input.value": "private words"},
        "events": [{"body": "private"}],
    }
    trace = {"trace_id": "r", "session_key": "s", "spans": [span], "attributes": {"a": "private"}}
    admin, plain = server.client("admin"), server.client("plain")
    admin.post("/api/v1/traces", json=trace).raise_for_status()
    paths = [f"/api/v1/{path}/export?format={f}" for path in ("runs/r", "sessions/s") for f in FORMATS]

    def showing(client):
        return [path for path in paths if "private" in client.get(path).raise_for_status().text]

    assert (showing(admin), showing(plain)) == (paths, [])
    admin.put("/api/v1/projects/default/content-policy", json={"read": False}).raise_for_status()
    assert showing(admin) == []


def test_what_the_file_exporter_wrote_imports_as_the_same_runs(shared, serve, tmp_path):
    file, there = tmp_path / "traces.jsonl", next(_projects)
    pipeline = {"receivers": ["otlp", "trace_v1"], "processors": ["redaction", "tagging", "cost"]}
    pipelines = {"traces": pipeline | {"exporters": ["duckdb", "file"]}}
    source = serve({"exporters": {"file": {"path": str(file)}}, "service": {"pipelines": pipelines}})
    source.send_capture(FRAMEWORKS / "otel-openai-default")
    source.post("/traces", json.loads((SAMPLES / "ingest-request.json").read_bytes()))
    imported(shared.http, file.read_bytes(), project_id=there)

    def summaries(runs):
        names = (
            "status failure_tag span_count event_count total_tokens total_cost_micros user_text response_text"
        )
        return {run["id"]: [run[name] for name in names.split()] for run in runs}

    assert len(source.get("/runs")) > 2
    assert summaries(shared.get("/runs", project_id=there)) == summaries(source.get("/runs"))
