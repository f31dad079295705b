"""A session is replayed only when every turn's exact words are there, in order, from one person."""

import pytest
from msgspec import structs

from spanreel.model.run import INCOMPLETE_AFTER_NS
from spanreel.replay.recording import check_recording
from tests.model.traces import (
    CAPTURES,
    IMAGE,
    T0,
    TOOL_CALL,
    TOOL_RESULT,
    agent,
    assistant,
    capture,
    chat,
    run_of,
    runs_of,
    span,
    truth_of,
    user,
)

WHO = {"session.id": "s", "user.id": "ann"}
NO_PERSON = ("anthropic-native", "mlflow", "otel-openai-default")
REPLAYABLE = [name for name in CAPTURES if name not in (*NO_PERSON, "litellm-otel")]


def check(runs, *, aliases=None, now_ns=0, max_turns=8):
    def canonical(person):
        return (aliases or {}).get(person, person)

    return check_recording(runs, max_turns=max_turns, canonical_person=canonical, now_ns=now_ns)


def turn(index, said, answer="Fine", who=WHO, **fields):
    start, run = index * 100, f"r{index}"
    root = agent("root", None, start, start + 50, who, run=run)
    return run_of(root, chat("a", "root", start + 1, start + 9, said=said, answer=answer, run=run, **fields))


def session(*texts, window=99):
    return [
        turn(index, [m for text in texts[: index + 1][-window:] for m in (assistant("Fine"), text)][1:])
        for index in range(len(texts))
    ]


def recorded(name):
    """The runs of a capture's turns that succeeded, turn by turn, and then the runs that failed."""
    truth, runs, turns = truth_of(name), runs_of(capture(name)), {}
    for true in truth["runs"]:
        if true["status"] == "ok":
            turns.setdefault(true["user_text"], []).append(runs[true["trace_id"]])
    return turns, [runs[true["trace_id"]] for true in truth["runs"] if true["status"] != "ok"]


@pytest.mark.parametrize("name", REPLAYABLE)
def test_a_captures_successful_turns_are_verified_word_for_word(name):
    truth, (turns, _) = truth_of(name), recorded(name)
    recording = check([run for runs in reversed(turns.values()) for run in runs])
    assert (recording.stop_detail, recording.person_id, recording.turns_total) == (None, truth["user_id"], 3)
    answered = [true for true in truth["runs"] if true["response_text"]]
    assert [(t.user_text, t.original_response, t.original_run_id) for t in recording.turns] == [
        (true["user_text"], [true["response_text"]], true["trace_id"]) for true in answered
    ]
    assert all(t.source_span_id for t in recording.turns)


@pytest.mark.parametrize("name", REPLAYABLE)
def test_a_capture_with_a_turn_removed_swapped_or_failed_is_incomplete(name):
    turns, failed = recorded(name)
    first, second, third = turns.values()
    late = 10**12
    moved = [structs.replace(run, start_ns=run.start_ns + late, end_ns=run.end_ns + late) for run in second]
    for runs in (first + third, second + third, first + moved + third, first + second + third + failed[:1]):
        recording = check(runs)
        assert (recording.stop_code, recording.turns) == ("recording_incomplete", [])


@pytest.mark.parametrize("name", NO_PERSON)
def test_a_capture_without_a_person_is_not_replayed(name):
    assert (
        check([run for runs in recorded(name)[0].values() for run in runs]).stop_code == "person_unresolved"
    )


SECOND = ["One", assistant("Fine")]
CUT = {"gen_ai.input.messages": '[{"role":"user","parts":[{"type":"text","content":"Tw'}


