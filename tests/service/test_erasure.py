"""Deleting a run and erasing a person."""

import json
import os
import socket
import threading
import time

import pytest

from spanreel.model.batch import Declaration, Resource
from spanreel.model.errors import TryAgain
from spanreel.service.maintenance import needs_purge
from tests.replay.rig import PERSON, Project
from tests.replay.targets import scripted_agent
from tests.servers import key_entry, run_cli
from tests.service.stored import all_text, deleted_rows, ids, put, turn
from tests.storage.records import call, span

WORDS = "my-rare-diagnosis"


def erase(server, person, client=None, **params):
    return (client or server.http).delete(f"/api/v1/persons/{person}", params=params)


def test_everything_of_a_person_leaves_the_files_and_nothing_of_anyone_else(server):
    put(server, turn("own", "ann-7f3", resource=Resource({"host.name": "laptop-of-hers"})))
    put(
        server,
        *(turn("own", "ann-7f3", "chat-7f3", WORDS), call("own", response="resp-1", said=WORDS)),
        turn("same-session", None, "chat-7f3", WORDS),
        turn("by-alias", "device-7f3", None, WORDS),
        *(
            turn("also-named", "bob", None, WORDS),
            span("also-named", "b", "root", attributes={"user.id": "ann-7f3"}),
        ),
        call("twin", parent=None, response="resp-1", said=WORDS),
        *(turn("copy", words=WORDS), Declaration("p", "copy", "d", copy_of="own")),
        *(turn("copy-of-copy", words=WORDS), Declaration("p", "copy-of-copy", "d", copy_of="copy")),
        *(turn("bobs", "bob", "chat-bob", "words-of-bob"), call("bobs", response="resp-1")),
        turn("anonymous"),
    )
    server.post("/persons/ann-7f3/aliases", {"project_id": "p", "alias": "device-7f3"})
    server.post("/runs/own/annotations", {"note": f"She said {WORDS}"})
    files = [server.data_dir / name for name in ("traces.duckdb", "control.duckdb")]
    assert erase(server, "device-7f3", dry_run=True).json()["runs"] == 7
    assert WORDS in all_text(server.data_dir)

    with files[0].open() as old_traces, files[1].open() as old_control:
        erased = json.loads(server.cli("erase", "--person", "device-7f3", "--json").stdout)
        assert [os.fstat(old.fileno()).st_nlink for old in (old_traces, old_control)] == [0, 0]

    counts = {"runs": 7, "spans": 9, "sessions": 1, "annotations": 1, "aliases": 1, "projects": ["p"]}
    assert erased.items() >= counts.items()
    assert "backups" in erased["unreached"][-1]
    text = all_text(server.data_dir)
    assert "words-of-bob" in text
    assert [part for part in (WORDS, "ann-7f3", "chat-7f3", "device-7f3", "laptop-of") if part in text] == []
    assert list(map(deleted_rows, files)) == [0, 0]
    put(server, span("own", "late", "root"))
    assert ids(server) == ["anonymous", "bobs"]
    again = server.cli("erase", "--person", "ann-7f3")
    assert (again.exit_code, "nothing was erased" in again.stderr) == (2, True)


def test_replays_lose_their_words_and_the_runs_they_caused_go_or_never_arrive(server):
    with scripted_agent() as agent:
        Project(server, "p").policy(export=True).record([WORDS, "Thanks"]).register(agent.url).replay()
        arrived, late = (request.headers["traceparent"].split("-")[1] for request in agent.posts)
    put(server, turn(arrived, words=WORDS, project="staging"), turn("other", project="staging"))
    erased = erase(server, PERSON, project_id="p").json()
    put(server, turn(late, words=WORDS, project="staging"))
    assert (erased["runs"], erased["replays"], erased["drive_attempts"]) == (3, 1, 2)
    assert ids(server) == ["other"]
    text = all_text(server.data_dir)
    assert (WORDS in text, PERSON in text) == (False, False)


def test_a_hashed_id_is_erased_by_what_the_sender_wrote(serve):
    server = serve({"processors": {"redaction": {"email": True}}})
    for name in ("a", "b"):
        server.post(
            "/traces", {"trace_id": name, "spans": [{"attributes": {"user.id": f"{name}@example.com"}}]}
        )
    assert server.cli("erase", "--person", "a@example.com").exit_code == 0
    assert ids(server) == ["b"]


