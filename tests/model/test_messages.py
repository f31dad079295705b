"""Every provider's and framework's messages read into one model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreel.model.messages import Message, Part, Requests, ToolIO, conversation, tool_io
from tests.model.traces import TOOL_CALL, TOOL_RESULT, assistant, chat, event, log, span, tool, user

ARGUMENTS = '{"q":"x"}'
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": ARGUMENTS}}


def said(role, *content, key="content"):
    return {"role": role, key: list(content)}


SHAPES = {
    "genai": [user("Hi"), assistant(TOOL_CALL), user(TOOL_RESULT)],
    "openai chat": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "found"},
    ],
    "openai responses": [
        said("user", {"type": "input_text", "text": "Hi"}),
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "fc", "call_id": "c1", "name": "search", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c1", "output": "found"},
    ],
    "anthropic": [
        said("user", {"type": "text", "text": "Hi"}),
        said("assistant", {"type": "tool_use", "id": "c1", "name": "search", "input": {"q": "x"}}),
        said(
            "user",
            {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "found"}]},
        ),
    ],
    "gemini": [
        said("user", {"text": "Hi"}, key="parts"),
        said("model", {"function_call": {"id": "c1", "name": "search", "args": {"q": "x"}}}, key="parts"),
        said("user", {"function_response": {"id": "c1", "response": "found"}}, key="parts"),
    ],
    "bedrock": [
        said("user", {"text": "Hi"}),
        said("assistant", {"toolUse": {"toolUseId": "c1", "name": "search", "input": {"q": "x"}}}),
        said("user", {"toolResult": {"toolUseId": "c1", "content": [{"text": "found"}]}}),
    ],
    "vercel": [
        {"role": "user", "content": "Hi"},
        said(
            "assistant", {"type": "tool-call", "toolCallId": "c1", "toolName": "search", "input": {"q": "x"}}
        ),
        said(
            "tool", {"type": "tool-result", "toolCallId": "c1", "output": {"type": "text", "value": "found"}}
        ),
    ],
    "langchain": [
        {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Hi"}},
        {
            "type": "ai",
            "data": {"content": "", "tool_calls": [{"id": "c1", "name": "search", "args": {"q": "x"}}]},
        },
        {"type": "tool", "content": "found", "tool_call_id": "c1", "id": "m3"},
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tool_exchange_reads_the_same_in_every_shape(shape):
    messages = conversation(
        span("s", attributes={"input.value": json.dumps({"messages": SHAPES[shape]})})
    ).input
    assert [message.role for message in messages[:2]] == ["user", "assistant"]
    assert [message.parts for message in messages] == [
        [Part("text", "Hi")],
        [Part("tool_call", ARGUMENTS, "search", "c1")],
        [Part("tool_result", "found", None, "c1")],
    ]


def test_flattened_messages_keep_their_numeric_order():
    attributes = {
        f"gen_ai.prompt.{n}.{k}": v for n in (10, 2) for k, v in (("role", "user"), ("content", f"m{n}"))
    }
    assert [message.text for message in conversation(span("s", attributes=attributes)).input] == ["m2", "m10"]


_SAID = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant"]), "content": st.sampled_from(["a", "],", "", 1])}
) | st.sampled_from([1, {}, ["user", "b"]])


@given(st.lists(_SAID, max_size=6), st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 0, 1, 2]))))
def test_a_request_reads_the_same_whichever_calls_came_before(history, calls):
    requests = Requests()
    for length, cut in calls:
        text = json.dumps(history[:length])
        call = span("s", attributes={"gen_ai.input.messages": text[: -1 - cut] + "]"})
        alone = [message for message in conversation(call).input if message.role in ("system", "user")]
        assert conversation(call, requests=requests).input == alone


def test_instructions_come_first_and_a_request_can_be_read_alone():
    call = chat("a", attributes={"gen_ai.system_instructions": "Be brief"}, said=SHAPES["genai"], answer="Yo")
    assert conversation(call).input[0] == Message("system", [Part("text", "Be brief")])
    requests = Requests()
    for _ in range(2):
        asked = conversation(call, requests=requests).input
        assert [message.role for message in asked] == ["system", "user", "user"]
    assert conversation(call).output == [Message("assistant", [Part("text", "Yo")])]


def test_an_attachment_is_described_without_its_data():
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    linked = {"type": "uri", "modality": "audio", "mime_type": "audio/ogg", "uri": "gs://b/a.ogg"}
    assert conversation(chat("a", said=[user(inline, linked)])).input[0].parts == [
        Part("attachment", name="image_url", media_type="image/png"),
        Part("attachment", name="audio", media_type="audio/ogg", uri="gs://b/a.ogg"),
    ]


def test_only_a_spans_own_log_records_are_its_messages():
    logs = [log(owner, "gen_ai.user.message", body={"content": owner}) for owner in ("a", "other")]
    assert [message.text for message in conversation(chat("a"), logs).input] == ["a"]


def test_cut_off_messages_are_shown_as_text():
    cut = '[{"role":"user","parts":[{"ty'
    assert conversation(chat("a", attributes={"gen_ai.input.messages": cut})).input[0].text == cut


@pytest.mark.parametrize("arguments", ['{"path": "a', "[1, 2]", '{"id": 9223372036854775807}'])
def test_tool_arguments_stay_the_text_that_was_sent(arguments):
    assert tool_io(tool("t", arguments=arguments, result=None)) == ToolIO(arguments, None)


def test_a_tools_arguments_and_result_may_be_in_events():
    events = [
        event("gen_ai.tool.message", {"content": ARGUMENTS}),
        event("gen_ai.choice", {"message": '[{"text": "found"}]'}),
    ]
    assert tool_io(tool("t", arguments=None, result=None, events=events)) == ToolIO(ARGUMENTS, "found")


def test_the_message_around_a_langchain_result_is_left_out():
    wrapped = json.dumps({"type": "tool", "data": {"content": "found", "tool_call_id": "c9"}})
    assert tool_io(tool("t", result=wrapped)).result == "found"
