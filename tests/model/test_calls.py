"""Each model call and tool call counts once, however many spans report it."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.traces import agent, batch_of, chat, log, run_of, runs_of, span, tool, usage


def totals(run):
    return run.llm_calls, run.input_tokens, run.output_tokens


def agent_with_two_calls():
    return [
        agent(tokens=(210, 30)),
        chat("a", tokens=(100, 10)),
        chat("b", start=20, end=30, tokens=(110, 20)),
    ]


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("split", range(3))
def test_an_agents_total_is_not_added_to_its_calls(order, split):
    spans = [agent_with_two_calls()[index] for index in order]
    run = runs_of([batch_of(spans[:split]), batch_of(spans[split:])])["r"]
    assert totals(run) == (2, 210, 30)


def test_an_agents_total_counts_when_it_is_alone():
    assert totals(run_of(agent(tokens=(210, 30)))) == (0, 210, 30)


def test_an_agents_total_covers_calls_that_report_no_usage():
    run = run_of(agent(tokens=(210, 30)), chat("a"), chat("b", start=20, end=30))
    assert (totals(run), run.unmetered_calls) == ((2, 210, 30), 0)


def test_a_call_without_usage_is_unmetered_unless_it_failed():
    run = run_of(agent(), chat("a", status="error"), chat("b", start=20, end=30))
    assert (totals(run), run.unmetered_calls) == ((2, 0, 0), 1)


def test_a_total_is_not_added_to_a_call_whose_parent_is_still_on_its_way():
    assert totals(run_of(agent(tokens=(100, 10)), chat("a", "step", tokens=(100, 10)))) == (1, 100, 10)


def test_a_total_above_only_failed_calls_is_not_believed():
    assert totals(run_of(agent(tokens=(900, 90)), chat("a", status="error"))) == (1, 0, 0)


@pytest.mark.parametrize(
    "root",
    [
        agent(tokens=(5654, 91), scope="strands.telemetry.tracer"),
        span(
            "root",
            attributes={
                "openinference.span.kind": "AGENT",
                "smolagents.max_steps": 20,
                "llm.token_count.prompt": 7212,
            },
        ),
    ],
)
def test_a_total_over_the_whole_session_never_counts(root):
    assert run_of(root).input_tokens == 0


def test_sub_agents_and_parallel_calls_add_up():
    run = run_of(
        agent(tokens=(300, 30)),
        chat("a", tokens=(100, 10)),
        chat("b", tokens=(100, 10)),
        tool("delegate", start=10, end=50),
        agent("helper", "delegate", 11, 49, tokens=(100, 10)),
        chat("c", "helper", 12, 48, tokens=(100, 10)),
        agent("opaque", "root", 60, 70, tokens=(7, 3)),
    )
    assert (totals(run), run.tool_calls) == ((3, 307, 33), 1)


def test_a_sub_agents_call_inside_a_model_span_is_a_call_of_its_own():
    run = run_of(
        agent(),
        chat("a", end=90, tokens=(100, 10)),
        tool("t", "a", 20, 80),
        chat("b", "t", 30, 70, tokens=(100, 10)),
    )
    assert totals(run) == (2, 200, 20)


def test_of_twins_with_one_response_id_the_shorter_wins():
    outer = chat("a", start=1, end=9, tokens=(100, 38), response_id="x")
    inner = chat("b", start=2, end=8, tokens=(100, 37), response_id="x")
    run = run_of(agent(), outer, inner)
    assert totals(run) == (1, 100, 37)
    assert [(call.span_id, call.twin_key) for call in run.calls] == [("b", "x:100")]


def test_a_twin_that_agrees_adds_its_cache_counts_and_their_price():
    cached = {"gen_ai.usage.cache_read.input_tokens": 800}
    outer = chat("a", "root", 1, 9, cached, tokens=(1000, 10))
    run = run_of(agent(), outer, chat("b", "a", 2, 8, tokens=(1000, 10)))
    assert (totals(run), run.cache_read_tokens, run.cost_picos) == (
        (1, 1000, 10),
        800,
        outer.facts.cost_picos,
    )


def test_a_server_that_reuses_one_response_id_still_made_two_calls():
    first = chat("a", tokens=(100, 10), response_id="same")
    second = chat("b", start=20, end=30, tokens=(130, 10), response_id="same")
    assert totals(run_of(agent(), first, second)) == (2, 230, 20)


def test_two_libraries_that_report_the_same_usage_at_once_report_one_call():
    spans = [
        chat(f"{library}{index}", start=index + 1, end=50, tokens=(100, 10), scope=library)
        for library in ("framework", "client")
        for index in range(3)
    ]
    assert totals(run_of(agent(), *spans)) == (3, 300, 30)


def test_a_model_span_around_several_calls_is_not_one_more():
    retried = chat("a", "loop", 2, 8, status="error"), chat("b", "loop", 10, 20, tokens=(100, 10))
    assert totals(run_of(agent(), chat("loop", end=90, tokens=(100, 10)), *retried)) == (2, 100, 10)


def test_a_call_that_inherited_a_stale_context_is_not_merged_into_its_parent():
    run = run_of(agent(), chat("a", tokens=(100, 10)), chat("b", "a", 20, 30, tokens=(150, 10)))
    assert totals(run) == (2, 250, 20)


def test_a_log_record_gives_its_span_usage_only_once():
    details = "gen_ai.client.inference.operation.details"
    logs = [log("a", details, usage((100, 10))) for _ in range(2)]
    assert totals(run_of(agent(), chat("a"), *logs)) == (1, 100, 10)
    assert totals(run_of(agent(), log("root", details, usage((100, 10))))) == (1, 100, 10)
    assert totals(run_of(agent(), log("root", "budget.check", {"input_tokens": 100}))) == (0, 0, 0)


def test_a_tool_that_two_libraries_report_is_one_call():
    run = run_of(
        agent(),
        tool("a", scope="framework"),
        tool("b", "a", scope="mcp"),
        tool("c", start=30, status="error"),
    )
    assert [(use.name, use.calls, use.failures) for use in run.tools] == [("search", 2, 1)]


def test_the_main_model_is_the_one_that_answered_most():
    title = chat("t", start=20, end=30, attributes={"gen_ai.request.model": "small"}, tokens=(50, 5))
    embedding = chat("e", start=40, end=50, attributes={"gen_ai.request.model": "embedder"}, tokens=(9000, 0))
    assert run_of(agent(), chat("a", tokens=(900, 90)), title, embedding).model == "gpt-4o"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(1, 5000), st.sampled_from(["one", "nested", "beside"])),
        max_size=8,
    )
)
def test_any_tree_of_agents_and_twins_adds_up_to_the_calls_made(calls):
    agents = [agent(f"g{n}", f"g{n // 2}" if n else None, tokens=(99, 9)) for n in range(10)]
    spans = [
        agents[n] for n in range(10) if any(n in (at, at // 2, at // 4, at // 8, 0) for at, _, _ in calls)
    ]
    for index, (at, tokens, reports) in enumerate(calls):
        same = {"tokens": (tokens, 1), "response_id": f"resp{index}"}
        spans.append(chat(f"c{index}", f"g{at}", 5, 50, **same))
        if reports != "one":
            spans.append(
                chat(
                    f"t{index}", f"c{index}" if reports == "nested" else f"g{at}", 6, 49, scope="sdk", **same
                )
            )
    if calls:
        assert totals(run_of(*spans)) == (len(calls), sum(tokens for _, tokens, _ in calls), len(calls))
