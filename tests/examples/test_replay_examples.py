"""The example driver and the CI set-up work as a user would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from spanreel.collector.registry import plugin
from tests.replay import rig
from tests.replay.rig import WORDS
from tests.replay.targets import direct, echo, text_of

project, shared_server, target = rig.project, rig.shared_server, rig.target

ROOT = Path(__file__).parents[2]
DRIVER = ROOT / "examples/driver"


def test_the_example_driver_installs_and_replays(project, target, tmp_path, monkeypatch, request):
    source = shutil.copytree(DRIVER, tmp_path / "source")
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, source], check=True, capture_output=True
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    request.addfinalizer(plugin.cache_clear)
    target.on_post = lambda request: {"answer": echo(request.json["text"])}

    project.record().register(
        target.url, driver="webhook", driver_config={"language": "fr"}, credential="key"
    )

    assert project.replay()["turns_matched"] == 3
    assert [post.json["text"] for post in target.posts] == WORDS
    assert len({post.json["thread"] for post in target.posts}) == 1
    assert (target.posts[0].json["language"], target.posts[0].headers["x-webhook-key"]) == ("fr", "key")


def test_the_tutorial_shows_the_example_as_it_is():
    assert (DRIVER / "spanreel_webhook_driver.py").read_text() in (ROOT / "docs/replay.md").read_text()


def test_the_ci_script_imports_twenty_sessions_and_replays_them_with_no_server(project, target, tmp_path):
    sessions = tmp_path / "exported sessions"
    sessions.mkdir()
    said = {f"case {n:02}": [f"Question {n}", "Thanks"][: 1 + (n < 5)] for n in range(20)}
    project.load(said)
    for key in said:
        assert project.cli("sessions", "export", key, "--output", sessions / f"{key}.json").exit_code == 0
    target.on_post = lambda r: direct(r, "No idea" if text_of(r) == "Question 7" else echo(text_of(r)))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    done = subprocess.run(
        [ROOT / "examples/ci/replay.sh", target.url, sessions],
        env=os.environ | {"PATH": path, "AGENT_CREDENTIAL": "open-sesame", "TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1, done.stderr
    assert "20 of 20 replays completed; 24 turns matched, 1 differed." in done.stdout
    assert target.heard == [text for words in said.values() for text in words]
    assert target.posts[0].headers["authorization"] == "Bearer open-sesame"
    report = ElementTree.parse(tmp_path / "replay.xml")
    assert [suite.get("name") for suite in report.findall("testsuite[@failures='1']")] == ["case 07"]
    assert not list(tmp_path.glob("tmp*"))
