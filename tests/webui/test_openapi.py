"""The OpenAPI document: valid, complete, and true of what a live server takes and answers."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from opentelemetry.trace import NoOpTracer

from spanreel.cli.demo_a2a import a2a_agent
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
from spanreel.model.settings import Limits
from spanreel.webui.api_operations import OPERATIONS
from spanreel.webui.app import create_app
from spanreel.webui.run_query import FILTER_NAMES
from tests.servers import running
from tests.service.files import FRAMEWORKS, SAMPLES, lines, logs_request, otlp_span, spans_request, turn

DOCS = Path(__file__).parents[2] / "docs" / "api.md"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        server.document = server.http.get("/openapi.json").json()
        yield server


def operations(document):
    paths = document["paths"].items()
    return {f"{method.upper()} {path}": each for path, methods in paths for method, each in methods.items()}


def test_the_document_is_valid(live):
    OpenAPIV31SpecValidator(live.document).validate()


def test_it_lists_exactly_the_routes_that_are_served(live):
    app = create_app(live.backend, b"secret")
    served = {f"POST {path}" for path in live.backend.collector.web_routes()}
    for rule in app.url_map.iter_rules():
        if app.view_functions[rule.endpoint].__module__.startswith("spanreel.webui.api."):
            path = re.sub(r"<(\w+)>", r"{\1}", rule.rule)
            served |= {f"{method} {path}" for method in rule.methods - {"HEAD", "OPTIONS"}}
    assert operations(live.document).keys() == served
    assert {operation.route for group in OPERATIONS.values() for operation in group} == served


def test_it_gives_the_scopes_that_the_guard_asks_for_and_explains_every_filter(live):
    described = operations(live.document)
    assert described["GET /healthz"]["security"] == []
    assert described["POST /api/v1/sql"]["security"] == [{"key": ["admin"]}]
    explained = {each["name"] for each in described["GET /api/v1/runs"]["parameters"] if each["description"]}
    assert explained >= set(FILTER_NAMES)


def test_the_manual_lists_the_same_routes(live):
    listed = re.findall(r"^\| `([A-Z]+ /\S+)`", DOCS.read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(route.replace(" /api/v1/", " /") for route in operations(live.document))


def closed(schema):
    """The same, but a field that it does not name is an error."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    is_record = schema.get("type") == "object" and "properties" in schema
    extra = {"additionalProperties": False} if is_record else {}
    return {**extra, **{key: closed(part) for key, part in schema.items()}}


class Checked:
    """Makes requests, and holds each one and its answer to the document."""

    def __init__(self, server):
        self._http, self._operations = server.http, operations(server.document)
        schemas = server.document["components"]["schemas"].items()
        # The trace.v1 schema is built from parts that extend each other, and has tests of its own.
        self._components = {"schemas": {n: s if n.startswith("trace_v1.") else closed(s) for n, s in schemas}}
        self.untried = set(self._operations)

    def __call__(self, route, *ids, body=None, expect=200, headers=None, **params):
        route = route if route in self._operations else route.replace(" /", " /api/v1/")
        operation, (method, path) = self._operations[route], route.split()
        assert params.keys() | (headers or {}).keys() <= {each["name"] for each in operation["parameters"]}
        content = {"content": body} if isinstance(body, bytes) else {"json": body}
        if content.get("json") is not None:
            self._validate(body, operation["requestBody"]["content"]["application/json"])
        url = re.sub(r"{\w+}", "{}", path).format(*ids)
        response = self._http.request(method, url, params=params, headers=headers, **content)
        assert response.status_code == expect, response.text
        self.untried -= {route} if expect == 200 else set()
        media = response.headers["Content-Type"].partition(";")[0]
        described = operation["responses"].get(str(expect), operation["responses"]["default"])["content"][
            media
        ]
        answers = list(map(json.loads, response.content.splitlines())) if media.endswith("json") else [None]
        for answer in filter(None, answers):
            self._validate(answer, described)
        return answers[-1]

    def _validate(self, instance, media):
        Draft202012Validator({**closed(media["schema"]), "components": self._components}).validate(instance)


