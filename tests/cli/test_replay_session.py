"""`spanreel agents`, `policy` and `replay session`."""

import json
import threading
from xml.etree import ElementTree

import pytest

from tests.replay import rig
from tests.replay.rig import PERSON, SECRET, SESSION, WORDS, Project, record_run
from tests.replay.targets import direct, echo, text_of

project, ready, shared_server, target = rig.project, rig.ready, rig.shared_server, rig.target

CONFIRM = "--confirm-real-person-content-export"


def replay(project, *arguments):
    return project.cli("replay", "session", *arguments, "--agent", "candidate", CONFIRM, "--wait-for-runs", 0)


def tallies(report):
    root = ElementTree.parse(report).getroot()
    return [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def test_an_agent_is_added_switched_driven_and_removed(project, target):
    def state():
        [agent] = json.loads(project.cli("agents", "list", "--json").stdout)
        return agent

    added = project.cli(
        "agents",
        "add",
        "bot",
        target.url,
        "--credential-stdin",
        "--set",
        "credential_header=X-Key",
        input="open-sesame\r\n",
    )
    assert (added.exit_code, "disabled, with a credential" in added.stdout) == (0, True)
    assert project.cli("agents", "add", "bot", target.url).exit_code == 2
    refused = project.cli("agents", "drive", "bot", "Hi")
    assert (refused.exit_code, "agents enable" in refused.stderr) == (2, True)
    for verb, word in (("enable", "enabled"), ("contain", "contained"), ("release", "enabled")):
        assert project.cli("agents", verb, "bot").exit_code == 0
        assert word in project.cli("agents", "list").stdout

    assert project.cli("agents", "drive", state()["id"], "Hi \x1b[2J").stdout == "You said: Hi \\x1b[2J\n"
    assert target.posts[0].headers["x-key"] == "open-sesame"
    assert [line.split()[3] for line in project.cli("agents", "attempts", "bot").stdout.splitlines()[1:]] == [
        "ok",
        "target_disabled",
    ]
    project.cli("agents", "update", "bot", "--set", "own_context_id=true", "--no-credential")
    assert (state()["driver_config"], state()["has_credential"]) == (
        {"credential_header": "X-Key", "own_context_id": True},
        False,
    )
    assert project.cli("agents", "update", "bot", "--set", 'parameters={"a": NaN}').exit_code == 2
    assert "Did you mean 'bot'" in project.cli("agents", "disable", "bott").stderr
    assert project.cli("agents", "remove", "bot").exit_code == 0
    assert project.cli("agents", "list", "--json").stdout == "[]\n"


def test_setting_one_decision_leaves_the_others(project):
    assert "denies showing" in project.cli("policy", "set", "--no-read").stdout
    assert json.loads(project.cli("policy", "show", "--json").stdout) == {
        "store": True,
        "export": True,
        "read": False,
    }
    assert project.cli("policy", "set").exit_code == 2


def test_the_exit_code_is_0_for_a_match_1_for_a_difference_and_2_for_a_stop(ready, target, tmp_path):
    report = tmp_path / "out" / "replay.xml"
    assert (replay(ready, SESSION, "--junit", report).exit_code, tallies(report)) == (0, [3, 0, 0, 0])

    odd = {WORDS[1]: echo(WORDS[1]).rstrip(), WORDS[2]: "You said: \x1b[2J]]></failure>\x00\uffff\nMATCH"}
    target.on_post = lambda request: direct(request, odd.get(text_of(request), echo(WORDS[0])))
    differs = replay(ready, SESSION, "--junit", report)
    assert (differs.exit_code, tallies(report)) == (1, [3, 2, 0, 0])
    assert "for noon[-··-]" in differs.stdout and "\x1b" not in differs.stdout
    assert "for noon[-··-]" in ElementTree.parse(report).find(".//failure").text

    target.on_post = lambda request: direct(request, "No") if text_of(request) == WORDS[0] else (500, {}, b"")
    stopped = replay(ready, SESSION, "--junit", report, "--json")
    [result] = json.loads(stopped.stdout)
    assert (stopped.exit_code, tallies(report), result) == (2, [4, 1, 1, 2], ready.result(result["id"]))
    assert ElementTree.parse(report).find(".//error").get("type") == "driver_http_error"


def test_nothing_is_sent_unconfirmed_in_a_dry_run_or_without_a_place_for_the_report(ready, target, tmp_path):
    unconfirmed = ready.cli("replay", "session", SESSION, "--agent", "candidate")
    assert (unconfirmed.exit_code, CONFIRM in unconfirmed.stderr) == (2, True)
    dry = replay(ready, SESSION, "--dry-run")
    assert (dry.exit_code, WORDS[0] in dry.stdout) == (0, True)
    assert ready.cli("replay", "session", "unknown", "--dry-run").exit_code == 2
    (tmp_path / "file").touch()
    assert replay(ready, SESSION, "--junit", tmp_path / "file" / "replay.xml").exit_code == 2
    assert (target.requests, ready.replays()) == ([], [])


@pytest.mark.parametrize(
    ("keys", "says"), [(["a", "unknown"], "recording_incomplete"), ("abcd", "replay.replays_per_hour to 4")]
)
def test_every_session_and_limit_is_checked_before_any_is_sent(project, target, tmp_path, keys, says):
    project.load(dict.fromkeys("abcd", ("Hi",)))
    outcome = replay(project.register(target.url), *keys, "--junit", tmp_path / "replay.xml")
    assert (outcome.exit_code, says in outcome.stdout, "Nothing was sent" in outcome.stdout) == (
        2,
        True,
        True,
    )
    assert (tallies(tmp_path / "replay.xml")[2], target.requests, project.replays()) == (len(keys), [], [])


@pytest.mark.parametrize("arguments", [["--agent", "unknown", CONFIRM], ["--agent", "candidate"], [CONFIRM]])
def test_a_command_that_fails_early_leaves_no_passing_report(project, tmp_path, arguments):
    report = tmp_path / "replay.xml"
    report.write_text('<testsuites tests="3" failures="0" errors="0" skipped="0"/>')
    outcome = project.cli("replay", "session", SESSION, *arguments, "--junit", report)
    assert (outcome.exit_code, tallies(report)) == (2, [1, 0, 1, 0])


def test_a_session_that_is_named_twice_or_also_by_its_hash_is_sent_once(project, target):
    project.record(["Hi"], session=SECRET).register(target.url)
    [session] = project.server.get("/sessions", project_id=project.id)
    assert session["session_key"].startswith("hashed_")
    assert (replay(project, SECRET, session["session_key"], SECRET).exit_code, target.heard) == (0, ["Hi"])


def test_an_alias_makes_two_ids_one_person(project):
    project.record(["Hi"], person="guest/7").record(["It is me"], first=2)
    assert "person_mismatch" in project.cli("replay", "session", SESSION, "--dry-run").stdout
    assert project.cli("policy", "alias", PERSON, "guest/7").stdout == f"{PERSON} is also guest/7.\n"
    assert project.cli("replay", "session", SESSION, "--dry-run").exit_code == 0


def test_it_waits_for_drive_capacity_between_sessions(serve, target, monkeypatch):
    for module in ("engine", "sending"):
        monkeypatch.setattr(f"spanreel.replay.{module}.MINUTE_NS", 10**9)
    project = Project(serve({"replay": {"drives_per_minute": 3}})).policy(export=True).register(target.url)
    project.load({"a": WORDS, "b": WORDS, "long": [*WORDS, "Bye"]})

    assert "replay.drives_per_minute" in replay(project, "long").stdout
    assert (replay(project, "a", "b").exit_code, target.heard) == (0, WORDS * 2)


def test_the_report_waits_for_the_agents_own_run_and_says_what_changed(project, target, tmp_path):
    record_run(project.server, project.id, "Hi", {}, 1000)

    def on_post(request):
        run = (project.server, "staging", "Hi", {"pay": "card"}, 3000)
        threading.Timer(0.3, record_run, run, {"headers": request.headers}).start()
        return direct(request, echo("Hi"))

    target.on_post = on_post
    report = tmp_path / "replay.xml"
    outcome = project.register(target.url).cli(
        "replay", "session", SESSION, "--agent", "candidate", CONFIRM, "--junit", report
    )

    assert outcome.exit_code == 0
    for change in ("added the tool call pay", "input tokens 1,000 -> 3,000", "cost $0.0025"):
        assert change in outcome.stdout and change in ElementTree.parse(report).find(".//system-out").text
