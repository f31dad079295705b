"""Facts are read right from every spelling, and from no odd value."""

import json
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.batch import Resource, Span
from spanreel.model.conventions.genai import GENAI
from spanreel.model.conventions.plan import _KNOWN
from spanreel.model.conventions.reader import FactReader
from spanreel.model.conventions.reasoning import drop_reasoning
from spanreel.model.facts import Usage
from spanreel.model.messages import conversation, tool_io
from spanreel.model.settings import ConventionSettings
from tests.model.traces import agent, chat, declare, event, facts_of, log, run_of, span

READ = "gen_ai.usage.cache_read.input_tokens"
REASONING = "gen_ai.usage.reasoning.output_tokens"
TOTAL = "gen_ai.usage.total_tokens"


@pytest.mark.parametrize(
    ("tokens", "more", "scope", "expected"),
    [
        ((9000, 5), {READ: 8900}, "", Usage(9000, 5, 8900)),
        ((12, 5), {READ: 6000}, "", Usage(6012, 5, 6000)),
        ((3000, 5), {READ: 2160}, "openlit.instrumentation.anthropic", Usage(5160, 5, 2160)),
        ((3000, 5), {READ: 2160, TOTAL: 5165}, "", Usage(5160, 5, 2160)),
        ((100, "800"), {REASONING: "500"}, "", Usage(100, 800, reasoning=500)),
        ((100, 800), {REASONING: 500, TOTAL: 1400}, "", Usage(100, 1300, reasoning=500)),
        ((100, 20), {REASONING: 500}, "", Usage(100, 520, reasoning=500)),
        ((100.0, 10**12), {}, "", Usage(100, 10**12)),
        *(
            ((100, odd), {}, "", Usage(100))
            for odd in (-1, 10**12 + 1, "many", "nan", True, [3], {"$double": "NaN"})
        ),
        ((0, 0), {}, "", None),
    ],
)
def test_usage(tokens, more, scope, expected):
    assert facts_of(chat("a", attributes=more, tokens=tokens, scope=scope)).usage == expected


def test_every_spelling_of_the_cache_costs_the_same():
    costs = {
        run_of(chat("a", attributes={read: 8900, write: 50}, tokens=(9000, 0))).total_cost_micros
        for read, write in zip(GENAI.cache_read_tokens, cycle(GENAI.cache_write_tokens))
    }
    assert costs == {100 * 2.5 + 8900 * 1.25}


def test_fractions_of_a_micro_unit_add_up():
    cheap = {"gen_ai.request.model": "gpt-4.1-nano"}
    calls = [chat(f"c{n}", "root", 2 * n, 2 * n + 1, cheap, tokens=(2, 0)) for n in range(1000)]
    assert run_of(*calls).total_cost_micros == 200


@pytest.mark.parametrize(
    "details",
    [
        {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 300}},
        {"input_tokens": 600, "output_tokens": 50, "cache_read_input_tokens": 300},
        {"input": 600, "output": 50, "input_cache_read": 300},
        {"input": 900, "output": 50, "input_cached_tokens": 300, "total": 950},
    ],
)
def test_langfuse_usage_in_each_shape(details):
    facts = facts_of(span("s", attributes={"langfuse.observation.usage_details": json.dumps(details)}))
    assert facts.usage == Usage(900, 50, 300)


def test_cached_tokens_in_a_raw_responses_repr_are_found_and_those_in_its_words_are_not():
    raw = "ChatCompletion(content='reasoning_tokens=7', usage=Usage(details=Details(cached_tokens=2176)))"
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": 2400,
        "output.value": json.dumps({"raw": raw}),
    }
    assert facts_of(span("s", attributes=attributes)).usage == Usage(2400, 0, 2176)


