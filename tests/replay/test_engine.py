"""The order of work, the limits, and what a replay's result says when something gets in its way."""

import base64
import hashlib
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from spanreel.model.errors import TryAgain
from spanreel.model.replay import STOP_REASONS
from tests.replay.rig import PERSON, SECRET, SESSION, WORDS, Project, counters, ending
from tests.replay.targets import direct, echo, text_of


def fail(*_, **__):
    raise TryAgain("The disk is full.")


def during_turn(target, number, action):
    def on_post(request):
        if len(target.posts) == number:
            action()
        return direct(request, echo(text_of(request)))

    target.on_post = on_post


def test_a_result_has_sizes_digests_and_verdicts_and_outlives_the_server(serve, target):
    project = Project(serve()).policy(export=True).record().register(target.url, credential="open-sesame")
    replies = iter([[echo(WORDS[0])], [echo(WORDS[1]).rstrip()], [echo(WORDS[2]), "Bye"]])
    target.on_post = lambda request: direct(request, *next(replies))

    result = project.replay()

    assert (*ending(result), result["stop_detail"], result["content_withheld"]) == (
        "COMPLETED",
        None,
        None,
        None,
    )
    assert (result["session_key"], result["person_id"], result["turns_total"]) == (SESSION, PERSON, 3)
    assert (counters(result), result["turns_matched"], result["turns_differed"]) == ((3, 3, 3), 1, 2)
    assert [turn["comparison"] for turn in result["turns"]] == [
        "MATCH",
        "TEXT_CHANGED",
        "MESSAGE_COUNT_CHANGED",
    ]
    turn, original = result["turns"][1], '["You said: Two tickets, s\'il vous plaît ⛴\\nfor noon  "]'.encode()
    assert (turn["user_text"], turn["original_bytes"], turn["replay_bytes"]) == (
        WORDS[1],
        len(original),
        len(original) - 2,
    )
    assert (turn["original_sha256"], turn["first_difference_byte"]) == (
        hashlib.sha256(original).hexdigest(),
        len(original) - 4,
    )
    assert json.loads(base64.b64decode(turn["replay_reply_json"]))["result"]["message"]["contextId"] == "c1"
    assert project.server.get(f"/runs/{turn['original_run_id']}")["run"]["user_text"] == WORDS[1]
    assert [t["drive_attempt_id"] for t in result["turns"]] == [a["id"] for a in project.attempts()]

    project.replay(), project.replay()
    project.server.stop()
    project.server = serve(data_dir=project.server.data_dir)
    assert project.result(result["id"]) == result
    assert ending(project.replay()) == ("REFUSED", "replay_rate_limited")
    project.drive()
    assert target.posts[-1].headers["authorization"] == "Bearer open-sesame"


@pytest.mark.parametrize("value", [None, False, "true", 1])
def test_only_the_value_true_confirms(ready, target, monkeypatch, value):
    monkeypatch.setattr(ready.server.backend.store, "find", lambda *_: pytest.fail("The session was read."))
    result = ready.replay(confirm_real_person_content_export=value)
    assert (ending(result), result["turns_total"]) == (("REFUSED", "confirmation_required"), 0)
    assert (ready.replays(), target.requests) == ([result], [])


@pytest.mark.parametrize(
    ("block", "code"),
    [
        (lambda p: p.change(contained=True, outbound_enabled=False), "target_contained"),
        (lambda p: p.change(outbound_enabled=False), "target_disabled"),
        (lambda p: p.policy(store=False), "content_store_denied"),
    ],
)
def test_target_and_policy_stop_it_before_the_session_is_read_or_the_limit_used(ready, target, block, code):
    block(ready)
    result = ready.replay()
    assert (ending(result), result["turns_total"], result["turns"]) == (("STOPPED", code), 0, [])
    assert ready.server.get(f"/projects/{ready.id}/replay-capacity")["replays_left"] == 3
    assert (ready.replays(), target.requests) == ([result], [])