@pytest.mark.parametrize(
    ("second", "code"),
    [
        (turn(1, [*SECOND, "Two"], status="error"), "recording_incomplete"),
        (turn(1, [*SECOND, "Two"], assistant(TOOL_CALL)), "recording_incomplete"),
        (turn(1, ["Other", assistant("Fine"), "Two"]), "recording_incomplete"),
        (run_of(chat("a", start=100, end=109, said=[*SECOND, "Two"], answer="Fine")), "recording_incomplete"),
        (turn(1, [*SECOND, "My key is [REDACTED:openai_key]"]), "recorded_content_withheld"),
        (turn(1, [*SECOND, "[Scrubbed due to 'password']"]), "recorded_content_withheld"),
        (turn(1, [*SECOND, "__REDACTED__"]), "recorded_content_withheld"),
        (turn(1, [*SECOND, "Caf\ufffd"]), "recorded_content_withheld"),
        (turn(1, [*SECOND, user("Two", "parts")]), "recorded_content_withheld"),
        (turn(1, None, attributes=CUT), "recorded_content_withheld"),
        (turn(1, None), "recorded_content_withheld"),
        (turn(1, [*SECOND, "Two"], None), "recorded_content_withheld"),
        (turn(1, [*SECOND, "Two"], "It is [REDACTED:card]"), "recorded_content_withheld"),
        (structs.replace(turn(1, None, None), content_withheld=True), "recorded_content_withheld"),
        (turn(1, [*SECOND, user(IMAGE)]), "no_user_authored_text"),
        (turn(1, [*SECOND, user(TOOL_RESULT)]), "no_user_authored_text"),
        (turn(1, [assistant("Be brief") | {"role": "system"}]), "no_user_authored_text"),
        (turn(1, [*SECOND, "Two"], who={"user.id": "bo"}), "person_mismatch"),
    ],
)
def test_a_faulty_turn_is_named_and_nothing_is_verified(second, code):
    recording = check([turn(0, ["One"]), second])
    assert (recording.stop_code, recording.turns_total, recording.turns) == (code, 2, [])
    assert recording.stop_detail.startswith("Turn 2 ")
    assert not any(word in recording.stop_detail for word in ("One", "Two", "ann", "REDACTED"))


def test_no_runs_is_no_session():
    assert check([]).stop_code == "recording_incomplete"


def test_a_ninth_turn_is_past_the_limit():
    runs = session(*"abcdefghi")
    assert check(runs[:8]).replayable
    assert (check(runs).stop_code, check(runs).turns_total) == ("turn_limit", 9)
    assert "replay.max_turns" in check(runs).stop_detail


def test_a_turn_that_went_silent_is_told_from_one_still_running():
    run = structs.replace(run_of(chat("a", said=["Hi"])), updated_ns=T0)
    assert "still running" in check([run], now_ns=T0).stop_detail
    assert "no root span" in check([run], now_ns=T0 + 2 * INCOMPLETE_AFTER_NS).stop_detail


def test_an_alias_is_the_same_person():
    runs = [turn(0, ["One"]), turn(1, [*SECOND, "Two"], who={"user.id": "ann-phone"})]
    assert check(runs, aliases={"ann-phone": "ann"}).person_id == "ann"


@pytest.mark.parametrize("window", [1, 2, 99])
def test_a_trimmed_history_and_a_repeated_yes_are_no_fault(window):
    texts = ["Book it", "yes", "yes", "Thanks"]
    assert [t.user_text for t in check(session(*texts, window=window)).turns] == texts


@pytest.mark.parametrize(
    ("kept", "code"), [([*SECOND, "Two"], None), ([user(), assistant(), "Two"], "recorded_content_withheld")]
)
def test_messages_that_a_sender_trimmed_to_fit_block_only_when_the_newest_may_be_hit(kept, code):
    second = turn(1, kept, attributes={"anthropic.content.truncated": True})
    assert check([turn(0, ["One"]), second]).stop_code == code


def test_a_missing_yes_among_others_is_noticed():
    first, _, third = session("yes", "yes", "yes")
    assert check([first, third]).stop_code == "recording_incomplete"


def test_a_secret_redacted_elsewhere_in_the_attribute_does_not_block():
    system = assistant("Use the key [REDACTED:openai_key]") | {"role": "system"}
    assert check([turn(0, [system, "Hi"])]).replayable


def test_two_responses_that_finish_together_cannot_be_told_apart():
    run = run_of(
        agent(attributes=WHO), chat("a", said=["Hi"], answer="One"), chat("b", said=["Hi"], answer="Two")
    )
    assert "told apart" in check([run]).stop_detail


def test_a_trace_around_a_whole_conversation_is_not_taken_for_one_turn():
    later = chat("b", start=20, end=30, said=[*SECOND, "Two"], answer="Bye")
    run = run_of(agent(attributes=WHO), chat("a", said=["One"], answer="Fine"), later)
    assert check([run]).stop_code == "recording_incomplete"


@pytest.mark.parametrize(
    ("numbers", "replayable"),
    [((1, 2, 3), True), ((0, 1), True), ((2, 3), False), ((1, 3), False), ((2, 1), False), ((1, 1), False)],
)
def test_explicit_turn_numbers_are_checked(numbers, replayable):
    runs = []
    for index, number in enumerate(numbers):
        stated = {"number": number, "user_text": f"Message {index}", "response": "Fine"}
        attributes = WHO | {f"spanreel.turn.{key}": value for key, value in stated.items()}
        runs.append(run_of(span("turn", None, index * 10, index * 10 + 5, attributes, run=f"r{index}")))
    assert check(runs).stop_code == (None if replayable else "recording_incomplete")