def test_no_project_is_reached_unasked(serve):
    server = serve({"auth": {"keys": [key_entry("root", "admin"), key_entry("a", "admin", projects=["a"])]}})
    server.http, narrow = server.client("root"), server.client("a")
    put(server, *(turn(f"in-{project}", "ann", project=project) for project in "abcd"))
    refused = [
        erase(server, "ann"),
        erase(server, "ann", project="a"),
        erase(server, "ann", project_id="a", dryrun=True),
        erase(server, "ann", project_id="z"),
        erase(server, "ann", narrow, project_id="b"),
        erase(server, "ann", narrow, all_projects=True),
        narrow.delete("/api/v1/runs/in-b"),
        narrow.post("/api/v1/backup"),
        narrow.post("/api/v1/compact"),
    ]
    assert [answer.status_code for answer in refused] == [409, 400, 400, 404, 403, 403, 404, 403, 403]
    assert len(erase(server, "ann", narrow).json()["unreached"]) == 1
    assert "other projects: c, d" in erase(server, "ann", project_id="b").json()["unreached"][0]
    assert erase(server, "ann", all_projects=True).json()["projects"] == ["c", "d"]


def test_a_deleted_run_goes_alone_and_for_good(server):
    put(server, turn("gone", words=WORDS), turn("copy"), Declaration("p", "copy", "d", copy_of="gone"))
    erased = server.http.delete("/api/v1/runs/gone").json()
    put(server, turn("gone", words=WORDS))
    assert (erased["runs"], erased["spans"], erased["unreached"][0]) == (1, 1, "its imported copy copy")
    assert (ids(server), WORDS in all_text(server.data_dir)) == (["copy"], False)
    assert server.http.delete("/api/v1/runs/gone").status_code == 404


@pytest.mark.parametrize("failing", ["delete", "compact"])
def test_an_interrupted_erasure_can_be_run_again(server, monkeypatch, failing):
    put(server, turn("own", "ann", "chat", WORDS), turn("same-session", None, "chat", WORDS))
    real, calls = getattr(server.backend.store, failing), []

    def fail(*arguments, **options):
        calls.append(arguments)
        if failing == "compact" or len(calls) > 1:
            raise TryAgain("The disk is full.")
        return real(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr("spanreel.service.erasure._STEP_RUNS", 1)
        patch.setattr(server.backend.store, failing, fail)
        assert erase(server, "ann").status_code == 503
    assert erase(server, "somebody-else").status_code == 404
    assert erase(server, "ann").status_code == 200
    assert WORDS not in all_text(server.data_dir)


def test_the_next_start_purges_what_was_left(serve):
    first = serve()
    put(first, turn("gone", words=WORDS))
    assert first.http.delete("/api/v1/runs/gone?purge=false").status_code == 200
    assert first.http.delete("/api/v1/runs/gone?purge=false").status_code == 404
    first.stop()
    for leftover in ("backup-staging-x", "traces.duckdb.tmp"):
        (first.data_dir / leftover).mkdir()
        (first.data_dir / leftover / "copy").write_text(WORDS)
    second = serve(data_dir=first.data_dir)
    while needs_purge(second.backend):
        time.sleep(0.05)
    assert WORDS not in all_text(first.data_dir)


def test_ingest_and_reads_go_on_meanwhile(server):
    put(server, *(turn(f"theirs-{n}", f"person-{n}") for n in range(3)))
    stop, answers = threading.Event(), []

    def send():
        while not stop.is_set():
            answers.append(server.http.post("/api/v1/traces", json={}).status_code)
            answers.append(server.http.get("/api/v1/runs").status_code)

    sender = threading.Thread(target=send)
    sender.start()
    erased = [erase(server, f"person-{n}").status_code for n in range(3)]
    stop.set()
    sender.join()
    assert {*erased, *answers} == {200}
    assert server.get("/stats")["runs"] == len(answers) // 2


def test_erasing_never_makes_a_store(tmp_path):
    assert run_cli("erase", "--person", "ann", "--data-dir", tmp_path / "none").exit_code == 2
    assert not (tmp_path / "none").exists()


def test_an_exporters_queue_is_erased_and_what_it_sent_is_named(serve):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        exporter = {"endpoint": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        pipeline = {"receivers": ["otlp", "trace_v1"], "exporters": ["duckdb", "otlp_http"]}
        server = serve({"exporters": {"otlp_http": exporter}, "service": {"pipelines": {"traces": pipeline}}})
        trace = {"trace_id": "own", "spans": [{"attributes": {"user.id": "ann", "said": WORDS}}]}
        server.post("/traces", trace)
        assert sum(queued(server)) > 0
        assert "otlp_http" in erase(server, "ann").json()["unreached"][0]
        server.http.post("/api/v1/traces", json=trace)
        assert (sum(queued(server)), WORDS in all_text(server.data_dir)) == (0, False)
        server.stop()


def queued(server):
    lines = server.http.get("/metrics").text.splitlines()
    return [float(line.split()[-1]) for line in lines if line.startswith("spanreel_export_queue_records")]