def test_by_default_a_turn_shows_its_words_and_is_not_sent(shared_server, target):
    project = Project(shared_server).record().register(target.url)
    result = project.replay()
    assert (ending(result), counters(result)) == (("STOPPED", "content_export_denied"), (0, 0, 0))
    assert [(turn["user_text"], turn["sent"]) for turn in result["turns"]] == [(WORDS[0], False)]
    assert f"policy set --export --project {project.id}" in result["stop_detail"]
    assert (project.replays(), target.requests) == ([result], [])


@pytest.mark.parametrize(
    ("change", "code", "compared"),
    [
        (lambda p: p.policy(export=False), "content_export_denied", 2),
        (lambda p: p.policy(store=False), "content_store_denied", 1),
        (lambda p: p.change(contained=True), "target_contained", 2),
        (lambda p: p.change(outbound_enabled=False), "target_disabled", 2),
        (lambda p: p.change(url=p.agent["url"] + "/other"), "target_changed", 2),
        (lambda p: p.server.http.delete(p.path), "target_changed", 2),
    ],
)
def test_a_change_during_one_turn_stops_the_next(ready, target, change, code, compared):
    during_turn(target, 2, lambda: change(ready))
    result = ready.replay()
    assert (ending(result), counters(result)) == (("STOPPED", code), (2, 2, compared))
    assert result["stop_detail"].startswith(f"Turn {compared + 1}: ")
    assert target.heard == WORDS[:2]
    assert sum(bool(turn["replay_reply_json"]) for turn in result["turns"]) == compared
    assert ready.replays() == [result]


def test_containment_while_the_card_is_fetched_holds_the_message_back(ready, target):
    target.on_get = lambda request: ready.change(contained=True) and target.card
    result = ready.replay()
    assert (ending(result), counters(result), target.posts) == (
        ("STOPPED", "target_contained"),
        (1, 0, 0),
        [],
    )


def test_a_policy_that_cannot_be_read_is_no_permission(ready, target, monkeypatch):
    policies = ready.server.backend.policies
    with monkeypatch.context() as patch:
        patch.setattr(policies, "all", fail)
        result = ready.replay()
    assert (ending(result), result["turns"], target.requests) == (
        ("STOPPED", "content_store_unconfirmed"),
        [],
        [],
    )

    with monkeypatch.context() as patch:
        target.on_get = lambda request: patch.setattr(policies, "all", fail) or target.card
        result = ready.replay()
    assert (ending(result), target.posts) == (("STOPPED", "content_export_unconfirmed"), [])
    assert (result["content_withheld"], result["turns"][0]["user_text"]) == ("policy_unreadable", "")


@pytest.mark.parametrize(
    ("error", "code"), [(TryAgain("Busy."), "recording_unreadable"), (KeyError(WORDS[0]), "internal_error")]
)
def test_a_session_that_cannot_be_loaded_stops_the_replay(ready, target, monkeypatch, caplog, error, code):
    def find(*_):
        raise error

    monkeypatch.setattr(ready.server.backend.store, "find", find)
    result = ready.replay()
    assert (ending(result), target.requests) == (("STOPPED", code), [])
    assert WORDS[0] not in result["stop_detail"] + caplog.text


STAGES = ["start", "limit", "prepare", *["presend", "outcome", "comparison"] * 3, "complete"]


@pytest.mark.parametrize(
    ("commit", "lasting"),
    [*((n, False) for n in (0, 1, 2, 3, 4, 8, 12)), *((n, True) for n in (0, 5, 6, 7, 12))],
)
def test_a_commit_that_fails_stops_the_replay_and_vouches_for_nothing(
    ready, target, monkeypatch, commit, lasting
):
    control, commits = ready.server.backend.control, []
    real = control.writing

    def writing():
        commits.append(None)
        return fail() if len(commits) - 1 == commit or (lasting and len(commits) > commit) else real()

    monkeypatch.setattr(control, "writing", writing)
    result = ready.replay()

    sent = STAGES[:commit].count("presend")
    assert ending(result) == ("STOPPED", f"persistence_{STAGES[commit]}_failed")
    assert (counters(result), result["turns_matched"], target.heard) == ((sent, sent, 0), 0, WORDS[:sent])
    assert ready.result(result["id"]) == result
    assert ready.replays() == ([] if lasting and commit == 0 else [result])


