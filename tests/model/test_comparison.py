import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.comparison import compare
from spanreel.model.summary import summarize
from spanreel.model.withholding import withhold, withhold_run
from spanreel.proto.trace_v1 import decode_trace
from tests.proto.processed import CAPTURES, captured_runs, processed


def tool(name="search", status="ok", **attributes):
    return {"name": "tool.call", "status": status, "attributes": {"tool.name": name, **attributes}}


def message(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
    }


def chat(*history, answer="Done.", model="m1", system="Be brief.", asked="Book it"):
    attributes = {
        "gen_ai.request.model": model,
        "gen_ai.input.messages": json.dumps([message("system", system), message("user", asked), *history]),
        "gen_ai.output.messages": json.dumps([message("assistant", answer)]),
    }
    return {"name": f"chat {model}", "attributes": attributes}


def run(*spans, **fields):
    return processed(
        decode_trace({"status": "ok", "spans": list(spans), **fields}, project_id=None, now_ns=1)
    )


def compared(left, right):
    return compare(summarize(left), left, summarize(right), right)


def differences(comparison):
    return [(pair.kind, pair.step.label) for pair in comparison.alignment if pair.kind != "same"]


def changes(comparison):
    return [(change.field, change.left, change.right) for change in comparison.first_divergence.changes]


@pytest.mark.parametrize("how", ["arguments", "path"])
def test_an_inserted_call_is_one_insertion_among_calls_of_the_same_name(how):
    left, right = (run(*(tool(**{how: each}) for each in calls)) for calls in ("abc", "axbc"))
    assert differences(compared(left, right)) == [("inserted", "tool.call#2")]
    assert differences(compared(right, left)) == [("removed", "tool.call#2")]


def test_plain_attributes_place_an_insertion_but_are_no_change():
    left, right = (run(*({"name": "step", "attributes": {"n": n}} for n in ns)) for ns in ((1, 2), (9, 1, 2)))
    assert differences(compared(left, right)) == [("inserted", "step#1")]
    assert not differences(compared(left, run({"name": "step"}, {"name": "step"})))


def test_the_history_that_an_inserted_call_adds_is_no_change_in_later_model_calls():
    result = message("tool", {"type": "tool_call_response", "id": "c1", "response": "rain"})
    comparison = compared(run(chat(), chat()), run(chat(), tool(), chat(message("assistant", "Hm"), result)))
    assert differences(comparison) == [("inserted", "tool.call#1")]


def test_ids_times_and_json_spelling_are_no_change():
    def version(call_id, arguments):
        call = {"type": "tool_call", "id": call_id, "name": "search", "arguments": arguments}
        return run(chat(answer=call), tool(arguments=arguments), tool(call_id=call_id, started_at=call_id))

    comparison = compared(version("c1", '{"a": 1, "b": 2}'), version("c2", '{"b":2,"a":1}'))
    assert (comparison.first_divergence, differences(comparison)) == (None, [])


@pytest.mark.parametrize(
    ("left", "right", "change"),
    [
        (tool(), tool(status="timeout"), ("status", "ok", "timeout")),
        (tool("read"), tool("write"), ("tool", "read", "write")),
        (tool(order_id=1), tool(order_id=2), ("arguments", '{"order_id":1}', '{"order_id":2}')),
        (tool(arguments='{"cut'), tool(arguments="{}"), ("arguments", '{"cut', "{}")),
        (tool(result="sun"), tool(result="rain"), ("result", "sun", "rain")),
        (chat(), chat(model="m2"), ("model", "m1", "m2")),
        (chat(), chat(system="Be kind."), ("input", "Be brief.\nBook it", "Be kind.\nBook it")),
        (chat(), chat(answer="No."), ("output", "Done.", "No.")),
    ],
)
def test_the_first_divergence_says_what_changed(left, right, change):
    comparison = compared(run(tool("first"), left, tool("last")), run(tool("first"), right, tool("last")))
    assert (comparison.divergence_index, changes(comparison)) == (2, [change])
    assert len(differences(comparison)) == 1


def test_a_root_that_failed_yields_to_the_step_inside_it_that_differs():
    left = run(tool(result="a"), tool("pay"))
    right = run(tool(result="b"), tool("pay", "error"), status="error")
    assert changes(compared(left, right)) == [("result", "a", "b")]
    assert changes(compared(left, run(tool(result="a"), tool("pay"), status="error"))) == [
        ("status", "ok", "error")
    ]


