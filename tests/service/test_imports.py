"""Importing through a real server: all or nothing, never over another run, and redacted first."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest

from spanreel.model.access import LOCAL
from spanreel.model.errors import TryAgain
from spanreel.model.query import RunFilter
from spanreel.service import import_delivery, import_intake
from spanreel.service.imports import Import
from tests.servers import key_entry, running
from tests.service.files import (
    SAMPLES,
    exported,
    imported,
    lines,
    logs_request,
    otlp_span,
    refusal,
    spans_request,
    trace_id,
)

BUNDLE = (SAMPLES / "bundle.json").read_bytes()
SECRET = "sk-ant-" + "api03-" + "Ab1Cd2Ef3Gh4" * 4


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def server(shared):
    """Starting a server takes longer than most of these tests."""
    yield shared
    store = shared.backend.store
    store.delete(store.keys(RunFilter()), forever=False)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(import_intake, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(import_delivery, "_GROUP_BYTES", 1000)


def spread(runs=5, spans=3):
    """Every line has one span of every run, and the roots come last."""
    return lines(
        *(
            spans_request(*(otlp_span(run, n, parent=n > 1 and 1) for run in range(1, runs + 1)))
            for n in range(spans, 0, -1)
        )
    )


@pytest.mark.parametrize("name", ["bundle.json", "bundle.jsonl", "ingest-request.json"])
def test_the_files_of_agent_loop_guard_give_its_run(server, name):
    result = imported(server.http, (SAMPLES / name).read_bytes())
    assert result["runs"] == [{"id": "run-blocked", "project_id": "shop", "remapped_from": None}]
    run, theirs = server.get("/runs/run-blocked")["run"], json.loads(BUNDLE)["run"]
    for field in ("status", "failure_tag", "span_count", "event_count", "total_tokens", "total_cost_micros"):
        assert run[field] == theirs[field]
    assert run["imported"]


@pytest.mark.usefixtures("small_batches")
def test_runs_that_are_spread_through_a_file_come_together_with_their_logs(server):
    others = lines(logs_request(9, 1, "no such run"), {"resourceMetrics": [{}]})
    response = server.http.post("/api/v1/import", content=lines(logs_request(2, 3, "hi")) + spread() + others)
    *steps, last = map(json.loads, response.text.splitlines())
    assert [step["done"] for step in steps] == sorted(step["done"] for step in steps)
    assert len(steps) > 2 and steps[-1]["done"] == steps[-1]["total"]
    result = last["result"]
    assert (result["run_count"], result["span_count"], result["event_count"]) == (5, 15, 1)
    assert result["skipped"] == {"erased_runs": 0, "log_records": 1, "metric_batches": 1}
    runs = server.get("/runs")
    assert [(run["span_count"], run["status"], run["imported"]) for run in runs] == [(3, "ok", True)] * 5
    [event] = server.get(f"/runs/{trace_id(2)}")["events"]
    assert (event["span_id"], event["body"]) == (f"{3:016x}", "hi")


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"{}", lines(logs_request(1, 1, "x")), b'{"resourceSpans":[]}']
)
def test_a_file_without_traces_is_refused_as_that(server, content):
    assert "holds no traces" in refusal(server.http, content)


@pytest.mark.usefixtures("small_batches")
def test_a_file_that_goes_bad_at_its_end_leaves_nothing(server):
    assert refusal(server.http, spread() + b'{"resourceSpans": [').startswith("Line 4: ")
    assert server.get("/runs") == []
    assert imported(server.http, spread())["remapped_count"] == 0


@pytest.mark.usefixtures("small_batches")
def test_the_span_limit_counts_distinct_spans_and_makes_a_file_bad(serve):
    server = serve({"limits": {"max_spans_per_run": 3}})
    message = refusal(server.http, spread(spans=4), 413)
    assert message.startswith("Line 4: ") and "limits.max_spans_per_run" in message
    assert server.get("/runs") == []
    assert imported(server.http, spread(spans=3) * 3)["span_count"] == 15


@pytest.mark.usefixtures("small_batches")
def test_a_store_that_fails_on_the_way_is_left_as_it_was(server, monkeypatch):
    imported(server.http, spread(runs=1))
    before, store = server.get(f"/runs/{trace_id(1)}"), server.backend.store
    exporter, room = server.backend.collector.store_exporter, iter(range(2))

    def deliver_all(several):
        if next(room, None) is None:
            raise TryAgain("The disk is full.")
        store.commit(*several)

    monkeypatch.setattr(exporter, "deliver_all", deliver_all)
    monkeypatch.setattr(import_delivery, "_RETRY_SECONDS", (0,))
    last = server.http.post("/api/v1/import", content=spread()).text.splitlines()[-1]
    assert json.loads(last)["error"]["message"] == "The disk is full."
    assert [run["id"] for run in server.get("/runs")] == [trace_id(1)]
    assert server.get(f"/runs/{trace_id(1)}") == before
    assert not list(server.data_dir.glob("import-*"))


def half_written(backend):
    job = Import(backend, LOCAL, None)
    job.read_file(BytesIO(spread()).read)
    steps = job.write()
    while not backend.store.locate([trace_id(1)]):
        next(steps)
    return job, steps


@pytest.mark.usefixtures("small_batches")
def test_an_import_that_is_given_up_takes_its_runs_back(server):
    job, steps = half_written(server.backend)
    with closing(job):
        steps.close()
    assert server.get("/runs") == []


@pytest.mark.usefixtures("small_batches")
def test_an_import_that_the_end_of_the_process_cut_short_is_undone_at_the_next_start(serve):
    server = serve()
    job, steps = half_written(server.backend)
    with closing(job):
        server.stop()
        with pytest.raises(TryAgain):
            steps.close()
    assert serve(data_dir=server.data_dir).get("/runs") == []
    assert not list(server.data_dir.glob("import-*"))


def test_taken_ids_are_remapped_with_the_links_between_runs(server):
    def linking(run, *targets):
        links = [{"traceId": trace_id(target), "spanId": f"{1:016x}"} for target in targets]
        return spans_request(otlp_span(run, 1) | {"links": links}, otlp_span(run, 2, parent=1))

    imported(server.http, lines(linking(2), linking(7)))
    first, second = imported(server.http, lines(linking(1, 2, 7), linking(2, 1)))["runs"]
    assert (first["id"], first["remapped_from"], second["remapped_from"]) == (trace_id(1), None, trace_id(2))
    assert len(bytes.fromhex(second["id"])) == 16

    def links(run):
        return [link["trace_id"] for link in server.get(f"/runs/{run['id']}")["spans"][0]["links"]]

    assert (links(first), links(second)) == ([second["id"], trace_id(7)], [trace_id(1)])
    copy = server.get(f"/runs/{second['id']}")
    assert copy["run"]["copy_of"] == trace_id(2)
    assert [span["parent_span_id"] for span in copy["spans"]] == [None, f"{1:016x}"]


def test_an_id_is_taken_only_within_its_project(server):
    imported(server.http, BUNDLE)
    [run] = imported(server.http, BUNDLE, project_id="other")["runs"]
    assert run == {"id": "run-blocked", "project_id": "other", "remapped_from": None}


def test_two_exports_with_one_id_in_one_file_are_both_kept(server):
    changed = json.loads(BUNDLE)
    changed["run"]["status"] = "ok"
    runs = imported(server.http, BUNDLE + lines(changed))["runs"]
    assert [run["remapped_from"] for run in runs] == [None, "run-blocked"]
    assert [server.get(f"/runs/{run['id']}")["run"]["status"] for run in runs] == ["blocked", "ok"]


def test_imports_at_the_same_time_never_share_a_run(server):
    clients, start = [server.client() for _ in range(4)], threading.Barrier(4)

    def work(client):
        start.wait()
        return [run["id"] for run in imported(client, spread())["runs"]]

    with ThreadPoolExecutor(4) as pool:
        ids = [id for made in pool.map(work, clients) for id in made]
    runs = server.get("/runs")
    assert sorted(ids) == sorted(run["id"] for run in runs) and len(runs) == 20
    assert sum(run["copy_of"] is None for run in runs) == 5


def test_an_erased_run_comes_back_under_no_id(serve):
    server = serve()
    imported(server.http, BUNDLE)
    [copy] = imported(server.http, BUNDLE)["runs"]
    file_of_the_copy = exported(server, f"/runs/{copy['id']}", "json")
    server.backend.store.delete([("shop", "run-blocked")], forever=True)
    server.backend.store.delete([("shop", copy["id"])], forever=False)
    result = imported(server.http, BUNDLE + file_of_the_copy + spread(runs=1))
    assert (result["run_count"], result["skipped"]["erased_runs"]) == (1, 2)
    assert [run["id"] for run in server.get("/runs")] == [trace_id(1)]
    assert server.http.post("/api/v1/runs/import", json={"bundle": json.loads(BUNDLE)}).status_code == 409


def test_neither_secrets_nor_content_that_may_not_be_stored_reach_the_temporary_file(server):
    server.http.put("/api/v1/projects/private/content-policy", json={"store": False}).raise_for_status()
    content = lines(spans_request(otlp_span(1, 1, note=f"my own words and {SECRET}")))
    for project_id, keeps_words in (("open", True), ("private", False)):
        with closing(Import(server.backend, LOCAL, project_id)) as job:
            job.read_file(BytesIO(content).read)
            job._spool._file.seek(0)
            written = job._spool._file.read().decode("latin-1")
        assert trace_id(1) in written and SECRET not in written
        assert ("my own words" in written) is keeps_words


@pytest.mark.usefixtures("small_batches")
def test_a_policy_that_changes_while_the_file_is_read_still_applies(server):
    with closing(Import(server.backend, LOCAL, "closing")) as job:
        job.read_file(BytesIO(lines(spans_request(otlp_span(1, 1, note="my own words")))).read)
        server.http.put("/api/v1/projects/closing/content-policy", json={"store": False}).raise_for_status()
        list(job.write())
    stored = server.get(f"/runs/{trace_id(1)}")
    assert "my own words" not in json.dumps(stored)
    assert stored["run"]["imported"] and len(stored["declarations"]) == 1


@pytest.mark.usefixtures("small_batches")
def test_a_run_is_marked_as_imported_once_wherever_its_root_and_declaration_are(server):
    declared = {"trace_id": trace_id(1), "task_id": "mine", "spans": [], "attributes": {"a": "b" * 900}}
    rootless = spans_request(otlp_span(9, 2, parent=1))
    imported(server.http, spread(runs=2) + lines(declared, rootless))
    stored = [server.get(f"/runs/{trace_id(number)}") for number in (1, 2, 9)]
    assert all(each["run"]["imported"] for each in stored)
    assert [[d["native"] for d in each["declarations"]] for each in stored] == [[True], [False], [False]]


def test_runs_of_tiny_records_are_not_gathered_into_one_huge_batch(server, monkeypatch):
    monkeypatch.setattr(import_intake, "_PIECE_BYTES", 20_000)
    monkeypatch.setattr(import_delivery, "_GROUP_BYTES", 1)
    content = lines(*({"trace_id": f"t{number}", "spans": [{}] * 100} for number in range(4)))
    with closing(Import(server.backend, LOCAL, None)) as job:
        job.read_file(BytesIO(content).read)
        assert [done for done, _ in job.write()] == [0, 101, 202, 303, 404]


def test_a_key_imports_only_into_its_projects_and_learns_no_content(serve):
    keys = [key_entry("writer", "traces:write", projects=["mine"]), key_entry("admin", "admin")]
    server = serve({"auth": {"keys": [*keys, key_entry("reader", "agents:content:read")]}})
    writer, admin = server.client("writer"), server.client("admin")
    assert refusal(writer, spread(runs=1, spans=1) + BUNDLE, 403).startswith("Line 2: ")
    refusal(writer, BUNDLE, 403, project_id="shop")
    refusal(server.client("reader"), BUNDLE, 403)
    assert admin.get("/api/v1/runs").json() == []
    assert imported(writer, spread(runs=1))["runs"][0]["project_id"] == "mine"
    answer = writer.post("/api/v1/runs/import?project_id=mine", json={"bundle": json.loads(BUNDLE)}).json()
    assert answer["run"].keys() == {"id", "project_id", "span_count", "event_count"}


def test_the_bundle_route_answers_with_the_stored_bundle(server):
    first, second = (server.post("/runs/import", {"bundle": json.loads(BUNDLE)}) for _ in range(2))
    assert first == server.get("/runs/run-blocked")
    assert second["run"]["copy_of"] == "run-blocked"
    assert {span["trace_id"] for span in second["spans"]} == {second["run"]["id"]}
    assert "`bundle`" in server.http.post("/api/v1/runs/import", content=BUNDLE).json()["error"]["message"]


def test_a_file_may_be_chunked_and_larger_than_a_request_but_not_a_form(serve):
    server = serve({"limits": {"max_request_bytes": 2**17}})
    content = spread(runs=1) + b" " * 2**21
    assert imported(server.http, iter([content[:9], content[9:]]))["span_count"] == 3
    assert imported(server.http, content)["span_count"] == 3
    assert "--data-binary" in server.http.post("/api/v1/import", files={"file": BUNDLE}).text