def test_a_whole_replay_takes_three_commits_a_turn(ready, monkeypatch):
    control, commits = ready.server.backend.control, []
    real = control.writing
    monkeypatch.setattr(control, "writing", lambda: commits.append(None) or real())
    assert (ready.replay()["status"], len(commits)) == ("COMPLETED", len(STAGES))


def test_a_stop_that_cannot_be_stored_says_so(ready, monkeypatch):
    ready.change(contained=True)
    monkeypatch.setattr(ready.server.backend.control, "writing", fail)
    result = ready.replay()
    assert ending(result) == ("STOPPED", "persistence_terminal_failed")
    assert "target_contained" in result["stop_detail"]


def test_every_stage_has_plain_words():
    assert {f"persistence_{stage}_failed" for stage in [*STAGES, "terminal"]} <= STOP_REASONS.keys()


def test_three_of_twenty_simultaneous_starts_pass(ready, target):
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda _: ready.replay(), range(20)))
    assert (
        sorted(map(ending, results)) == [("COMPLETED", None)] * 3 + [("REFUSED", "replay_rate_limited")] * 17
    )
    assert (len(target.heard), len(ready.replays())) == (9, 20)
    assert "replay.replays_per_hour" in ready.replay()["stop_detail"]
    assert (
        Project(ready.server).policy(export=True).record().register(target.url).replay()["status"]
        == "COMPLETED"
    )


def test_limits_free_up_as_their_window_moves_and_refusals_use_none(ready, monkeypatch):
    real, engine = time.time_ns, "spanreel.replay.engine.time.time_ns"
    assert [ready.replay()["status"] for _ in range(3)] == ["COMPLETED"] * 3
    monkeypatch.setattr(engine, lambda: real() + 50 * 60 * 10**9)
    assert [ready.replay()["status"] for _ in range(3)] == ["REFUSED"] * 3
    monkeypatch.setattr(engine, lambda: real() + 61 * 60 * 10**9)
    assert ready.replay()["status"] == "COMPLETED"


def test_drives_and_turns_share_ten_sends_a_minute(ready, target):
    assert [ready.drive()["outcome"] for _ in range(8)] == ["ok"] * 8
    result = ready.replay()
    assert (ending(result), counters(result)) == (("STOPPED", "driver_rate_limited"), (3, 2, 2))
    assert "replay.drives_per_minute" in result["stop_detail"]
    assert (ready.drive()["outcome"], len(target.posts), len(ready.attempts())) == ("rate_limited", 10, 12)


def test_a_repeated_idempotency_key_sends_nothing_more(ready, target):
    key = {"Idempotency-Key": "nightly-7"}
    assert ready.replay(headers=key, confirm_real_person_content_export=False)["status"] == "REFUSED"
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda _: ready.replay(headers=key), range(5)))
    assert results == [ready.replay(headers=key)] * 5
    assert (results[0]["status"], target.heard) == ("COMPLETED", WORDS)


def test_a_replay_goes_on_without_its_caller(ready, target):
    target.hold(WORDS[0])
    with pytest.raises(httpx2.ReadTimeout):
        ready.server.http.post(f"{ready.path}/session-replays", json=ready.body(), timeout=0.3)
    assert target.arrived.acquire(timeout=30)
    [running] = ready.replays()
    assert (running["status"], running["running"], counters(running)) == ("STARTED", True, (1, 0, 0))
    target.release.set()
    assert ready.result(running["id"])["status"] == "COMPLETED"


def test_replays_that_wait_hold_up_neither_ingest_nor_the_viewer(ready, target):
    target.hold(WORDS[0])
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(ready.replay) for _ in range(3)]
        assert all(target.arrived.acquire(timeout=30) for _ in waiting)

        ready.record(["Meanwhile"], session="other").policy(read=True)
        assert "Meanwhile" in ready.server.http.get("/replay", params={"project_id": ready.id}).text
        assert [replay["running"] for replay in ready.replays()] == [True] * 3
        target.release.set()
    assert [each.result()["status"] for each in waiting] == ["COMPLETED"] * 3


