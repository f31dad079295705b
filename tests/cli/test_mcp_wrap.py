"""`spanreel mcp wrap` as a process between real clients and servers."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

from spanreel.cli.connection import Target
from spanreel.cli.data_folder import DataFolder
from spanreel.cli.mcp_delivery import Delivery
from spanreel.cli.mcp_recording import Recording
from spanreel.cli.mcp_screen import Screen
from tests.cli.test_mcp_screen import DENY_DELETE, EXAMPLES, call
from tests.collector.receivers.proxy_rig import Upstream, closed_port, eventually, whole
from tests.servers import COMMAND, run_cli

TOOL_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_tool_server.py"))]
ANSWERS_ALL = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "fine"}]}
    print(json.dumps({"id": json.loads(line)["id"], "result": result}), flush=True)
"""


def use_toolbox(url, mode, then):
    """Returns what `then` does, which is called while the client is still connected."""
    arguments = ["mcp", "wrap", "--url", url, "--project", "shop", "--policy", str(EXAMPLES / "policy.yml")]
    wrapped = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *arguments, "--", *TOOL_SERVER])
    progress = []

    async def note(done, total, message):
        progress.append((done, total))

    async def use():
        async with Client(wrapped, mode=mode) as client:
            assert len((await client.list_tools()).tools) == 5
            async with anyio.create_task_group() as calls:
                calls.start_soon(client.call_tool, "read_when_released")
                await anyio.sleep(0.05)
                await client.call_tool("read_and_release", progress_callback=note)
            assert progress == [(1, 2)]
            large = await client.call_tool("read_large", {"size": 700_000})
            assert large.content[0].text == "é word " * 700_000
            assert (await client.call_tool("read_broken")).is_error
            denied = await client.call_tool("write_file", {"path": "/srv/project/.env"})
            assert denied.is_error and "credentials are off limits" in denied.content[0].text
            allowed = await client.call_tool("write_file", {"path": "/srv/project/a.py"})
            assert allowed.content[0].text == "/srv/project/a.py"
            return await anyio.to_thread.run_sync(then)

    return anyio.run(use)


def test_the_official_client_and_server_work_through_it_and_are_recorded(server):
    def stored():
        return [run for run in server.get("/runs") if run["tool_calls"] == 6 and run["status"] == "ok"]

    [run] = use_toolbox(server.url, "auto", lambda: eventually(stored))
    assert (run["name"], run["project_id"], run["failure_tag"]) == ("mcp toolbox", "shop", "policy_block")
    bundle = server.get(f"/runs/{run['id']}")
    calls = [span for span in bundle["spans"] if span["name"] == "tool.call"]
    assert [span["status"] for span in calls] == ["ok", "ok", "ok", "error", "blocked", "ok"]
    assert calls[2]["attributes"]["gen_ai.tool.call.result"] == "é word " * 700_000
    decisions = [event["attributes"] for event in bundle["events"] if event["name"] == "policy.decision"]
    assert [each["action"] for each in decisions] == ["allow"] * 4 + ["deny", "allow"]


def test_they_work_with_the_older_handshake_and_the_collector_down():
    with closed_port() as holder:
        assert use_toolbox(f"http://127.0.0.1:{holder.getsockname()[1]}", "legacy", lambda: "done") == "done"