def test_a_different_question_is_where_runs_part():
    def turn(words):
        root = {"span_id": "r", "name": "agent.run", "attributes": {"spanreel.turn.user_text": words}}
        return run(root, {**tool(city=words), "parent_span_id": "r"})

    assert changes(compared(turn("Oslo"), turn("Rome"))) == [("input", "Oslo", "Rome")]


def test_steps_changed_in_place_are_not_paired_with_far_off_repeats():
    left = run(tool("a", result="1"), tool("b", result="1"), tool("c", result="1"), tool("a", result="2"))
    right = run(tool("a", result="2"), tool("b", result="2"), tool("c", result="2"), tool("a", result="3"))
    assert [kind for kind, _ in differences(compared(left, right))] == ["changed"] * 4


def test_parallel_branches_may_interleave_differently():
    def branches(first, second):
        agents = [{"span_id": name, "name": name, "start_ns": at} for at, name in enumerate("ab", 1)]
        starts = {"a": first, "b": second}
        return run(*agents, *({**tool(n), "parent_span_id": n, "start_ns": at} for n, at in starts.items()))

    assert not differences(compared(branches(5, 6), branches(6, 5)))


def test_steps_by_occurrence_are_in_running_order():
    left = run({"name": "zoom"}, {"name": "gone"}, *[tool()] * 10)
    comparison = compared(left, run({"name": "zoom"}, *[tool()] * 11))
    labels = ["agent.run#1", "zoom#1", "gone#1", *(f"tool.call#{n}" for n in range(1, 12))]
    assert [pair.step.label for pair in comparison.aligned_steps] == labels
    assert comparison.span_name_delta == {"agent.run": 0, "gone": -1, "tool.call": 1, "zoom": 0}


def test_different_tasks_get_a_notice():
    assert not compared(run(task_id="a"), run(task_id="a")).notices
    assert [notice.code for notice in compared(run(task_id="a"), run(task_id="b")).notices] == [
        "different_tasks"
    ]


def test_withheld_runs_compare_by_structure_and_show_no_content():
    left, right = (
        run(
            chat(asked=f"private {calls}"), *(tool(arguments=f"private {c}", result="private") for c in calls)
        )
        for calls in ("ab", "xab")
    )
    hidden = withhold_run(summarize(right)), withhold(right)
    both = compare(withhold_run(summarize(left)), withhold(left), *hidden)
    assert differences(both) == differences(compare(summarize(left), left, *hidden))
    assert differences(both) == [("inserted", "tool.call#1")]
    assert [notice.code for notice in both.notices] == ["content_withheld"]
    assert "private" not in repr(both)


calls = st.lists(st.builds(tool, st.sampled_from("ab"), result=st.sampled_from("12")), max_size=7)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(calls, calls)
def test_each_step_is_shown_once_and_in_order(left, right):
    left_run, right_run = run(*left), run(*right)
    comparison = compared(left_run, right_run)
    for side, records in (("left", left_run), ("right", right_run)):
        shown = [step.span_id for pair in comparison.alignment if (step := getattr(pair, side))]
        assert shown[1:] == [span.id for span in records.spans]
    assert (comparison.first_divergence is None) == (left == right)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(calls, calls, calls)
def test_added_calls_are_only_insertions(before, added, after):
    comparison = compared(run(*before, *after), run(*before, *added, *after))
    assert [kind for kind, _ in differences(comparison)] == ["inserted"] * len(added)


def test_long_runs_align_exactly_and_deep_ones_without_recursion():
    def chain(numbers):
        return run(
            *(
                {**tool(n=n % 7), "span_id": f"s{i}", "parent_span_id": f"s{i - 1}"}
                for i, n in enumerate(numbers)
            )
        )

    numbers = list(range(5000))
    comparison = compared(chain(numbers), chain([6, *numbers[:2500], 3, *numbers[2500:], 5]))
    assert [kind for kind, _ in differences(comparison)] == ["inserted"] * 3


@pytest.mark.parametrize("folder", CAPTURES, ids=lambda folder: folder.name)
def test_a_frameworks_run_equals_itself_and_differs_from_its_next(folder):
    first, second, *_ = captured_runs(folder)
    assert compared(first, first).first_divergence is None
    assert compared(first, second).first_divergence is not None
