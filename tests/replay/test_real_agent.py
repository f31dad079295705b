"""Recordings of real frameworks, replayed against a real a2a-sdk server in both versions."""

import hashlib
import json

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.model.captured import CAPTURES
from tests.replay.rig import PERSON, SECRET, SESSION, WORDS, Project, counters, ending
from tests.replay.targets import echo

TRUTHS = {folder: json.loads((folder / "truth.json").read_text()) for folder in CAPTURES}
WITH_IDS = [
    folder
    for folder, truth in TRUTHS.items()
    if truth["session_key"] and truth["user_id"] and not {"session_key", "user_id"} & {*truth["not_in_trace"]}
]
PYDANTIC_AI = next(folder for folder in CAPTURES if folder.name == "pydantic-ai")


def successful(folder):
    return [run for run in TRUTHS[folder]["runs"] if run["status"] == "ok"]


def send_capture(project, folder, runs, shifts=None):
    """Sends the bodies as they were captured, less other runs. `shifts` moves runs in time."""
    ids = {run["trace_id"] for run in runs}
    for path in sorted(folder.glob("*[0-9].*")):
        signal = "logs" if path.name.startswith("logs") else "traces"
        if path.suffix == ".json":
            request = json.loads(path.read_bytes())
            for scope in (scope for group in request["resourceSpans"] for scope in group["scopeSpans"]):
                scope["spans"] = [span for span in scope["spans"] if span["traceId"] in ids]
            body = json.dumps(request).encode()
        else:
            if signal == "logs":
                request = ExportLogsServiceRequest.FromString(path.read_bytes())
                lists = [scope.log_records for group in request.resource_logs for scope in group.scope_logs]
            else:
                request = ExportTraceServiceRequest.FromString(path.read_bytes())
                lists = [scope.spans for group in request.resource_spans for scope in group.scope_spans]
            for records in lists:
                for record in list(records):
                    if record.trace_id.hex() not in ids:
                        records.remove(record)
                    elif shift := (shifts or {}).get(record.trace_id.hex()):
                        record.start_time_unix_nano += shift
                        record.end_time_unix_nano += shift
            body = request.SerializeToString()
        project.server.send_otlp(body, signal, {"x-spanreel-project": project.id})


def test_most_captures_carry_a_session_and_a_person():
    assert len(WITH_IDS) >= 13


@pytest.mark.parametrize("folder", WITH_IDS, ids=lambda folder: folder.name)
def test_a_captures_successful_turns_replay_word_for_word(shared_server, real_agent, folder):
    truth, runs = TRUTHS[folder], successful(folder)
    answers = {run["user_text"]: run["response_text"] for run in runs if run["response_text"]}
    project = Project(shared_server, folder.name).policy(export=True).register(real_agent.url)
    if not shared_server.get("/runs", project_id=project.id):
        send_capture(project, folder, runs)
    real_agent.answer = answers.get

    result = project.replay(truth["session_key"])

    assert (*ending(result), result["turns_matched"]) == ("COMPLETED", None, 3), result["stop_detail"]
    assert real_agent.heard == list(answers)
    assert len(set(real_agent.contexts)) == 1
    assert result["person_id"] == truth["user_id"]
    for private in (truth["session_key"], truth["user_id"], *(run["trace_id"] for run in runs)):
        assert private not in real_agent.wire


@pytest.mark.parametrize("style", ["message", "task", "question"])
def test_a_session_recorded_with_the_sdk_replays_in_one_fresh_conversation(project, real_agent, style):
    real_agent.style = style
    result = project.record().register(real_agent.url).replay()

    assert (*ending(result), result["turns_matched"]) == ("COMPLETED", None, 3), result["stop_detail"]
    assert [turn["replay_response"] for turn in result["turns"]] == [[echo(text)] for text in WORDS]
    assert real_agent.heard == WORDS
    first, *later = real_agent.messages
    assert not {"contextId", "taskId"} & first.keys()
    assert [message["contextId"] for message in later] == real_agent.contexts[:1] * 2
    assert ["taskId" in message for message in later] == [style == "question"] * 2
    method = {"1.0": "SendMessage", "0.3": "message/send"}[real_agent.version]
    assert [request.json["method"] for request in real_agent.posts] == [method] * 3
    assert SESSION not in real_agent.wire and PERSON not in real_agent.wire
    digests = [hashlib.sha256(request.body).hexdigest() for request in real_agent.posts]
    assert [attempt["request_sha256"] for attempt in project.attempts()] == digests

    project.replay()
    assert len(set(real_agent.contexts)) == 2


def test_a_failed_task_is_no_answer(project, real_agent):
    real_agent.style = "failure"
    result = project.load({SESSION: WORDS}).register(real_agent.url).replay()
    assert (ending(result), counters(result)) == (("STOPPED", "agent_reply_incomplete"), (1, 1, 0))
    assert real_agent.heard == WORDS[:1]


def _capture(*kept, shifts=None):
    def record(project):
        runs = [TRUTHS[PYDANTIC_AI]["runs"][index] for index in kept]
        hours = {runs[index]["trace_id"]: by * 3600 * 10**9 for index, by in (shifts or {}).items()}
        send_capture(project, PYDANTIC_AI, runs, hours)
        return TRUTHS[PYDANTIC_AI]["session_key"]

    return record


FAULTS = {
    "a middle turn removed": (_capture(0, 2), "recording_incomplete"),
    "the first turn removed": (_capture(1, 2), "recording_incomplete"),
    "two turns swapped": (_capture(0, 1, 2, shifts={1: 1}), "recording_incomplete"),
    "a failed last turn": (_capture(0, 1, 2, 3), "recording_incomplete"),
    "no such session": (lambda p: "unknown", "recording_incomplete"),
    "a secret": (
        lambda p: p.record(["Hi", f"Use {SECRET}"], answer=lambda _: "OK"),
        "recorded_content_withheld",
    ),
    "a second person": (lambda p: p.record().record(["Me too"], person="other", first=4), "person_mismatch"),
    "no person": (lambda p: p.record(["Hi"], person=None), "person_unresolved"),
    "no words": (lambda p: p.record(["Hi", " "]), "no_user_authored_text"),
    "a ninth turn": (lambda p: p.load({SESSION: [f"Step {n}" for n in range(9)]}), "turn_limit"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_recording_sends_nothing(project, target, fault):
    record, code = FAULTS[fault]
    key = key if isinstance(key := record(project), str) else SESSION

    check = project.server.get(f"/sessions/{key}/replay-check", project_id=project.id)
    result = project.register(target.url).replay(key)

    assert (ending(result), counters(result), result["turns"]) == (("STOPPED", code), (0, 0, 0), [])
    assert (check["replayable"], check["stop_code"], check["turns"]) == (False, code, [])
    assert (target.requests, project.attempts()) == ([], [])
    assert project.replays() == [result]
