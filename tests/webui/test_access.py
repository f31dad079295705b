"""Who may use the server: the rules with no keys, and every route with every kind of key."""

import base64
import json
import re
import ssl
from contextlib import ExitStack

import grpc
import httpx2
import pytest
import trustme
from opentelemetry.trace import NoOpTracer

from spanreel.cli.demo_a2a import a2a_agent
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
from spanreel.model.settings import Limits
from spanreel.webui.app import create_app
from tests.servers import key_entry, run_cli, running

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def token_of(page):
    return re.search(r'name="csrf_token" value="([^"]+)"', page.text)[1]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with running(tmp_path_factory.mktemp("local")) as server:
        server.post("/traces", {"trace_id": "r"})
        yield server


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "127.0.0.1.evil.example:8787"},
        {"Host": "evil.example@localhost"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-Proto": "https"},
    ],
)
def test_with_no_keys_neither_a_web_page_nor_a_proxy_is_served(local, headers):
    headers = headers | {"Content-Type": "application/json"}
    for method, url in [
        ("GET", "/api/v1/runs"),
        ("GET", "/replay"),
        ("POST", "/api/v1/traces"),
        ("POST", "/v1/traces"),
        ("POST", f"{local.otlp_http}/v1/traces"),
    ]:
        assert local.http.request(method, url, headers=headers, content=b"{}").status_code == 403, url
    assert len(local.get("/runs")) == 1


def test_with_no_keys_the_viewers_own_pages_and_links_to_them_are_served(local):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
    for headers in ({"Origin": local.url}, {"Host": "localhost:1"}, {"Host": "[::1]:1"}, link):
        assert local.http.get("/replay", headers=headers).status_code == 200


def test_a_form_needs_its_token(local):
    browser = local.client()
    assert browser.post("/sign-out").status_code == 403
    token = token_of(browser.get("/replay/r"))
    assert local.client().post("/sign-out", data={"csrf_token": token}).status_code == 403
    assert browser.post("/sign-out", data={"csrf_token": token}).status_code == 303


KEYS = {
    "admin": key_entry("admin", "admin"),
    "nothing": key_entry("nothing"),
    "writer": key_entry("writer", "traces:write"),
    "reader": key_entry("reader", "agents:read"),
    "operator": key_entry("operator", "traces:write", "agents:read", "agents:write"),
    "driver": key_entry("driver", "agents:write"),
    "own-reader": key_entry("own-reader", "agents:read", "agents:content:read", projects=["own"]),
    "own-admin": key_entry("own-admin", "admin", projects=["own"]),
}
PROJECTS = ("own", "other", "sealed")
"""`sealed` has a policy that denies reading."""


def trace(project, run_id, failed):
    words = f"CONTENT-{project}"
    messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": words}]}])
    answer = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": words}]}])
    turn = {"session.id": "session", "user.id": "person"} if not failed else {}
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.model": f"NAME-{project}",
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.input.messages": messages,
        "gen_ai.output.messages": answer,
    }
    tool = {"tool.name": f"NAME-{project}", "gen_ai.tool.call.arguments": words + run_id, "custom": words}
    events = [{"name": "exception", "attributes": {"exception.message": words}}]
    return {
        "trace_id": run_id,
        "project_id": project,
        "task_id": "task",
        "agent_name": f"NAME-{project}",
        "status": "error" if failed else "ok",
        "attributes": {"custom": words, **turn},
        "artifacts": [{"path": words}],
        "spans": [
            {"span_id": "tool", "name": "tool.call", "attributes": tool, "start_ns": 1, "end_ns": 2}
            | ({"status": "error", "events": events} if failed else {}),
            {"span_id": "call", "name": "gen_ai.request", "attributes": call, "start_ns": 3, "end_ns": 4},
        ],
    }


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """A server with runs, a session, an agent, a drive and a replay in each project."""
    config = {
        "auth": {"keys": list(KEYS.values())},
        "replay": {"replays_per_hour": 999, "drives_per_minute": 999},
    }
    agent = a2a_agent("agent", NoOpTracer(), lambda: None, regressed=False)
    target = HttpServer(agent, Endpoint("127.0.0.1", 0), purpose="", setting="", tls=None, limits=Limits())
    with ExitStack() as stack:
        target.start()
        stack.callback(target.close)
        server = stack.enter_context(running(tmp_path_factory.mktemp("keyed"), config))
        server.http, server.ids = server.client("admin"), {}
        for project in PROJECTS:
            for run_id in ("good", "bad"):
                server.post("/traces", trace(project, run_id, failed=run_id == "bad"))
            server.post("/runs/bad/annotations", {"note": f"CONTENT-{project}"}, project_id=project)
            policy = f"/api/v1/projects/{project}/content-policy"
            server.http.put(policy, json={"export": True}).raise_for_status()
            named = {"project_id": project, "name": f"NAME-{project}", "credential": "CREDENTIAL"}
            asset = server.post("/assets", named | {"url": target.endpoint.url(), "outbound_enabled": True})[
                "id"
            ]
            scope = {"scope": {"project_id": project}}
            server.post(f"/assets/{asset}/drive", scope | {"message": f"CONTENT-{project}"})
            confirmed = {"session_key": "session", "confirm_real_person_content_export": True}
            replay = server.post(f"/assets/{asset}/session-replays", scope | confirmed)
            assert replay["status"] == "COMPLETED", replay
            server.http.put(policy, json={"read": project != "sealed"}).raise_for_status()
            server.ids[project] = {"agent_id": asset, "replay_id": replay["id"]}
        yield server


