"""Real frameworks' traces give the values that their scripted model server recorded."""

from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.conventions.reasoning import drop_reasoning
from spanreel.model.messages import conversation
from spanreel.model.run import Run
from spanreel.model.sessions import add_up, build_session
from tests.model.traces import CAPTURES, batch_of, capture, process, runs_of, truth_of

SAME_NAME = (
    *("status", "user_text", "response_text", "llm_calls", "tool_calls", "model"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
)


def carried(truth, index, field):
    return not {field, f"runs[{index}].{field}"} & set(truth["not_in_trace"])


@pytest.mark.parametrize("name", CAPTURES)
def test_every_value_that_the_trace_carries_is_the_true_one(name):
    truth, runs = truth_of(name), runs_of(capture(name))
    for index, true in enumerate(truth["runs"]):
        expected = {field: true[field] for field in SAME_NAME if carried(truth, index, field)}
        expected["failure_tag"] = true["failure"]
        if carried(truth, index, "in_session") and carried(truth, index, "session_key"):
            expected["session_key"] = truth["session_key"]
        if carried(truth, index, "user_id") and f"runs[{index}].in_session" not in truth["not_in_trace"]:
            expected["person_id"] = truth["user_id"]
        run = runs[true["trace_id"]]
        assert {field: getattr(run, field) for field in expected} == expected, f"run {index}"
        assert run.other_person_ids == []
        assert msgspec.json.decode(msgspec.json.encode(run), type=Run) == run


@pytest.mark.parametrize("name", CAPTURES)
def test_totals_across_runs_count_each_call_once(name):
    truth, totals = truth_of(name), add_up(list(runs_of(capture(name)).values()))
    assert totals.input_tokens == sum(run["input_tokens"] for run in truth["runs"])
    assert totals.llm_calls == sum(run["llm_calls"] for run in truth["runs"])
    assert (totals.unpriced_calls, totals.unmetered_calls) == (0, 0)


@pytest.mark.parametrize("name", CAPTURES)
def test_cost_agrees_with_genai_prices(name):
    for run in runs_of(capture(name)).values():
        dollars = Decimal(0)
        for call in run.calls:
            if call.input_tokens:
                counts = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
                usage = genai_prices.Usage(**{count: getattr(call, count) for count in counts})
                when = datetime.fromtimestamp(run.start_ns / 1e9, UTC)
                dollars += genai_prices.calc_price(
                    usage, call.model, genai_request_timestamp=when
                ).total_price
        assert run.cost_picos == pytest.approx(int(dollars * 10**12), abs=10)


@pytest.mark.parametrize("name", CAPTURES)
def test_turns_are_the_messages_that_the_user_sent(name):
    truth, runs = truth_of(name), runs_of(capture(name))
    expected = {}
    for true in truth["runs"]:
        expected.setdefault(true["user_text"], []).append(true["trace_id"])
    session = build_session([runs[true["trace_id"]] for true in reversed(truth["runs"])])
    assert [turn.run_ids for turn in session.turns] == list(expected.values())
    answers = [true["response_text"] for true in truth["runs"] if true["response_text"]]
    assert [turn.response for turn in session.turns if turn.status == "ok"] == answers


@pytest.mark.parametrize("name", CAPTURES)
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(random=st.randoms(use_true_random=True))
def test_any_order_split_or_repetition_gives_the_same_runs(name, random):
    records = [record for batch in capture(name) for record in batch]
    records += random.sample([record for batch in capture(name) for record in batch], len(records) // 3)
    random.shuffle(records)
    size = random.choice((1, 2, 5, len(records)))
    batches = [batch_of(records[at : at + size]) for at in range(0, len(records), size)]
    assert runs_of(batches) == runs_of(capture(name))


@pytest.mark.parametrize("name", CAPTURES)
def test_dropping_reasoning_changes_no_run(name):
    batches = capture(name)
    for batch in batches:
        for record in batch:
            drop_reasoning(record)
    assert runs_of(batches) == runs_of(capture(name))


@pytest.mark.parametrize("name", CAPTURES)
def test_the_model_calls_of_a_run_show_its_conversation(name):
    whole = process(batch_of(record for batch in capture(name) for record in batch))
    for true in truth_of(name)["runs"]:
        if true["response_text"]:
            calls = [s for s in whole.spans if s.run_id == true["trace_id"] and s.facts.role == "llm"]
            shown = [conversation(call, whole.events) for call in calls]
            assert ("user", true["user_text"]) in [(m.role, m.text) for c in shown for m in c.input]
            assert true["response_text"] in [m.text for c in shown for m in c.output]
