"""Runs become turns: one user message and all that the agent did about it."""

from msgspec import structs

from spanreel.model.sessions import build_session
from tests.model.traces import TOOL_CALL, TOOL_RESULT, assistant, chat, run_of, span, tool, user


def call(run, start, said=None, answer=None, **fields):
    return run_of(chat("c", None, start, start + 5, said=said, answer=answer, run=run, **fields))


def grouped(*runs):
    return [turn.run_ids for turn in build_session(list(reversed(runs))).turns]


def test_a_turn_spans_the_traces_of_its_calls_and_tools():
    session = build_session(
        [
            call("ask", 0, ["Stock?"], assistant(TOOL_CALL), tokens=(100, 10)),
            run_of(tool("t", None, 10, 15, run="tool")),
            call("tell", 20, ["Stock?", assistant(TOOL_CALL), user(TOOL_RESULT)], "Three", tokens=(120, 5)),
        ]
    )
    [turn] = session.turns
    assert (turn.run_ids, turn.user_text, turn.response) == (["ask", "tool", "tell"], "Stock?", "Three")
    assert (turn.source_run_id, turn.source_span_id, turn.final_run_id) == ("ask", "c", "tell")
    assert (turn.totals.input_tokens, turn.totals.tool_calls, session.totals.total_tokens) == (220, 1, 235)


def test_a_call_that_sends_only_a_tool_result_continues_the_turn():
    runs = call("a", 0, ["Stock?"], assistant(TOOL_CALL)), call("b", 10, [user(TOOL_RESULT)], "Three")
    assert grouped(*runs) == [["a", "b"]]


def test_saying_yes_twice_is_two_turns_with_or_without_history():
    first = call("a", 0, ["yes"], "Sure?")
    assert grouped(first, call("b", 10, ["yes", assistant("Sure?"), "yes"], "Done")) == [["a"], ["b"]]
    assert grouped(first, call("b", 10, ["yes"], "Done")) == [["a"], ["b"]]


def test_a_retried_call_is_the_same_turn_and_decides_its_status():
    [turn] = build_session([call("a", 0, ["Hi"], status="error"), call("b", 10, ["Hi"], "Hello")]).turns
    assert (turn.status, turn.response) == ("ok", "Hello")


def test_a_twin_in_a_trace_of_its_own_joins_the_turn_and_counts_once():
    same = {"response_id": "x", "run": "twin"}
    twin = run_of(chat("c", None, 1, 4, tokens=(100, 9), **same))
    session = build_session([call("a", 0, ["Hi"], "Hello", tokens=(100, 10), response_id="x"), twin])
    [turn] = session.turns
    assert (turn.response, turn.totals.llm_calls, session.totals.output_tokens) == ("Hello", 1, 9)


def test_runs_with_one_turn_number_are_one_turn():
    def numbered(run, start, number):
        return run_of(span("s", None, start, start + 5, {"spanreel.turn.number": number}, run=run))

    assert grouped(numbered("a", 0, 1), numbered("b", 10, 1), numbered("c", 20, 2)) == [["a", "b"], ["c"]]


def test_an_imported_copy_is_no_turn():
    original = call("a", 0, ["Hi"], "Hello")
    assert grouped(original, structs.replace(original, id="b", copy_of="a")) == [["a"]]
