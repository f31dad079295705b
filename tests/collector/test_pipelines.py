"""Named pipelines, fan-out and plugins, through a real server."""

import json
import sys
from pathlib import Path

import pytest

from spanreel.model.component import Exporter, Processor
from spanreel.model.errors import TryAgain
from spanreel.model.settings import Settings

SECRET = "sk-" + "proj-" + "a1B2c3D4" * 5
TRACE = {"trace_id": "r", "spans": [{"span_id": "s", "name": "step", "attributes": {"note": SECRET}}]}
LOGS = Path(__file__).parents[1] / "fixtures/frameworks/otel-openai-default"


class Stamp(Processor):
    class Config(Settings, frozen=True):
        text: str

    def process(self, batch):
        for span in batch.spans:
            span.attributes["stamps"] = span.attributes.get("stamps", "") + self.config.text
        return batch


class Keep(Exporter):
    class Config(Settings, frozen=True):
        fail: bool = False

    def start(self):
        self.batches = []

    def export(self, batch):
        if self.config.fail:
            raise TryAgain("Full.")
        self.batches.append(batch)


@pytest.fixture(autouse=True)
def installed_plugins(tmp_path, monkeypatch):
    """Installs this module's classes as a distribution would."""
    info = tmp_path / "plugins-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    entries = "[spanreel.processors]\nstamp = plugins:Stamp\n[spanreel.exporters]\nkeep = plugins:Keep\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "plugins", sys.modules[__name__])


def config(*pipelines, keep=None):
    names = ("receivers", "processors", "exporters")
    return {
        "processors": {"stamp/a": {"text": "a"}, "stamp/b": {"text": "b"}},
        "exporters": {"keep": keep},
        "service": {"pipelines": {name: dict(zip(names, lists, strict=True)) for name, *lists in pipelines}},
    }


def kept(server):
    return server.backend.collector.exporters["keep"].batches


def test_each_pipeline_works_on_its_own_copy_in_its_own_order(serve):
    server = serve(
        config(
            ("traces", ["trace_v1"], ["stamp/a", "redaction", "stamp/b"], ["duckdb"]),
            ("traces/raw", ["trace_v1"], ["stamp/b"], ["keep"]),
        )
    )
    stored = server.post("/traces", TRACE)["spans"][-1]["attributes"]
    assert (stored["stamps"], SECRET in stored["note"]) == ("ab", False)
    assert kept(server)[0].spans[0].attributes == {"note": SECRET, "stamps": "b"}


def test_an_answer_shows_what_the_stores_pipeline_kept_wherever_it_is_listed(serve):
    server = serve(
        config(
            ("traces/raw", ["trace_v1"], [], ["keep"]), ("traces", ["trace_v1"], ["redaction"], ["duckdb"])
        )
    )
    server.post("/traces", TRACE)
    assert SECRET not in json.dumps(server.post("/spans", {"trace_id": "r", **TRACE["spans"][0]}))


def test_facts_are_read_from_redacted_spans_whatever_the_order(serve):
    server = serve(config(("traces", ["trace_v1"], ["cost", "tagging", "redaction"], ["duckdb"])))
    attributes = {"spanreel.turn.user_text": f"use {SECRET}"}
    run = server.post("/traces", {"spans": [{"name": "agent.run", "attributes": attributes}]})["run"]
    assert run["user_text"].startswith("use [REDACTED:")


def test_a_failing_exporter_keeps_no_other_from_storing_and_the_sender_retries(serve):
    server = serve(config(("traces", ["trace_v1"], [], ["keep", "duckdb"]), keep={"fail": True}))
    response = server.http.post("/api/v1/traces", json=TRACE)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert [run["id"] for run in server.get("/runs")] == ["r"]


def test_a_logs_pipeline_takes_the_log_records_and_nothing_else(serve):
    server = serve(config(("traces", ["otlp"], [], ["duckdb"]), ("logs", ["otlp"], [], ["keep"])))
    server.send_capture(LOGS)
    assert all(batch.events and not batch.spans for batch in kept(server))
    assert server.get("/stats")["spans"] == 5
    assert not any(run["user_text"] for run in server.get("/runs"))


def test_a_server_with_no_store_forwards_and_says_so(serve):
    server = serve(config(("traces", ["trace_v1"], [], ["keep"])))
    assert server.post("/traces", TRACE)["run"]["id"] == kept(server)[0].spans[0].run_id
    response = server.http.get("/api/v1/runs")
    assert (response.status_code, "only forwards" in response.text) == (404, True)
