"""`spanreel serve` and `spanreel demo` as real processes."""

import signal
import socket
import stat
import subprocess

import pytest

from tests.servers import COMMAND, FREE_PORTS, run_cli


def test_a_start_says_where_to_look_and_sigterm_ends_it_cleanly(spawn, tmp_path):
    folder = tmp_path / "new" / "data"
    server = spawn(data_dir=folder, stderr=subprocess.PIPE)
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT={server.otlp_http}" in server.banner
    assert server.http.get("/healthz").status_code == 200
    server.post("/traces", {"trace_id": "kept"})
    assert "kept" in run_cli("runs", "list", "--data-dir", folder).output

    second = subprocess.run(
        [*COMMAND, "serve", "--data-dir", folder, *FREE_PORTS], capture_output=True, text=True
    )
    assert (second.returncode, second.stderr.count("\n")) == (2, 1)
    assert f"{server.url} (process {server.process.pid})" in second.stderr
    assert [
        path.name for path in [folder, *folder.iterdir()] if stat.S_IMODE(path.stat().st_mode) & 0o077
    ] == []

    server.process.send_signal(signal.SIGTERM)
    assert (server.process.wait(30), server.process.stderr.read()) == (0, "")
    assert not (folder / "server.json").exists()
    assert "kept" in run_cli("runs", "list", "--data-dir", folder).output


@pytest.mark.parametrize("flag", ["--port", "--otlp-grpc-port", "--otlp-http-port"])
def test_a_taken_port_gets_one_line_with_the_remedy(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        line = [*COMMAND, "serve", "--data-dir", tmp_path, *FREE_PORTS, flag, port]
        result = subprocess.run(line, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"Port {port}" in result.stderr
    assert flag in result.stderr


def test_reading_never_creates_a_store(tmp_path):
    result = run_cli("runs", "list", "--data-dir", tmp_path / "absent")
    assert (result.exit_code, "no Spanreel data" in result.output) == (2, True)
    assert not (tmp_path / "absent").exists()


def test_a_command_with_no_server_redacts_as_the_folders_last_server_did(spawn, tmp_path):
    (config := tmp_path / "config.yml").write_text("processors: {redaction: {email: true}}")
    (trace := tmp_path / "t.json").write_text(
        '{"trace_id": "r", "attributes": {"to": "a@example.com"}, "spans": []}'
    )
    server = spawn("--config", config)
    server.process.kill()
    server.process.wait()
    assert run_cli("replay", "import", trace, "--data-dir", server.data_dir).exit_code == 0
    exported = run_cli("replay", "export", "r", "--format", "json", "--data-dir", server.data_dir).output
    assert "[REDACTED:email]" in exported


def test_the_demo_leaves_runs_to_look_at_and_a_regression_to_find(spawn):
    first = spawn(command="demo")
    runs = first.get("/runs", limit=1000)
    tags = {run["failure_tag"] for run in runs}
    assert tags == {None, "loop", "timeout", "rate_limit", "policy_block", "tool_error"}
    assert all(run["total_cost_micros"] for run in runs if run["status"] == "ok")
    assert not first.get("/runs", q="4242 4242", deep=True)
    first.process.terminate()
    assert first.process.wait(30) == 0

    demo = spawn(command="demo", data_dir=first.data_dir)
    assert demo.get("/stats")["runs"] == len(runs)
    replay = [
        "replay",
        "session",
        "pannier-order",
        "--confirm-real-person-content-export",
        "--data-dir",
        demo.data_dir,
    ]
    assert run_cli(*replay, "--agent", "support-unchanged").exit_code == 0
    regressed = run_cli(*replay, "--agent", "support-regressed")
    assert (regressed.exit_code, "14" in regressed.output) == (1, True)