BODIES = {
    "/traces": lambda p: {"trace_id": "bad", "project_id": p},
    "/spans": lambda p: {"trace_id": "bad", "span_id": "extra", "name": "extra"},
    "/batch": lambda p: {"trace_id": "bad", "events": [{"id": "extra", "name": "extra"}]},
    "/import": lambda p: {"bundle": {"run": {"id": "imported", "project_id": p}}},
    "/compare": lambda p: {"left_trace_id": "good", "right_trace_id": "bad"},
    "/annotations": lambda p: {"label": "seen"},
    "/aliases": lambda p: {"project_id": p, "alias": "alias"},
    "/drive": lambda p: {"scope": {"project_id": p}, "message": "hello"},
    "/session-replays": lambda p: {
        "scope": {"project_id": p},
        "session_key": "session",
        "confirm_real_person_content_export": True,
    },
    "/sql": lambda p: {"query": "SELECT * FROM spans FULL JOIN runs ON false FULL JOIN events ON false"},
}
QUERIES = {
    "/api/v1/runs": [{"q": "content"}],
    "/api/v1/stats": [{"group_by": by} for by in ("attr:custom", "model", "agent")],
    "/export": [{"format": kind} for kind in ("json", "jsonl", "otel")],
    "/compare": [{"left": "good", "right": "bad"}],
}


def walk(server, client, projects):
    """Calls every route for each project, and yields each request's name with the answer."""
    rules = create_app(server.backend, b"secret").url_map.iter_rules()
    calls = [(method, rule) for rule in rules for method in rule.methods - {"HEAD", "OPTIONS"}]
    for method, rule in calls:
        for project in projects:
            known = server.ids[project or "other"] | {
                "run_id": "bad",
                "span_id": "tool",
                "session_key": "session",
            }
            known |= {"project_id": project or "other", "person_id": "person", "filename": "absent"}
            if method == "DELETE":  # What it answers is of interest; what it would delete is still needed.
                known |= dict.fromkeys(("run_id", "person_id", "agent_id"), "absent")
            path = re.sub(r"<(?:\w+:)?(\w+)>", lambda name, known=known: known[name[1]], rule.rule)
            bodies = [make(project or "other") for end, make in BODIES.items() if path.endswith(end)]
            queries = [query for end, listed in QUERIES.items() if path.endswith(end) for query in listed]
            if not path.startswith("/api/") and not rule.arguments:
                queries.append({name: known[name] for name in ("run_id", "span_id", "session_key")})
            for query in [{}, *queries]:
                params = query | ({"project_id": project} if project else {})
                body = None if method == "GET" else next(iter(bodies), {})
                response = client.request(method, path, params=params, json=body)
                assert response.status_code < 500, (method, path, response.text)
                yield f"{method} {rule.rule}", response


def revealed(response):
    text = response.text
    for encoded in re.findall(r'"replay_reply_json":"([^"]+)"', text):
        text += base64.b64decode(encoded).decode()
    return set(re.findall(r"CREDENTIAL|(?:CONTENT|NAME)-(?:own|other|sealed)", text))


NAMES = {f"NAME-{project}" for project in PROJECTS}


@pytest.mark.parametrize(
    ("key", "may_see"),
    [
        ("nothing", set()),
        ("writer", set()),
        ("reader", NAMES),
        ("operator", NAMES),
        ("driver", NAMES),
        ("own-reader", {"NAME-own", "CONTENT-own"}),
        ("own-admin", {"NAME-own", "CONTENT-own"}),
        ("admin", NAMES | {"CONTENT-own", "CONTENT-other"}),
    ],
)
def test_every_route_shows_a_key_only_what_it_may_see(keyed, key, may_see):
    seen = set()
    for route, response in walk(keyed, keyed.client(key), (*PROJECTS, None)):
        if not route.endswith("/backup") or key != "admin":
            assert revealed(response) <= may_see, route
            seen |= revealed(response)
    assert seen == may_see


@pytest.mark.parametrize("key", [None, "wrong"])
def test_without_a_valid_key_only_the_health_check_and_sign_in_answer(keyed, key):
    answered = {route for route, response in walk(keyed, keyed.client(key), ["own"]) if response.is_success}
    assert answered == {"GET /healthz", "GET /sign-in"}


