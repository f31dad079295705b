import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from spanreel.sdk import setup_opentelemetry
from tests.servers import key_entry

KEY = "ghp_" + "aB3dE6gH9jK2" * 3

PROGRAM = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from spanreel.sdk import setup_opentelemetry
{before}
earlier = trace.get_tracer_provider()
tracer = trace.get_tracer("agent")
assert (setup_opentelemetry({url!r}, project_id="butik-ø") is earlier) == {joins}
tracer.start_span("work").end()
"""


@pytest.mark.parametrize("before", ["", "trace.set_tracer_provider(TracerProvider())"])
def test_one_call_makes_or_joins_the_global_provider(server, before):
    program = PROGRAM.format(before=before, url=server.url, joins=bool(before))
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [(run["project_id"], run["name"]) for run in server.get("/runs")] == [("butik-ø", "work")]


def test_other_exporters_stay_and_neither_their_key_nor_a_secret_is_sent(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-other-key=theirs")
    provider, other = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(other))
    for _ in range(2):
        setup_opentelemetry(collector.url, provider=provider)
    provider.get_tracer("agent").start_span("work", attributes={"note": KEY}).end()
    provider.shutdown()
    [request] = collector.requests
    assert (b"work" in request.body, KEY.encode() in request.body) == (True, False)
    assert "x-other-key" not in request.headers
    assert other.get_finished_spans()[0].attributes["note"] == KEY


def test_redacted_and_clean_batches_reach_the_keys_own_project(serve):
    keys = [key_entry("key", "traces:write", "agents:read", projects=["shop"])]
    server, provider = serve({"auth": {"keys": keys}}), TracerProvider()
    setup_opentelemetry(server.url, api_key="key", provider=provider)
    for note in (KEY, "clean"):
        provider.get_tracer("agent").start_span("work", attributes={"note": note}).end()
        provider.force_flush()
    provider.shutdown()
    assert [run["project_id"] for run in server.client("key").get("/api/v1/runs").json()] == ["shop"] * 2
