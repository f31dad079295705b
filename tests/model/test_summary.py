"""A run's status, identity and declared values, whatever its shape."""

from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from spanreel.model.batch import PARENT_IS_REMOTE, Annotation, Pin
from spanreel.model.declared import TOKEN_FIELDS
from spanreel.model.facts import SAFE_FACTS, Facts
from spanreel.model.run import INCOMPLETE_AFTER_NS, SAFE_RUN_FIELDS, Run
from spanreel.model.summary import summarize
from spanreel.model.tree import walk
from tests.model.traces import (
    MS,
    T0,
    agent,
    batch_of,
    chat,
    declare,
    event,
    log,
    outline,
    process,
    raised,
    run_of,
    span,
    tool,
)


@pytest.mark.parametrize(
    ("spans", "status"),
    [
        ([agent(), chat("a")], "ok"),
        ([agent(status="error"), chat("a")], "error"),
        ([agent(status="ok"), chat("a"), tool("t", status="error")], "error"),
        ([agent(), tool("t", status="error"), chat("a", start=20, end=30)], "ok"),
        ([agent(), tool("t", start=5, end=40, status="error"), chat("a", start=20, end=30)], "error"),
        ([agent(), span("cache", "root", 50, 60, status="error"), chat("a")], "ok"),
        ([agent(), chat("a", attributes={"error.type": "APIError"})], "error"),
        ([chat("a")], "running"),
        ([chat("a", status="error")], "error"),
        ([agent(end=None)], "running"),
        ([agent(parent="elsewhere", flags=PARENT_IS_REMOTE)], "ok"),
        ([chat("a", None, status="error"), chat("b", None, 20, 30)], "ok"),
        ([agent(**raised("langgraph.errors.GraphInterrupt")), tool("t", **raised("GraphInterrupt"))], "ok"),
        ([agent(status="error", status_message="GraphInterrupt((Interrupt(value='Go on?'),))")], "ok"),
    ],
)
def test_status(spans, status):
    run = run_of(*spans)
    assert (run.status, run.failure_tag is None) == (status, status != "error")


def test_a_run_without_its_root_reads_as_incomplete_after_five_minutes():
    run = structs.replace(run_of(chat("a")), updated_ns=T0)
    assert [run.status_at(T0 + INCOMPLETE_AFTER_NS + late) for late in (0, 1)] == ["running", "incomplete"]


@pytest.mark.parametrize("end", [None, -5])
def test_no_duration_is_negative(end):
    run = run_of(agent(end=end), chat("a", start=0, end=end, tokens=(1, 1)))
    assert (run.duration_ms, run.calls[0].duration_ns) == (0, 0)


@pytest.mark.parametrize("holder", ["root", "a"])
def test_a_session_on_any_span_is_the_runs(holder):
    spans = [agent(), chat("a")]
    next(s for s in spans if s.id == holder).attributes |= {"session.id": "s", "user.id": 42}
    run = run_of(*spans)
    assert (run.session_key, run.person_id) == ("s", "42")


def test_the_applications_session_beats_a_frameworks_conversation_id():
    run = run_of(
        agent(attributes={"gen_ai.conversation.id": "auto"}), chat("a", attributes={"session.id": "s"})
    )
    assert run.session_key == "s"


def test_a_second_person_is_remembered():
    run = run_of(agent(attributes={"user.id": "ann"}), chat("a", attributes={"user.id": "bo"}))
    assert (run.person_id, run.other_person_ids) == ("ann", ["bo"])


def test_an_outline_gives_the_same_run_as_whole_records():
    described = {"gen_ai.agent.name": "clerk", "task.id": "tidy"}
    records = [
        agent(attributes=described, events=[event("x")]),
        chat("a", said=["Hi"], answer="Yo"),
        log("a", "y"),
    ]
    run = run_of(*records)
    assert run == summarize(process(batch_of(records)))
    assert (run.agent_name, run.event_count, run.user_text, run.response_text) == ("clerk", 2, "Hi", "Yo")
    assert run.task_fingerprint == sha256(b"tidy").hexdigest()


def test_annotations_and_pins_do_not_move_a_runs_times():
    notes = [Annotation("p", "r", f"n{label}", T0 * 2, label) for label in ("wrong", None, "slow")]
    run = run_of(agent(), *notes, Pin("p", "r", True))
    assert (run.labels, run.pinned, run.end_ns) == (["slow", "wrong"], True, T0 + 1000 * MS)


def test_a_run_may_have_no_span():
    run = run_of(log("late", "gen_ai.user.message", body={"content": "Hi"}))
    assert (run.status, run.span_count, run.event_count, run.start_ns) == ("running", 0, 1, T0 + 5 * MS)


def test_every_field_is_known_to_be_safe_or_to_be_content():
    assert set(Facts.__struct_fields__) ^ set(SAFE_FACTS) == {"prompt", "reply"}
    content = {"user_text", "response_text", "response_parts", "history", "attributes"}
    assert set(Run.__struct_fields__) ^ set(SAFE_RUN_FIELDS) == content


def request(id="q", start=1, **attributes):
    return span(id, None, start, start + 5, attributes, name="gen_ai.request")