@contextmanager
def wrapped(script, *options):
    line = [*COMMAND, "mcp", "wrap", *map(str, options), "--", sys.executable, "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(line, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, line):
    process.stdin.write(line + b"\n")
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def test_bytes_stderr_and_the_exit_code_pass_and_no_store_is_made_without_a_call(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANREEL_API_KEY", "ours")
    script = (
        "import os, sys; sys.stdout.buffer.write(sys.stdin.buffer.read());"
        "print('key', os.environ.get('SPANREEL_API_KEY'), file=sys.stderr); sys.exit(7)"
    )
    sent = b'{ "id" : 1.50, "method":"ping" }\r\n\nnot json \xff\n[]\n{"no": "newline"}'
    with wrapped(script, "--data-dir", tmp_path / "data") as process:
        assert (*process.communicate(sent), process.returncode) == (sent, b"key None\n", 7)
    assert not (tmp_path / "data").exists()


def test_a_signal_reaches_the_server_and_its_death_is_passed_back(server):
    with wrapped(
        "import time; input(); print('{}', flush=True); time.sleep(60)", "--url", server.url
    ) as process:
        ask(process, call("hang"))
        eventually(lambda: [run for run in server.get("/runs") if run["status"] == "running"])
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    [run] = eventually(lambda: server.get("/runs", status="error"))
    assert run["failure_tag"] == "tool_error"


def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_exit():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        wrapped(ANSWERS_ALL, "--url", f"127.0.0.1:{silent.getsockname()[1]}") as process,
    ):
        ask(process, call("read", 1))
        with silent.accept()[0]:
            assert ask(process, call("read", 2))["id"] == 2
            out, errors = process.communicate(timeout=30)
    assert (out, process.returncode) == (b"", 0) and b"2 tool call(s) were not recorded" in errors


def test_with_no_server_the_folder_is_opened_only_briefly_and_record_mode_blocks_nothing(tmp_path):
    folder, policy = DataFolder(tmp_path / "data"), tmp_path / "policy.yml"
    policy.write_text(DENY_DELETE + "mode: record")
    with wrapped(ANSWERS_ALL, "--data-dir", folder.path, "--policy", policy, "--person", "p1") as process:
        assert ask(process, call("delete", 1))["result"]["content"][0]["text"] == "fine"
        eventually(lambda: list(folder.path.glob("*.duckdb")) and folder.owner() is None)
        [run] = json.loads(run_cli("runs", "list", "--json", "--data-dir", folder.path).stdout)
        ask(process, call("read", 2))
        assert process.communicate() == (b"", b"")
    bundle = json.loads(run_cli("runs", "show", run["id"], "--json", "--data-dir", folder.path).stdout)
    run = bundle["run"]
    assert (run["status"], run["failure_tag"], run["tool_calls"], run["person_id"]) == ("ok", None, 2, "p1")
    assert bundle["events"][0]["attributes"]["would_deny"] is True


def test_a_command_that_cannot_start_is_named():
    result = run_cli("mcp", "wrap", "--", "/no/such/server")
    assert result.exit_code == 2 and "Can't start /no/such/server" in result.stderr


def record_calls(delivery, *arguments):
    recording = Recording(delivery.submit, "server", None, None)
    for id, each in enumerate(arguments):
        Screen(None, recording).check(call("log_in", id, **each))
        recording.answered(json.dumps({"id": id, "result": {"content": []}}).encode())


def test_spans_are_redacted_before_they_leave_and_sent_again_after_an_outage():
    secret = "hunter" + "2hunter2"
    with Upstream() as collector:
        collector.will(whole({"error": {"code": "unavailable", "message": "Busy."}}, 503), {})
        delivery = Delivery(Target(url=collector.url))
        record_calls(delivery, {"user": "a", "password": secret})
        eventually(lambda: len(collector.requests) == 2)
        delivery.close()
    sent = collector.requests[1].body.decode()
    assert "log_in" in sent and "REDACTED" in sent and secret not in sent


@pytest.mark.parametrize(
    ("waiting", "request_limit", "why"), [(50_000, 10**7, "waiting"), (10**7, 50_000, "the server's limit")]
)
def test_a_value_past_a_limit_is_replaced_by_a_note(serve, waiting, request_limit, why):
    server = serve({"limits": {"max_request_bytes": request_limit}})
    delivery = Delivery(Target(url=server.url), waiting)
    record_calls(delivery, {"text": "short"}, {"text": "long " * 20_000})
    [run] = eventually(lambda: [run for run in server.get("/runs", status="ok") if run["tool_calls"] == 2])
    delivery.close()
    spans = server.get(f"/runs/{run['id']}")["spans"][1:]
    short, long = (span["attributes"]["gen_ai.tool.call.arguments"] for span in spans)
    assert short == '{"text":"short"}' and long.startswith("[TRUNCATED: 100,011 characters") and why in long


def test_only_serve_needs_the_mcp_package():
    script = "import sys; sys.modules['mcp'] = None; from spanreel.cli.main import main; main()"

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", script, "mcp", *arguments], input=b"x\n", capture_output=True
        )

    assert run("wrap", "--", sys.executable, "-c", "print(input())").stdout == b"x\n"
    serve = run("serve")
    assert (serve.returncode, serve.stdout) == (2, b"") and b"pip install mcp" in serve.stderr
