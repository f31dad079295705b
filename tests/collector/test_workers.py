"""Worker processes give the same runs as the server's own, and nothing depends on them."""

import time

import psutil
import pytest

from benchmarks.bodies import protobuf
from benchmarks.traffic import Shape
from spanreel.collector import workers
from tests.servers import key_entry

BODIES = list(protobuf(Shape(request_spans=128, seed=3), 640))


def own_workers():
    children = psutil.Process().children()
    return [p for p in children if p.status() != psutil.STATUS_ZOMBIE and workers._PROGRAM in p.cmdline()]


@pytest.fixture
def busy(serve, monkeypatch):
    """Starts a server and waits until its one worker is taking requests."""
    monkeypatch.setattr(workers, "_BUSY_BYTES", 0)

    def start(config=None, headers=None):
        server = serve({"service": {"workers": 1}, **(config or {})})
        server.send_otlp(BODIES[0], headers={"x-spanreel-project": "warm-up", **(headers or {})})
        pool = server.backend.collector.receivers["otlp"].context.workers
        while not pool._ready:
            assert pool._most, "The default pipeline must be one that workers can share."
            time.sleep(0.05)
        server.delivered, deliver = [], pool.deliver
        monkeypatch.setattr(pool, "deliver", lambda outcome: server.delivered.append(deliver(outcome)))
        return server

    return start


def bundles(server, project):
    def timeless(run):
        return {name: value for name, value in run.items() if name not in ("created_at", "updated_at")}

    runs = server.get("/runs", project_id=project, limit=1000)
    return [
        (timeless(run), server.get(f"/runs/{run['id']}", project_id=project)["spans"]) for run in runs[::4]
    ]


def test_a_worker_stores_what_the_server_would_and_is_not_missed(serve, busy):
    config = {"processors": {"redaction": {"patterns": {"mine": "user-1[0-9]"}, "hash_key": "k" * 32}}}
    alone, helped = serve({"service": {"workers": 0}, **config}), busy(config)
    for server in (alone, helped):
        server.http.put("/api/v1/projects/quiet/content-policy", json={"store": False})
        for project in ("full", "quiet"):
            for body in BODIES:
                server.send_otlp(body, headers={"x-spanreel-project": project})
    assert len(helped.delivered) == 10
    for project in ("full", "quiet"):
        assert bundles(helped, project) == bundles(alone, project)
    assert helped.get("/runs", person_id="user-12")[0]["person_id"].startswith("hashed_")
    assert 'spanreel_redactions_total{rule="identity"}' in helped.http.get("/metrics").text

    garbage = helped.http.post(
        "/v1/traces", content=b"\xff" * 10**5, headers={"Content-Type": "application/x-protobuf"}
    )
    assert garbage.status_code == 400
    [worker] = own_workers()
    worker.kill()
    for body in BODIES:
        helped.send_otlp(body, headers={"x-spanreel-project": "after"})
    assert helped.get("/stats", project_id="after")["spans"] == 640


def test_a_worker_lets_no_key_write_beyond_its_projects_and_ends_with_the_server(busy):
    keys = [key_entry("admin", "admin"), key_entry("narrow", "traces:write", projects=["a", "b"])]
    server = busy({"auth": {"keys": keys}}, {"Authorization": "Bearer admin"})
    headers = {"Content-Type": "application/x-protobuf"}
    assert server.client("narrow").post("/v1/traces", content=BODIES[1], headers=headers).status_code == 403
    assert server.client("admin").get("/api/v1/projects").json() == ["warm-up"]
    started = own_workers()
    server.stop()
    assert (len(started), psutil.wait_procs(started, 30)[1]) == (1, [])
