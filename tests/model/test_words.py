"""A run's user text and response are the exact words, from the outermost span that has them."""

import json

import pytest

from tests.model.traces import (
    IMAGE,
    TOOL_CALL,
    TOOL_RESULT,
    agent,
    assistant,
    chat,
    log,
    run_of,
    span,
    tool,
    user,
)


def chain(given=None, returned=None, id="root", parent=None, kind="CHAIN", **more):
    values = {"input.value": given, "output.value": returned}
    texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in values.items() if v is not None}
    return span(id, parent, 0, 1000, {"openinference.span.kind": kind} | texts | more)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Rewritten on the way", "Rewritten on the way"),
        ({"task": "When is it open?", "stream": False}, "When is it open?"),
        ({"args": ["When is it open?"], "kwargs": {"lang": "en", "who": "ann"}}, "When is it open?"),
        ({"messages": [{"role": "user", "content": "When is it open?"}]}, "When is it open?"),
        ({"messages": [["human", "When is it open?"]]}, "When is it open?"),
        (
            {"input": "When is it open?", "chat_history": [{"type": "human", "content": "Old"}]},
            "When is it open?",
        ),
        ({"messages": [{"role": "user", "content": "Old"}], "q": "When is it open?"}, "When is it open?"),
        ({"a": "When is it", "b": "it open?"}, "Task for ann: When is it open?"),
        ({"messages": [{"role": "user", "content": "Old"}]}, "Task for ann: When is it open?"),
        ("Request(body='When is it open?')", "Task for ann: When is it open?"),
    ],
)
def test_the_root_has_the_words_and_the_model_call_a_template(given, expected):
    said = ["Old", assistant("Older"), "Task for ann: When is it open?"]
    assert run_of(chain(given, **{"user.id": "ann"}), chat("a", said=said)).user_text == expected


def test_the_oldest_message_that_a_langchain_chain_flattens_is_not_the_users_words():
    oldest = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Old"}
    state = {"messages": [{"role": "user", "content": "Old"}, {"role": "user", "content": "New"}]}
    assert run_of(chain(state, **oldest)).user_text == "New"


def test_a_chain_below_a_web_request_has_the_words():
    run = run_of(span("web", end=2000), chain("Hi", parent="web"), chat("a", said=["Context: none\nHi"]))
    assert (run.user_text, run.wording.user_span_id) == ("Hi", "root")


@pytest.mark.parametrize(
    ("said", "text", "flaw"),
    [
        (["Old", assistant("Ok"), "New", assistant(TOOL_CALL), user(TOOL_RESULT)], "New", None),
        (["New", user("For context:", "[clerk] said: hello")], "New", None),
        (["Old", assistant("Ok"), user(IMAGE)], None, "no_text"),
        ([user(TOOL_RESULT)], None, "no_text"),
        ([user("Look", IMAGE)], "Look", "fragmented"),
        ([user("One", "Two")], "One\nTwo", "fragmented"),
        (["Old", assistant("Ok"), "<elided>"], None, "elided"),
    ],
)
def test_the_newest_user_message_is_never_replaced_by_an_earlier_one(said, text, flaw):
    run = run_of(agent(), chat("a", said=said))
    assert (run.user_text, run.wording.user_flaw) == (text, flaw)


def test_text_as_long_as_a_cut_off_attribute_was_cut_too():
    messages = json.dumps([user("x" * 200)])[:100]
    run = run_of(chain("x" * 100), chat("a", attributes={"gen_ai.input.messages": messages}))
    assert run.wording.user_flaw == "truncated"


def test_what_a_tool_asks_a_model_is_not_the_users():
    assert run_of(agent(), tool("t", start=1, end=9), chat("a", "t", 2, 8, said=["Inner"])).user_text is None


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ("Polished", "Polished"),
        ('"Quoted"', '"Quoted"'),
        ({"raw": "Crew's", "tasks_output": []}, "Crew's"),
        ({"output": "Final", "messages": [{"role": "assistant", "content": "Old"}]}, "Final"),
        (
            {
                "messages": [
                    {"type": "human", "data": {"content": "Hi"}},
                    {"type": "ai", "data": {"content": "Graph's"}},
                ]
            },
            "Graph's",
        ),
        ({"score": 3}, "Model's"),
        ("StopEvent(result=AgentOutput(response=...", "Model's"),
        ("<generator object answer at 0x7f00>", "Model's"),
    ],
)
def test_the_roots_answer_or_else_the_models(returned, expected):
    assert run_of(chain(returned=returned), chat("a", answer="Model's")).response_text == expected


def test_the_last_call_to_finish_answers_whenever_it_started():
    run = run_of(
        agent(), chat("slow", start=1, end=90, answer="Slow"), chat("quick", start=50, end=60, answer="Quick")
    )
    assert (run.response_text, run.wording.response_span_id) == ("Slow", "slow")


def test_an_earlier_reply_does_not_stand_in_for_one_that_was_not_recorded():
    run = run_of(agent(), chat("a", answer="Draft"), chat("b", start=20, end=30, tokens=(5, 5)))
    assert (run.response_text, run.wording.response_uncaptured) == (None, True)


def test_words_beside_a_tool_call_are_no_response():
    run = run_of(chat("a", None, answer=assistant("Let me look.", TOOL_CALL)))
    assert (run.response_text, run.wording.awaits_tools) == (None, True)


def test_an_agent_that_answers_through_a_tool_has_the_response():
    inner = chain({"task": "Weigh it", "reset": False}, "41 kg", "agent", "web", "AGENT")
    call = chat("a", "agent", said=["New task:\nWeigh it"], answer=assistant(TOOL_CALL))
    run = run_of(span("web", end=2000), inner, call)
    assert (run.user_text, run.response_text) == ("Weigh it", "41 kg")


def test_a_response_keeps_its_parts():
    run = run_of(chat("a", None, answer=assistant({"type": "reasoning", "content": "Hm"}, "One ", "two")))
    assert (run.response, run.response_text) == (["One ", "two"], "One two")


def test_log_records_are_read_in_the_order_of_their_times():
    logs = [
        log("a", "gen_ai.choice", at=8, body={"message": {"content": "Fine"}}),
        log("a", "gen_ai.user.message", at=4, body={"content": "New"}),
        log("a", "gen_ai.user.message", at=2, body={"content": "Old"}),
    ]
    run = run_of(*logs, chat("a", None))
    assert (run.history, run.user_text, run.response_text) == (["Old"], "New", "Fine")
