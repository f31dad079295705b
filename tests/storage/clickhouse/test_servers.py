"""Whole servers on ClickHouse, reached over HTTP."""

import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

from spanreel.model.errors import ConfigError, TryAgain
from spanreel.storage.clickhouse.address import parse_address
from spanreel.storage.clickhouse.store import ClickHouseStore
from tests.replay.rig import Project, counters, ending
from tests.replay.targets import scripted_agent
from tests.servers import run_cli, running, spawned
from tests.storage.clickhouse.front import PASSWORD, config, front
from tests.storage.engines import new_database
from tests.storage.records import batch, span

FRAMEWORKS = sorted((Path(__file__).parents[2] / "fixtures/frameworks").iterdir())


def listed(server):
    arrival = ("created_at", "updated_at", "created_ns", "updated_ns")
    return [{k: v for k, v in run.items() if k not in arrival} for run in server.get("/runs", limit=500)]


def written(path, settings):
    path.write_text(yaml.safe_dump(settings))
    return path


def test_two_processes_fed_the_captures_agree_with_one_server_on_duckdb(url, server, tmp_path):
    requests = [
        (path.read_bytes(), "logs" if path.name.startswith("logs") else "traces")
        for folder in FRAMEWORKS
        for path in sorted(folder.glob("*[0-9].*"))
    ]
    file = written(tmp_path / "config.yml", config(url))
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        pair = list(pool.map(lambda n: stack.enter_context(spawned(tmp_path / n, "--config", file)), "ab"))
        sent = requests[::-1] + requests[::5]
        list(pool.map(lambda n: pair[n % 2].send_otlp(*sent[n]), range(len(sent))))
        pair[0].process.kill()
        for request in requests:
            server.send_otlp(*request)
        expected = listed(server)
        assert len(expected) > len(FRAMEWORKS)
        assert listed(pair[1]) == expected
        for path in ("/sessions", "/stats"):
            assert pair[1].get(path) == server.get(path)


def test_a_session_replays_and_its_policy_reaches_another_collector(url, tmp_path):
    with (
        running(tmp_path / "a", config(url)) as replaying,
        running(tmp_path / "b", config(url)) as collecting,
        scripted_agent() as agent,
    ):
        Project(collecting, "p").record()
        project = Project(replaying, "p").policy(export=True).register(agent.url)
        result = project.replay()
        assert (ending(result), counters(result), result["turns_matched"]) == (
            ("COMPLETED", None),
            (3, 3, 3),
            3,
        )
        project.policy(store=False)
        Project(collecting, "p").record(["Keep this out"], session="later")
        assert [run["user_text"] for run in replaying.get("/runs", session_key="later")] == [None]


def test_the_writer_knows_how_many_requests_the_server_is_working_on(url, tmp_path):
    with running(tmp_path, config(url)) as server:
        in_progress = server.backend.store._writer.commits._requests_in_progress
        admission = server.backend.collector.admission
        with admission.hold(1), admission.hold(1):
            assert in_progress() == 2
        assert in_progress() == 0


def test_erasure_and_reprocessing_work_through_a_server(url, tmp_path):
    with running(tmp_path, config(url)) as server:
        project = Project(server, "p").record(["Mine"], person="ann")
        project.record(["Theirs"], session="other", person="bob")
        for command in (project.cli("erase", "--person", "ann"), server.cli("reprocess")):
            assert command.exit_code == 0, command.output
        assert [run["user_text"] for run in server.get("/runs")] == ["Theirs"]
        assert not server.backend.store.holds_erased_bytes()
        assert "BACKUP DATABASE" in server.cli("backup", tmp_path / "backup").output


def test_senders_are_told_to_retry_while_the_engine_is_away_also_from_the_start(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    body = next(FRAMEWORKS[0].glob("*[0-9].*")).read_bytes()
    kind = {"Content-Type": "application/json" if body.startswith(b"{") else "application/x-protobuf"}
    with new_database() as address, front() as engine:
        engine.down = True
        with running(tmp_path, config(engine.url(address.database))) as server:
            for _ in range(2):
                answer = server.http.post(f"{server.otlp_http}/v1/traces", content=body, headers=kind)
                assert (answer.status_code, server.http.get("/api/v1/runs").status_code) == (503, 503)
                assert "Can't reach ClickHouse at http://127.0.0.1" in answer.text
                engine.down = False
                server.send_otlp(body)
                assert server.get("/runs")
                engine.down = True
    assert PASSWORD[-4:] not in caplog.text.replace(str(engine.server_port), "") + answer.text


def test_an_engine_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr("spanreel.storage.clickhouse.database._PROMPT_SECONDS", 1)
    monkeypatch.setattr("spanreel.storage.clickhouse.summaries._IDLE_SECONDS", 60)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = parse_address(f"http://127.0.0.1:{silent.getsockname()[1]}", tmp_path)
        with closing(ClickHouseStore(address)) as store, pytest.raises(TryAgain, match="Can't reach"):
            store.write(batch(span("r")))


def test_a_wrong_password_stops_the_start_and_is_not_repeated(tmp_path):
    with (
        front() as engine,
        pytest.raises(ConfigError, match="Check the user and password") as error,
        running(tmp_path, config(engine.url("any", "hunter" + "2"))),
    ):
        pass
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "tcp://u:hunter2@db:9000/x"}, "url must be"),
        ({"url": "https://u:hun/ter2@db/x"}, "url must be"),
        ({"url": "https://u:12/hunter2@db/x"}, "url must be"),
        ({"url": "https://u:hunter2#@db/x"}, "url must be"),
        ({"url": "https://u:hunter2@db/a`b"}, "database's name"),
        ({"url": "chdb:"}, "name a folder"),
        ({"url": "https://u:hunter2@db", "cluster_name": "main"}, "ReplicatedMergeTree"),
        ({"url": "https://u:hunter2@db", "ca_file": "absent.pem"}, "no file absent.pem"),
    ],
)
def test_a_bad_setting_is_explained_without_the_password(tmp_path, settings, message):
    file = written(tmp_path / "c.yml", config("") | {"exporters": {"clickhouse": settings}})
    result = run_cli("config", "check", file)
    assert (result.exit_code, message in result.output, "ter2" in result.output) == (2, True, False)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("spanreel.exporters.clickhouse.find_spec", lambda name: None)
    result = run_cli("config", "check", written(tmp_path / "c.yml", config("https://db")))
    assert "pip install clickhouse-connect" in result.output


def test_an_engine_in_a_folder_keeps_what_was_acknowledged_before_a_kill(spawn, tmp_path):
    file = written(tmp_path / "c.yml", config("chdb:engine"))
    first = spawn("--config", file, data_dir=tmp_path / "data")
    Project(first, "p").record(["Hello"])
    first.process.kill()
    first.process.wait()
    second = spawn("--config", file, data_dir=tmp_path / "data")
    assert [run["user_text"] for run in second.get("/runs")] == ["Hello"]
    second.process.terminate()
    assert second.process.wait() == 0