@pytest.mark.parametrize(
    ("record", "role"),
    [
        (span("chat gpt-4o", kind=3), "llm"),
        (span("chat turn"), "other"),
        (span("execute_tool search"), "tool"),
        (span("s", attributes={"mcp.method.name": "tools/call"}), "tool"),
        (span("s", attributes={"gen_ai.operation.name": "summarise", "gen_ai.usage.input_tokens": 5}), "llm"),
        (span("s", attributes={"gen_ai.operation.name": "step", "gen_ai.request.model": "m"}), "other"),
        (chat("s", attributes={"gen_ai.tool.name": "search"}), "llm"),
        (
            span(
                "execute_tool (merged)",
                attributes={"gen_ai.tool.name": "(merged tools)", "gcp.vertex.agent.llm_response": "{}"},
            ),
            "other",
        ),
        (
            span(
                "OpenAI._prepare_chat_with_tools",
                attributes={"openinference.span.kind": "LLM"},
                scope="openinference.instrumentation.llama_index",
            ),
            "other",
        ),
    ],
)
def test_role(record, role):
    assert facts_of(record).role == role


def test_configured_attributes_come_first_and_may_be_inside_json():
    config = ConventionSettings(session_attributes=("app.chat",), person_attributes=("context.customer",))
    root = agent(attributes={"session.id": "built-in", "user.id": "service"})
    run = run_of(
        root, chat("a", attributes={"app.chat": 7, "context": '{"customer": "ann"}'}), settings=config
    )
    assert (run.session_key, run.person_id, run.other_person_ids) == ("7", "ann", [])


def test_a_resource_names_the_session_unless_a_span_does():
    resource = Resource({"session.id": "process", "user.id": "ann"})
    run = run_of(
        agent(resource=resource), chat("a", attributes={"gen_ai.conversation.id": "s"}, resource=resource)
    )
    assert (run.session_key, run.person_id) == ("s", "ann")


@pytest.mark.parametrize("nobody", ["", "None", "undefined", None, False])
def test_a_missing_id_that_became_text_is_nobody(nobody):
    assert facts_of(span("s", attributes={"user.id": nobody})).person_id is None


def test_identities_lists_every_id_as_it_was_sent():
    identities = FactReader(ConventionSettings()).identities
    nested = {"metadata": '{"user_id": "a@example.com", "thread_id": "t"}', "session.id": "s"}
    assert set(identities(span("s", attributes=nested))) == {"a@example.com", "t", "s"}
    assert identities(log("s", "x", {"enduser.id": "e"})) == ["e"]
    assert identities(declare(person_id="p", attributes={"session.id": "s"})) == ["p", "s"]


def test_json_nested_past_any_limit_is_no_error():
    deep = '[{"role":"user","parts":[{"type":"text","content":' + "[" * 100_000 + "]" * 100_000 + "}]}]"
    assert run_of(chat("a", None, attributes={"gen_ai.input.messages": deep})).user_text is None


WORDS = "role user assistant tool type text content parts messages choices message function args data id 0"
WORD = st.sampled_from(
    [*WORDS.split(), "", "LLM", "chat", "execute_tool", "reasoning", "tool_calls", "constructor"]
)
VALUE = st.recursive(
    st.one_of(WORD, st.sampled_from([None, True, -1, 7, 1.5, 10**19, '"', '[{"'])),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=4),
    max_leaves=10,
)
KEY = st.sampled_from(sorted(key.replace(".N", ".0.content") for key in _KNOWN))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(KEY, VALUE | VALUE.map(json.dumps), max_size=8),
    VALUE,
    st.sampled_from([agent, chat, span]),
)
def test_no_value_of_any_known_attribute_raises(attributes, body, make):
    events = [event("gen_ai.choice", attributes, body=body)]
    odd = make("a", None, attributes=attributes, events=events, status="error")
    logs = [log("a", name, attributes, body=body) for name in ("gen_ai.user.message", "gen_ai.details")]
    drop_reasoning(odd)
    assert run_of(odd, *logs, declare(native=False, attributes=attributes)).span_count == 1
    assert all(isinstance(message.text, str) for message in conversation(odd, logs).input)
    assert isinstance(tool_io(odd, logs).result, str | None)


@pytest.mark.parametrize("levels", range(13))
def test_reasoning_is_dropped_however_often_it_was_escaped(levels):
    text = '[{"type": "thinking", "thinking": "Hidden."}, {"type": "text", "text": "Shown."}]'
    for _ in range(levels):
        text = json.dumps([text])
    record = Span("p", "r", "s", None, "step", 1, 2, attributes={"text": text})
    drop_reasoning(record)
    assert "Hidden." not in record.attributes["text"]
    assert ("Shown." in record.attributes["text"]) == (levels <= 8)