@pytest.mark.parametrize(
    ("how", "left", "outcome"),
    [(signal.SIGKILL, (2, 1, 1), "pending"), (signal.SIGTERM, (2, 2, 1), "interrupted")],
)
def test_an_interrupted_replay_stays_started_with_true_counters(spawn, serve, target, how, left, outcome):
    project = Project(spawn()).policy(export=True).record().register(target.url)
    target.hold(WORDS[1])
    id = project.start()
    assert target.arrived.acquire(timeout=30)

    project.server.process.send_signal(how)
    assert project.server.process.wait(30) == (0 if how == signal.SIGTERM else -how)
    target.release.set()
    project.server = serve(data_dir=project.server.data_dir)

    result = project.result(id)
    assert (*ending(result), result["running"], counters(result)) == ("STARTED", None, False, left)
    assert [attempt["outcome"] for attempt in project.attempts()] == ["ok", outcome]
    assert target.heard == WORDS[:2]


def test_replies_are_compared_as_received_and_stored_redacted(serve, target):
    server = serve({"processors": {"redaction": {"email": True}}})
    project = (
        Project(server).policy(export=True).record(["Hi"]).register(target.url, credential="open-sesame")
    )
    said = f"Use {SECRET}, open-sesame or ann@example.com"
    target.on_post = lambda request: direct(request, said)

    [turn] = project.replay()["turns"]
    attempt = project.drive(f"My key is {SECRET}")

    assert turn["replay_sha256"] == hashlib.sha256(f'["{said}"]'.encode()).hexdigest()
    assert target.heard == ["Hi", f"My key is {SECRET}"]
    raws = [base64.b64decode(raw).decode() for raw in (turn["replay_reply_json"], attempt["reply_json"])]
    assert [text.count("[REDACTED:") for text in (*turn["replay_response"], *attempt["reply"], *raws)] == [
        3
    ] * 4
    stored = b"".join(path.read_bytes() for path in server.data_dir.glob("control.duckdb*"))
    assert b"My key is [REDACTED:" in stored
    assert not any(secret.encode() in stored for secret in (SECRET, "open-sesame", "ann@example.com"))


def test_erasing_empties_replays_and_stops_one_that_is_running(serve, target):
    project = Project(serve()).policy(export=True).record().register(target.url)
    project.record(["Another person"], session="other", person="other")
    done, kept = project.replay(), project.replay("other")
    project.replay(confirm_real_person_content_export=False)
    target.hold(WORDS[1])
    id = project.start()
    assert target.arrived.acquire(timeout=30)
    backend, theirs = project.server.backend, (project.id, [PERSON], [SESSION])
    traces = [request.headers["traceparent"].split("-")[1] for request in target.posts]

    listed = backend.replays.caused_runs(*theirs)
    assert project.result(done["id"]) == done
    counts, caused = backend.replays.erase(*theirs)

    assert sorted(listed) == sorted(caused) == sorted(traces[:3] + traces[4:])
    assert (counts.replays, counts.drive_attempts) == (3, 5)
    stopped = project.result(id)
    target.release.set()
    assert (ending(stopped), counters(stopped)) == (("STOPPED", "person_erased"), (2, 2, 1))
    emptied = project.result(done["id"])
    assert (emptied["content_withheld"], emptied["turns_matched"], len(target.posts)) == ("erased", 3, 6)
    assert project.result(kept["id"]) == kept
    tables = ("replays", "replay_turns", "drive_attempts")
    rows = repr([backend.control.database.rows(f"FROM {table}") for table in tables])
    assert "Another person" in rows
    for gone in (SESSION, PERSON, "ferry", "tickets", done["turns"][0]["original_sha256"]):
        assert gone not in rows
    assert backend.replays.erase(*theirs)[0].replays == 0
    backend.control.compact()
    assert project.result(kept["id"]) == kept


def test_old_replays_and_drives_lose_their_content_and_keep_their_counters(serve, target):
    project = Project(serve()).policy(export=True).record().register(target.url)
    old, _ = project.replay(), project.drive("Old words")
    new, engine = project.replay(), project.server.backend.replays

    assert [engine.expire(new["started_ns"]) for _ in range(2)] == [2, 0]

    expired = project.result(old["id"])
    assert (expired["content_withheld"], expired["turns_matched"]) == ("expired", 3)
    assert "ferry" not in str(expired) and "Old words" not in str(project.attempts())
    assert project.result(new["id"]) == new
