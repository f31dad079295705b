"""Retention, compaction and backups."""

import base64
import gzip
import json
import random
import stat
import tarfile
import time

from spanreel.model.batch import Pin, Span
from spanreel.service.retention import Retention
from tests.replay.rig import SECRET, Project
from tests.servers import run_cli
from tests.service.stored import all_text, ids, put, turn
from tests.storage.records import span

DAY = 86_400


def bulky(number):
    noise = base64.b64encode(random.Random(number).randbytes(500_000)).decode()
    return span(f"r{number:02}", at=number - 100, attributes={"noise": noise})


def test_nothing_is_deleted_by_default(server):
    put(server, span("old", at=-3000 * DAY))
    Retention(server.backend).enforce()
    assert ids(server) == ["old"]


def test_age_spares_pinned_runs_and_those_still_active(serve):
    server = serve({"retention": {"max_age_days": 7, "check_every_seconds": 0.05}})
    put(
        server,
        turn("old", words="expired-words", at=-8 * DAY),
        *(span("pinned", at=-8 * DAY), Pin("p", "pinned", True)),
        span("long", at=-8 * DAY, seconds=2 * DAY),
        span("new", at=-6 * DAY),
        Span("p", "no-clock", "root", None, "work", 5, 6),
    )
    while "spanreel_compaction_seconds" not in (metrics := server.http.get("/metrics").text):
        time.sleep(0.05)
    assert 'spanreel_retention_deleted_runs_total{reason="age"} 1.0' in metrics
    assert ids(server) == ["long", "new", "no-clock", "pinned"]
    assert "expired-words" not in all_text(server.data_dir)


def test_size_takes_the_oldest_and_gives_the_space_back(serve):
    server = serve({"retention": {"max_size_mb": 9}})
    with server.backend.control.upkeep:
        put(server, *map(bulky, range(20)), Pin("p", "r00", True))
        Retention(server.backend).enforce()
    pinned, *newest = ids(server)
    assert (pinned, newest) == ("r00", [f"r{number:02}" for number in range(20 - len(newest), 20)])
    assert 9 <= len(newest) < 17
    assert (server.data_dir / "traces.duckdb").stat().st_size < 9.5e6


def test_size_is_not_fooled_by_the_uncompressed_log(serve):
    server = serve({"retention": {"max_size_mb": 4}})
    put(server, *(span(f"r{number}", attributes={"text": "again " * 50_000}) for number in range(30)))
    Retention(server.backend).enforce()
    assert len(ids(server)) == 30


def test_compact_tells_the_sizes(server):
    put(server, *map(bulky, range(8)))
    server.backend.store.delete([("p", f"r{number:02}") for number in range(1, 8)], forever=False)
    sizes = json.loads(server.cli("compact", "--json").stdout)
    assert sizes["bytes_after"] < sizes["bytes_before"] - 2e6
    assert ids(server) == ["r00"]


def test_a_backup_restores_all_but_credentials(serve, tmp_path):
    config = {"processors": {"redaction": {"email": True}}}
    server, archive, folder = serve(config), tmp_path / "backup.tar", tmp_path / "restored"
    Project(server, "p").policy(export=True).register("https://agent.example", credential=SECRET)
    server.post("/traces", {"trace_id": "kept", "spans": [{"attributes": {"user.id": "a@example.com"}}]})
    put(server, span("erased"))
    server.http.delete("/api/v1/runs/erased?purge=false")
    assert server.cli("backup", archive).exit_code == 0
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert SECRET.encode() not in archive.read_bytes()
    assert not list(server.data_dir.glob("backup*"))

    whole, damaged = archive.read_bytes(), tmp_path / "damaged.tar"
    with tarfile.open(archive) as opened:
        between_members = opened.getmember("traces.duckdb").offset
    for content in (b"", b"notes", whole[:between_members], whole[:-5000], gzip.compress(whole)[:-200]):
        damaged.write_bytes(content)
        assert "not a whole" in run_cli("backup", "--restore", damaged, "--data-dir", folder).stderr
    assert "left alone" in server.cli("backup", server.data_dir / "traces.duckdb").stderr
    assert "in use" in run_cli("backup", "--restore", archive, "--data-dir", server.data_dir).stderr
    assert run_cli("backup", "--restore", archive, "--data-dir", folder).exit_code == 0
    assert "already holds" in run_cli("backup", "--restore", archive, "--data-dir", folder).stderr

    restored = serve(config, folder)
    put(restored, span("erased"))
    assert ids(restored) == ids(restored, person_id="a@example.com") == ["kept"]
    assert restored.get("/runs/kept") == server.get("/runs/kept")
    assert [agent["name"] for agent in restored.get("/assets")] == ["candidate"]
    assert restored.get("/projects/p/content-policy") == server.get("/projects/p/content-policy")