class TestNativeRuns:
    def test_a_generated_root_never_completes_one(self):
        run = run_of(declare(), request())
        assert (run.status, run.span_count, run.generated_root, run.name) == ("running", 2, True, "agent.run")

    def test_a_declared_end_or_its_own_root_does(self):
        assert run_of(declare(end_ns=T0 + 9 * MS), request()).status == "ok"
        own = run_of(declare(), request(), span("root", name="agent.run"))
        assert (own.status, own.span_count, own.generated_root) == ("ok", 2, False)

    def test_later_declarations_win_but_running_never_undoes_an_ending(self):
        run = run_of(
            declare(status="running", model="a", task_id="t", attributes={"x": 1, "y": 1}),
            declare(status="blocked", model="b", attributes={"y": 2}),
            declare(status="running"),
        )
        assert (run.status, run.failure_tag, run.model, run.task_id) == ("blocked", "policy_block", "b", "t")
        assert run.attributes == {"x": 1, "y": 2}
        assert run.declared == ["status", "task_id", "model"]

    def test_spans_are_priced_by_the_model_that_the_run_declares(self):
        run = run_of(declare(model="gpt-4o"), request(input_tokens=1000, output_tokens=100))
        assert (run.total_cost_micros, run.unpriced_calls, run.total_tokens) == (3500, 0, 1100)

    def test_usage_without_any_model_is_unpriced(self):
        assert run_of(declare(), request(input_tokens=1000)).unpriced_calls == 1

    def test_declared_tokens_with_a_model_get_priced(self):
        run = run_of(declare(model="gpt-4o", input_tokens=1000, output_tokens=100), request())
        assert (run.total_cost_micros, run.unpriced_calls, run.unmetered_calls, run.llm_calls) == (
            3500,
            0,
            0,
            1,
        )

    def test_a_declared_cost_leaves_nothing_unpriced(self):
        run = run_of(declare(total_cost_micros=77), request(input_tokens=1000))
        assert (run.total_cost_micros, run.unpriced_calls) == (77, 0)

    @pytest.mark.parametrize("declared", [0, 400, 1000, 5000])
    def test_calls_add_up_to_the_totals_and_none_is_negative(self, declared):
        spans = request(input_tokens=600, output_tokens=7), request("q2", 20, input_tokens=400)
        run = run_of(declare(model="gpt-4o", input_tokens=declared), *spans)
        assert (run.input_tokens, run.output_tokens, run.llm_calls) == (declared or 1000, 7, 2)
        for name in (*TOKEN_FIELDS, "cost_picos"):
            column = [getattr(call, name) for call in run.calls]
            assert sum(column) == getattr(run, name)
            assert min(column) >= 0

    def test_a_declaration_may_name_the_session_and_the_turn(self):
        turn = {"spanreel.turn.number": 2, "spanreel.turn.user_text": "Hi", "spanreel.turn.response": "Yo"}
        run = run_of(declare(status="ok", attributes={"session.id": "s", "user.id": "u"} | turn))
        assert (run.session_key, run.person_id, run.turn_number) == ("s", "u", 2)
        assert (run.user_text, run.response_text) == ("Hi", "Yo")


@pytest.mark.parametrize("make", [chat, agent, tool])
def test_a_chain_five_thousand_deep(make):
    extra = {} if make is tool else {"tokens": (10, 1)}
    spans = [make(f"s{n}", f"s{n - 1}" if n else None, n, 10_000 - n, **extra) for n in range(5000)]
    run = run_of(*spans)
    assert (run.span_count, run.input_tokens) == (5000, 10 if extra else 0)
    assert [depth for _, depth in walk(spans)] == list(range(5000))


IDS = "abcdef"
TANGLES = st.lists(
    st.tuples(
        st.sampled_from([None, "lost", *IDS]),
        st.sampled_from([agent, chat, tool, span]),
        st.integers(0, 3),
        st.sampled_from([None, 0, 2, 3]),
        st.sampled_from(["ok", "error", "timeout"]),
        st.sampled_from([None, 1, 2]),
    ),
    min_size=1,
    max_size=len(IDS),
)


def tangle(rows):
    spans = []
    for id, (parent, make, start, end, status, size) in zip(IDS, rows, strict=False):
        extra = {"tokens": (size, 1)} if size and make in (agent, chat) else {}
        if make is chat:
            extra |= {
                "said": ["Hi"] * (start + 1) if size != 1 else None,
                "answer": id if size != 2 else None,
            }
            extra |= {"scope": status, "response_id": "x" if end == 2 else None}
        spans.append(make(id, parent, start, end, status=status, **extra))
    return spans


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(TANGLES, st.randoms(use_true_random=True))
def test_any_tangle_of_spans_gives_one_run_in_any_order_or_split(rows, random):
    spans = tangle(rows)
    assert sorted(s.id for s, _ in walk(spans)) == [s.id for s in spans]
    apart = [outline(process(batch_of([s])).spans[0]) for s in tangle(rows)]
    random.shuffle(apart)
    assert summarize(batch_of(apart)) == run_of(*spans)
