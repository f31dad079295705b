"""Writes replays as JUnit XML: a suite for each session, and a case for each turn."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import asdict

from spanreel.cli.output import one_line
from spanreel.cli.replay_report import change_lines, ending, turn_lines, verdict
from spanreel.model.errors import BadInput
from spanreel.model.replay import COUNTERS, Replay, ReplayTurn

_TALLIES = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_NOT_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}
"""All else that XML can't hold is a control character, which `one_line` has escaped."""


def write(path: Path | None, replays: Sequence[Replay]) -> None:
    if path is None:
        return
    root = Element("testsuites", name="spanreel replay")
    root.extend(map(_suite, replays))
    ElementTree.indent(_tallied(root))
    text = ElementTree.tostring(root, encoding="unicode").translate(_NOT_XML)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n', encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Can't write {path}: {error.strerror}. Choose another place for --junit.") from None


def _suite(replay: Replay) -> Element:
    name = one_line(replay.session_key)
    seconds = (replay.ended_ns - replay.started_ns) / 1e9 if replay.ended_ns else 0
    suite = Element("testsuite", name=name, time=f"{seconds:.3f}")
    facts = {"replay_id": replay.id, "agent": replay.asset_name, "status": replay.status}
    _add_properties(suite, facts | {counter: getattr(replay, counter) for counter in COUNTERS})
    for index in range(replay.turns_total):
        case = SubElement(suite, "testcase", classname=name, name=f"turn {index + 1}")
        if index < replay.turns_compared:
            _describe(case, replay.turns[index])
        else:
            SubElement(case, "skipped", message="The replay did not compare this turn.")
    # A skipped case does not fail a build, and a replay that did less than the whole session must.
    if replay.status != "COMPLETED":
        case = SubElement(suite, "testcase", classname=name, name="the replay completes")
        SubElement(case, "error", type=replay.stop_code or replay.status, message=one_line(ending(replay)))
    return _tallied(suite)


def _describe(case: Element, turn: ReplayTurn) -> None:
    facts: dict[str, object] = {"original_run_id": turn.original_run_id, "replay_run_id": turn.replay_run_id}
    changed = []
    if turn.changes:
        changed = change_lines(turn.changes)
        for side, usage in (("original", turn.changes.original), ("replay", turn.changes.replay)):
            facts |= {f"{side}_{name}": value for name, value in asdict(usage).items()}
    _add_properties(case, facts)
    if turn.comparison != "MATCH":
        failure = SubElement(case, "failure", type=str(turn.comparison), message=verdict(turn))
        failure.text = "\n".join([*turn_lines(turn), *changed])
    if changed:
        SubElement(case, "system-out").text = "\n".join(changed)


def _add_properties(parent: Element, facts: dict[str, object]) -> None:
    properties = SubElement(parent, "properties")
    for name, value in facts.items():
        if value not in (None, ""):
            SubElement(properties, "property", name=name, value=one_line(value))


def _tallied(element: Element) -> Element:
    element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _TALLIES.items()}
    return element
