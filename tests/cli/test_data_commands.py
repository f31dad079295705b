"""The commands that read and move data, against a server and without one."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from spanreel.cli import runs as runs_command
from spanreel.cli.table import Column, print_table
from spanreel.storage.views import VIEW_NAMES
from spanreel.webui.run_query import FILTER_NAMES
from tests.servers import COMMAND, key_entry, run_cli, running
from tests.service.files import (
    FRAMEWORKS,
    SAMPLES,
    START,
    lines,
    logs_request,
    otlp_span,
    spans_request,
    trace_id,
    turn,
)

HOSTILE = "[bold]x[/] \x1b[2J\x9b\nnext"
ESCAPED = "[bold]x[/] \\x1b[2J\\x9b"
SECOND = 10**9


def task(run_id, *tools, status="ok", at=0):
    start = START + at * SECOND
    usage = {"gen_ai.request.model": "home-made", "input_tokens": 1200, "output_tokens": 30}
    spans = [{"span_id": "plan", "name": "gen_ai.request", "attributes": usage}]
    for name, path, *failure in tools:
        span = {"span_id": name, "name": "tool.call", "attributes": {"tool.name": name, "path": path}}
        if failure:
            cause = {"exception.type": "TimeoutError", "exception.message": failure[0]}
            span |= {"status": "error", "events": [{"name": "exception", "attributes": cause}]}
        spans.append(span | ({"parent_span_id": "plan"} if name == "read" else {}))
    for offset, span in enumerate(spans):
        span |= {"start_ns": start + offset * SECOND, "duration_ms": 500}
    return {"trace_id": run_id, "task_id": "tidy", "status": status, "spans": spans}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        server.post("/traces", task("good", ("read", "a.py"), ("write", "a.py")))
        server.post("/traces", task("same", ("read", "a.py"), ("write", "a.py"), at=-9))
        server.post(
            "/traces", task("bad", ("read", "b.py"), ("fetch", "c", "too slow"), status="error", at=9)
        )
        span = {"span_id": "s", "name": HOSTILE, "attributes": {HOSTILE: HOSTILE, "input.value": HOSTILE}}
        named = dict.fromkeys(("trace_id", "name", "session_key", "person_id", "status"), HOSTILE)
        server.post("/traces", named | {"spans": [span]}, project_id="odd")
        server.send_capture(FRAMEWORKS / "google-adk-v1", {"x-spanreel-project": "talk"})
        yield server


def cells(result):
    assert result.exit_code == 0, result.output
    return [re.split(" {2,}", line.strip()) for line in result.stdout.splitlines()]


def test_runs_are_listed_one_to_a_line_with_unpriced_calls_beside_the_cost(filled):
    head, *rows = cells(filled.cli("runs", "list", "--task", "tidy"))
    listed = [dict(zip(head, row, strict=True)) for row in rows]
    assert [run["ID"] for run in listed] == ["bad", "good", "same"]
    assert [listed[0][name] for name in ("STATUS", "TOKENS", "COST")] == [
        "error:timeout",
        "1,230",
        "$0 +1 unpriced",
    ]


def test_every_filter_of_the_api_is_an_option_and_a_limit_says_what_it_left_out(filled):
    assert set(FILTER_NAMES) - {option.name for option in runs_command.list_runs.params} == {"project_id"}

    def ids(*options):
        return [run["id"] for run in json.loads(filled.cli("runs", "list", "--json", *options).stdout)]

    assert ids("--failed-tool", "fetch", "--unpriced", "--since", "2027-01-01") == ["bad"]
    assert ids("--id", "good", "--id", "same", "--order", "asc") == ["same", "good"]
    assert ids("--attr", "path=b.py") == ids("-q", "too slow", "--deep") == ["bad"]
    assert ids("-n", 0) == [run["id"] for run in filled.get("/runs")]
    assert "There are more runs" in filled.cli("runs", "list", "-n", 1).stderr
    nothing = filled.cli("runs", "list", "--tag", "loop")
    assert (nothing.exit_code, nothing.stdout, nothing.stderr) == (0, "", "No runs match.\n")


def test_a_run_shows_why_it_failed_and_its_tree(filled):
    shown = filled.cli("runs", "show", "bad").stdout
    assert re.search(r"^Failure +timeout, by the rule \S+, in tool.call \(span fetch\)$", shown, re.M)
    assert re.search(r"^Cause +TimeoutError: too slow$", shown, re.M)
    tree = [line.partition(" (")[0].partition("  ")[0] for line in shown.splitlines()[-4:]]
    assert tree == ["agent.run", "├ gen_ai.request", "│ └ tool.call", "└ tool.call"]
    assert "1 span below --depth" in filled.cli("runs", "show", "bad", "--depth", 1).stderr
    assert ["path", "c"] in cells(filled.cli("runs", "show", "bad", "--span", "fetch"))
    assert json.loads(filled.cli("runs", "show", "bad", "--json").stdout) == filled.get("/runs/bad")


def test_a_deep_chain_and_a_cycle_show_each_span_once_on_short_lines(filled):
    chain = [{"span_id": f"s{n}", "parent_span_id": f"s{n - 1}" if n else None} for n in range(1500)]
    cycle = [{"span_id": "x", "parent_span_id": "y"}, {"span_id": "y", "parent_span_id": "x"}]
    filled.post("/traces", {"trace_id": "deep", "spans": chain + cycle}, project_id="deep")
    tree = filled.cli("runs", "show", "deep").stdout.partition("\n\n")[2].splitlines()[1:]
    assert len({line.split()[-1] for line in tree}) == len(tree) == 1503
    assert max(map(len, tree)) < 120


def test_a_comparison_shows_the_first_divergence_and_exits_with_whether_there_is_one(filled):
    same, different = filled.cli("runs", "compare", "good", "same"), filled.cli("runs", "compare", "bad")
    assert (same.exit_code, different.exit_code) == (0, 1)
    assert "same steps" in same.stdout
    assert "known-good run good" in different.stderr
    assert re.search(
        r'First divergence: tool.call#1 \(read\) changed\n.*left +{"path":"a.py"}\n.*"b.py"', different.stdout
    )
    assert filled.cli("runs", "compare", "good", "bad", "--json").exit_code == 1
    missing = filled.cli("runs", "compare", "good", "none")
    assert missing.exit_code == 2 and "no run with that id" in missing.stderr


@pytest.mark.parametrize(
    "command",
    [
        ("runs", "list"),
        ("runs", "show", HOSTILE),
        ("runs", "show", HOSTILE, "--span", "s"),
        ("runs", "compare", HOSTILE, HOSTILE, "--all"),
        ("runs", "pin", HOSTILE),
        ("sessions", "list"),
        ("sessions", "show", HOSTILE),
        ("stats", "--group-by", "person"),
        ("sql", "SELECT name FROM spans"),
    ],
)
def test_markup_and_escapes_in_recorded_text_stay_text(filled, command):
    plain, as_json = (
        filled.cli(*command, "--project", "odd", *more, color=True) for more in ((), ("--json",))
    )
    assert ESCAPED in plain.stdout
    assert json.dumps(HOSTILE) in json.dumps(json.loads(as_json.stdout))
    assert not re.search("[\x1b\x9b]", plain.output + as_json.output)
    assert not re.search("^next", plain.stdout, re.M)


@pytest.mark.parametrize(("room", "titles"), [(30, ["ID", "TEXT"]), (120, ["ID", "EXTRA", "TEXT"])])
def test_a_table_fits_a_terminal_without_cutting_an_id(monkeypatch, capsys, room, titles):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(room))
    monkeypatch.setenv("NO_COLOR", "1")
    print_table([Column("ID"), Column("EXTRA", spare=1), "TEXT"], [["0123456789abcd", "more", "日本語" * 40]])
    head, row = capsys.readouterr().out.splitlines()
    assert head.split() == titles
    assert row.startswith("0123456789abcd ") and row.endswith("…") and cell_len(row) == room


def test_sessions_are_listed_shown_and_pinned(filled):
    [head] = filled.get("/sessions", project_id="talk")
    key, session = head["session_key"], filled.get(f"/sessions/{head['session_key']}")
    filled.post("/traces", turn("whole", 1), project_id="replayable")
    assert len(cells(filled.cli("sessions", "list"))) == 4
    assert [row[0] for row in cells(filled.cli("sessions", "list", "--replayable"))] == ["KEY", "whole"]
    shown = filled.cli("sessions", "show", key).stdout
    assert re.findall(r"^Turn (\d+)", shown, re.M) == [str(each["index"] + 1) for each in session["turns"]]
    assert session["turns"][0]["user_text"].splitlines()[0] in shown
    assert filled.cli("sessions", "pin", key).exit_code == 0
    assert filled.get(f"/sessions/{key}")["pinned"]


def test_stats_total_and_group(filled):
    shown = cells(filled.cli("stats", "--task", "tidy", "--group-by", "model"))
    assert ["Runs", "3, of which 1 failed (33.3%)"] in shown and ["Cost", "$0 +3 unpriced"] in shown
    assert shown[-1] == ["home-made", "3", "1", "3", "3,600", "90", "$0 +3 unpriced"]
    assert filled.cli("stats", "--group-by", "colour").exit_code == 2


def test_sql_gives_a_table_json_or_csv_that_a_spreadsheet_takes_as_data(filled):
    query = (
        """SELECT '=cmd()' AS "@a", -5 AS n, 9223372036854775807 AS big, NULL AS none, ' +1,"x"' AS text"""
    )
    assert cells(filled.cli("sql", query))[1][:4] == ["=cmd()", "-5", "9223372036854775807", "NULL"]
    assert (
        json.loads(filled.cli("sql", "-", "--json", input=query.encode("utf-16")).stdout)["rows"][0][2]
        == 2**63 - 1
    )
    assert list(csv.reader(io.StringIO(filled.cli("sql", query, "--csv").stdout))) == [
        ["'@a", "n", "big", "none", "text"],
        ["'=cmd()", "-5", "9223372036854775807", "", '\' +1,"x"'],
    ]
    assert "Only 10,000 rows" in filled.cli("sql", "SELECT * FROM range(10001)", "--csv").stderr
    assert filled.cli("sql", "DELETE FROM runs").exit_code == 2


def test_the_sql_manual_names_every_column_and_its_examples_run(filled):
    manual = (Path(__file__).parents[2] / "docs" / "sql.md").read_text("utf-8")
    for view in VIEW_NAMES:
        section = manual.partition(f"### `{view}`")[2].partition("\n#")[0]
        named = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|([^|]*)\|", section, re.M)))
        assert sorted(named) == sorted(filled.post("/sql", {"query": f"SELECT * FROM {view}"})["columns"]), (
            view
        )
    for example in re.findall(r"```sql\n(.*?)```", manual, re.S):
        assert filled.post("/sql", {"query": example})["rows"], example


def test_a_run_is_pinned_annotated_and_deleted_only_when_that_is_confirmed(filled):
    filled.post("/traces", {"trace_id": "a/../b"}, project_id="scratch")
    assert filled.cli("runs", "pin", "a/../b").exit_code == 0
    assert filled.cli("runs", "annotate", "a/../b", "--label", "odd", "--score", 0).exit_code == 0
    assert filled.cli("runs", "annotate", "a/../b", "--score", "nan").exit_code == 2
    assert filled.cli("runs", "delete", "a/../b").exit_code == 2
    shown = cells(filled.cli("runs", "show", "a/../b"))
    assert ["Run", "a/../b (pinned)"] in shown and ["Annotation", "odd, score 0"] in shown
    assert filled.cli("runs", "delete", "a/../b", "--yes").exit_code == 0
    assert filled.get("/runs", project_id="scratch") == []


def test_a_failed_export_spares_the_file_that_was_there(filled, tmp_path):
    file = tmp_path / "out"
    file.write_text("kept")
    assert filled.cli("replay", "export", "none", "--output", file).exit_code == 2
    assert "Can't write" in filled.cli("replay", "export", "good", "--output", tmp_path / "no" / "out").stderr
    assert (file.read_text(), list(tmp_path.iterdir())) == ("kept", [file])
    assert filled.cli("replay", "export", "good", "--format", "jsonl", "--output", file).exit_code == 0
    assert file.read_text() == filled.cli("replay", "export", "good", "--format", "jsonl").stdout


def test_several_files_are_one_import(filled, tmp_path):
    contents = {
        "older": spans_request(otlp_span(1, 2, parent=1)),
        "newer é": spans_request(otlp_span(1, 1)),
        "logs": logs_request(1, 2, "hello"),
        "bad": {"no": "traces"},
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(lines(content))
    files = [tmp_path / name for name in contents]
    refused = filled.cli("replay", "import", *files, "--project", "files")
    assert refused.exit_code == 2 and refused.stderr.startswith(f"Error: {files[-1]}: Line 1: ")
    assert cells(filled.cli("replay", "import", *files[:3], "--project", "files")) == [
        ["Imported 1 run with 2 spans and 1 event."],
        ["ID", "PROJECT"],
        [trace_id(1), "files"],
    ]


def test_with_no_server_a_session_moves_to_a_new_folder_and_is_read_there(filled, tmp_path):
    there = ("--data-dir", tmp_path / "data")
    assert run_cli("runs", "list", *there).exit_code == 2 and not (tmp_path / "data").exists()
    [head] = filled.get("/sessions", project_id="talk")
    file = filled.cli("sessions", "export", head["session_key"], "--format", "otel").stdout_bytes
    done = run_cli(
        "replay", "import", "-", "--json", *there, input=file + (SAMPLES / "bundle.json").read_bytes()
    )
    assert json.loads(done.stdout)["run_count"] == head["runs"] + 1
    assert run_cli("reprocess", *there).stdout == f"Reprocessed {head['runs'] + 1} runs.\n"
    show = ("sessions", "show", head["session_key"])
    assert run_cli(*show, *there).stdout == filled.cli(*show).stdout


def test_a_closed_pipe_ends_a_command_quietly_and_no_server_library_is_loaded(filled):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-X", "importtime", *COMMAND[1:], "runs", "show", "bad", "--url", filled.url]
    ended = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ended.returncode == 141
    assert all(line.startswith("import time:") for line in ended.stderr.splitlines())
    assert not re.search(r"\| +(duckdb|pyarrow|flask|grpc|rich\.console)$", ended.stderr, re.M)


def test_a_missing_key_is_asked_for_by_its_option(tmp_path):
    with running(tmp_path, {"auth": {"keys": [key_entry("admin", "admin")]}}) as server:
        missing, wrong = server.cli("runs", "list"), server.cli("runs", "list", "--api-key", "other")
    assert (missing.exit_code, wrong.exit_code) == (2, 2)
    assert "--api-key, or set SPANREEL_API_KEY" in missing.stderr
    assert "not one of the server's" in wrong.stderr