def test_searching_tells_nothing_of_content_that_may_not_be_read(keyed):
    def found(key, **params):
        return {run["project_id"] for run in keyed.client(key).get("/api/v1/runs", params=params).json()}

    for params in ({"q": "content-"}, {"q": "content-", "deep": True}):
        assert [found(key, **params) for key in ("admin", "own-reader", "reader")] == [
            {"own", "other"},
            {"own"},
            set(),
        ]
    assert found("admin", attr="custom=CONTENT-sealed") == found("reader", attr="custom=CONTENT-own") == set()


def test_a_key_writes_only_to_its_projects(keyed):
    own = keyed.client("own-admin")
    assert own.post("/api/v1/traces", json={"trace_id": "x", "project_id": "other"}).status_code == 403
    assert own.post("/api/v1/traces", json={"trace_id": "x"}).json()["run"]["project_id"] == "own"
    assert own.put("/api/v1/projects/other/content-policy", json={"read": False}).status_code == 403
    assert own.delete("/api/v1/runs/good", params={"project_id": "other"}).status_code in (403, 404)
    assert own.post("/api/v1/reprocess").status_code == 403


def test_a_browser_signs_in_and_its_cookie_alone_changes_nothing(keyed):
    browser = keyed.client()
    form = browser.get("/replay?q=x", follow_redirects=True)
    assert browser.post(form.url, data={"key": "wrong", "csrf_token": token_of(form)}).status_code == 401
    signed_in = browser.post(form.url, data={"key": "operator", "csrf_token": token_of(form)})
    assert signed_in.headers["Location"] == "/replay?q=x"
    assert "HttpOnly" in signed_in.headers["Set-Cookie"]
    pin, token = "/api/v1/runs/good/pin?project_id=own", token_of(browser.get("/replay"))
    assert browser.post(pin, json={}).status_code == 403
    assert browser.post(pin, json={}, headers={"X-CSRF-Token": token}).status_code == 200
    away = browser.post("/sign-in?next=//evil.example", data={"key": "operator", "csrf_token": token})
    assert away.headers["Location"] == "/"
    browser.post("/sign-out", data={"csrf_token": token_of(browser.get("/replay"))})
    assert browser.get("/api/v1/runs").status_code == 401


def test_a_key_works_as_a_basic_password_and_over_grpc(keyed):
    assert keyed.client().get("/api/v1/runs", auth=("anyone", "reader")).status_code == 200
    with grpc.insecure_channel(keyed.otlp_grpc.removeprefix("http://")) as channel:
        export = channel.unary_unary(EXPORT)
        assert export(b"", metadata=[("authorization", "Bearer writer")]) == b""
        for key, code in (("wrong", "UNAUTHENTICATED"), ("reader", "PERMISSION_DENIED")):
            with pytest.raises(grpc.RpcError) as refusal:
                export(b"", metadata=[("authorization", f"Bearer {key}")])
            assert refusal.value.code().name == code


def test_a_new_key_and_the_admin_key_of_the_environment_work(serve, monkeypatch):
    made = json.loads(run_cli("keys", "new", "--scope", "agents:read", "--project", "a", "--json").output)
    key = made.pop("key")
    monkeypatch.setenv("SPANREEL_ADMIN_KEY", "from-the-environment")
    server = serve({"auth": {"keys": [made]}})
    assert server.client(key).get("/api/v1/runs").status_code == 200
    assert server.client(key).post("/api/v1/traces", json={}).status_code == 403
    assert server.client("from-the-environment").post("/api/v1/traces", json={}).status_code == 200


def test_behind_a_proxy_links_carry_the_public_url(serve):
    server = serve(
        {"auth": {"keys": [KEYS["admin"]]}, "webui": {"public_url": "https://traces.example/reel/"}}
    )
    client = server.client("admin")
    for path in ("/reel/api/v1/traces", "/api/v1/traces"):
        assert client.post(path, json={}, headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 200
    assert (
        client.get("/api/v1/runs?limit=1")
        .links["next"]["url"]
        .startswith("https://traces.example/reel/api/v1/runs?")
    )
    assert server.http.get("/reel/replay").headers["Location"].startswith("/reel/sign-in")


def test_tls_covers_every_listener(serve, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    server = serve({"tls": {"cert_file": str(tmp_path / "cert.pem"), "key_file": str(tmp_path / "key.pem")}})
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    with httpx2.Client(verify=trusting, trust_env=False) as client:
        assert server.url.startswith("https://")
        assert client.get(f"{server.url}/healthz").status_code == 200
        assert client.post(f"{server.otlp_http}/v1/traces", json={}).status_code == 200
    credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    with grpc.secure_channel(server.otlp_grpc.removeprefix("https://"), credentials) as channel:
        assert channel.unary_unary(EXPORT)(b"") == b""