def test_every_operation_answers_as_described(live):
    call = Checked(live)
    live.send_capture(FRAMEWORKS / "google-adk-v1")
    run, minimal = "run-blocked", {"Prefer": "return=minimal"}
    for headers in (None, minimal):
        call("POST /traces", body=json.loads((SAMPLES / "ingest-request.json").read_bytes()), headers=headers)
        call("POST /spans", body={"trace_id": run, "span_id": "late"}, headers=headers)
        call("POST /events/batch", body={"trace_id": run, "events": [{"name": "e"}]}, headers=headers)
        call("POST /runs/import", body={"bundle": call("GET /runs/{run_id}", run)}, headers=headers)
    call(
        "POST /import",
        body=(SAMPLES / "bundle-with-artifact.json").read_bytes() + lines(logs_request(1, 1, "")),
    )
    call("POST /import", body=b"text", expect=400)
    call("POST /v1/traces", body=spans_request(otlp_span(1, 1)))
    call("POST /api/public/otel/v1/traces", body=spans_request(otlp_span(1, 2)))
    call("POST /v1/logs", body=logs_request(1, 1, "text"))
    call("POST /v1/metrics", body={"resourceMetrics": []})

    assert len(call("GET /runs", limit=3, sort="cost", status="failed")) == 3
    call("GET /runs/{run_id}", run, payloads=False)
    call("GET /runs/{run_id}", "none", expect=404)
    call("GET /runs/{run_id}/spans/{span_id}", run, "run-blocked-plan")
    call("POST /runs/{run_id}/annotations", run, body={"label": "bad", "score": 0.5})
    call("GET /runs/{run_id}/annotations", run)
    good = call("GET /runs/{run_id}/known-good", run)["id"]
    call("POST /runs/{run_id}/pin", good, body={"pinned": True})
    call("POST /compare", body={"left_trace_id": good, "right_trace_id": run})
    call("GET /stats")
    assert call("GET /stats", group_by="person")["groups"]
    call("POST /sql", body={"query": "SELECT id, labels FROM runs"})

    call("POST /traces", body=turn("talk", 1))
    assert len(call("GET /sessions")) == 2
    [session] = call("GET /sessions", session_key="talk")
    key, person = session["session_key"], session["person_id"]
    call("GET /sessions/{session_key}", key)
    call("POST /sessions/{session_key}/pin", key, body={})
    for format in ("json", "jsonl", "otel"):
        call("GET /runs/{run_id}/export", run, format=format)
        call("GET /sessions/{session_key}/export", key, format=format)

    call("GET /projects")
    call("PUT /projects/{project_id}/content-policy", "default", body={"export": True})
    call("GET /projects/{project_id}/content-policy", "default")
    replay_against_an_agent(call, key)

    call("POST /persons/{person_id}/aliases", person, body={"project_id": "default", "alias": "other"})
    call("DELETE /persons/{person_id}", person, project_id="default", dry_run=True)
    call("DELETE /runs/{run_id}", run, purge=False)
    for route in (
        "POST /reprocess",
        "POST /compact",
        "POST /backup",
        "GET /healthz",
        "GET /metrics",
        "GET /openapi.json",
    ):
        call(route)
    assert call.untried == set()


def replay_against_an_agent(call, key):
    app = a2a_agent("agent", NoOpTracer(), lambda: None, regressed=False)
    agent = HttpServer(app, Endpoint("127.0.0.1", 0), purpose="", setting="", tls=None, limits=Limits())
    agent.start()
    with closing(agent):
        body = {"project_id": "default", "name": "shop", "url": agent.endpoint.url(False)}
        asset, scope = call("POST /assets", body=body)["id"], {"scope": {"project_id": "default"}}
        call("PATCH /assets/{agent_id}", asset, body={"outbound_enabled": True})
        call("GET /assets")
        call("GET /assets/{agent_id}", asset)
        assert call("POST /assets/{agent_id}/drive", asset, body=scope | {"message": "hello"})["reply"]
        assert call("GET /sessions/{session_key}/replay-check", key, asset_id=asset)["turns"]
        body = scope | {"session_key": key, "confirm_real_person_content_export": True}
        replay = call("POST /assets/{agent_id}/session-replays", asset, body=body)
    assert replay["status"] == "COMPLETED"
    call("GET /agent-session-replays")
    call("GET /agent-session-replays/{replay_id}", replay["id"])
    call("GET /assets/{agent_id}/drive-attempts", asset)
    call("GET /projects/{project_id}/replay-capacity", "default")
    call("DELETE /assets/{agent_id}", asset)
