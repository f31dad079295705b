"""The three model APIs read into the same messages, streamed or not, whatever a server sends."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.proto import anthropic_messages, openai_chat, openai_responses
from spanreel.proto.attachments import without_binary

CHAT, RESPONSES, MESSAGES = APIS = openai_chat.API, openai_responses.API, anthropic_messages.API
BINARY = "QUJDab12" * 300


def assembled(api, events):
    assembler = api.assembler()
    for event in events:
        assembler.add(event)
    return api.read_response(assembler.document())


def chat_stream(thought, text, arguments):
    deltas = [{"reasoning_content": piece} for piece in thought] + [{"content": piece} for piece in text]
    deltas.append({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "run"}}]})
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in arguments]
    return [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]


def responses_stream(thought, text, arguments):
    def deltas(kind, index, pieces):
        return [{"type": f"response.{kind}.delta", "output_index": index, "delta": piece} for piece in pieces]

    item = {"type": "function_call", "call_id": "c1", "name": "run", "arguments": ""}
    return [
        *deltas("reasoning_summary_text", 0, thought),
        *deltas("output_text", 1, text),
        {"type": "response.output_item.added", "output_index": 2, "item": item},
        *deltas("function_call_arguments", 2, arguments),
    ]


def messages_stream(thought, text, arguments):
    def block(index, start, kind, field, pieces):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for piece in pieces:
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}

    call = {"type": "tool_use", "id": "c1", "name": "run", "input": {}}
    return [
        *block(0, {"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", thought),
        *block(1, {"type": "text", "text": ""}, "text_delta", "text", text),
        *block(2, call, "input_json_delta", "partial_json", arguments),
    ]


@pytest.mark.parametrize(
    ("api", "events"), [(CHAT, chat_stream), (RESPONSES, responses_stream), (MESSAGES, messages_stream)]
)
@settings(max_examples=25)
@given(text=st.text(min_size=1), size=st.integers(1, 9))
def test_a_stream_gives_the_same_parts_however_it_is_cut(api, events, text, size):
    def cut(whole):
        return [whole[at : at + size] for at in range(0, len(whole), size)]

    [answer] = assembled(api, events(cut("Let me see"), cut(text), cut(json.dumps({"a": text})))).choices
    assert answer.parts == [
        {"type": "reasoning", "content": "Let me see"},
        {"type": "text", "content": text},
        {"type": "tool_call", "id": "c1", "name": "run", "arguments": {"a": text}},
    ]


def test_streamed_calls_that_share_an_index_are_told_apart_by_id():
    calls = [{"index": 0, "id": id, "function": {"name": "run", "arguments": '{"cut'}} for id in "ab"]
    [answer] = assembled(CHAT, [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]).choices
    assert [(part["id"], part["arguments"]) for part in answer.parts] == [("a", '{"cut'), ("b", '{"cut')]


def test_anthropics_later_counts_replace_the_earlier_ones_unless_they_are_null():
    first = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    later = {"input_tokens": 50, "cache_read_input_tokens": None, "output_tokens": 20}
    events = [
        {"type": "message_start", "message": {"usage": first}},
        {"type": "message_delta", "usage": later},
    ]
    usage = assembled(MESSAGES, events).usage
    assert (usage.input, usage.cache_read, usage.output) == (140, 90, 20)


URL = f"data:image/png;base64,{BINARY}"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BINARY}}


@pytest.mark.parametrize(
    ("api", "item"),
    [
        (CHAT, {"role": "user", "content": [{"type": "image_url", "image_url": {"url": URL}}]}),
        (CHAT, {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": BINARY}}]}),
        (CHAT, {"role": "user", "content": [{"type": "file", "file": {"file_data": BINARY}}]}),
        (CHAT, {"role": "user", "content": [{"type": "video_url", "video_url": {"url": URL}}]}),
        (RESPONSES, {"role": "user", "content": [{"type": "input_image", "image_url": URL}]}),
        (RESPONSES, {"type": "computer_call_output", "call_id": "c", "output": {"image_url": URL}}),
        (RESPONSES, {"type": "image_generation_call", "id": "i", "result": BINARY}),
        (MESSAGES, {"role": "user", "content": [{"type": "tool_result", "content": [IMAGE]}]}),
    ],
)
def test_binary_content_becomes_a_description(api, item):
    read = msgspec.json.encode(api.read_request({"messages": [item], "input": [item]}).messages)
    assert b'"size":1800' in read and b"QUJD" not in read


def test_text_that_only_mentions_binary_data_stays():
    value = {BINARY: f'He wrote "{URL}"', "list": ["plain", "ACGT" * 999]}
    assert without_binary(value) == value


def test_a_hosted_tools_credentials_are_left_out():
    tool = {"type": "mcp", "server_label": "crm", "authorization": "a", "headers": {"X-Key": "b"}}
    assert RESPONSES.read_request({"tools": [tool]}).tools == [{"type": "mcp", "name": "crm"}]


KEYS = """type role content text choices message delta index tool_calls function arguments name id usage error
input output response item source messages tools content_block output_index image_url file audio"""
WORDS = """text tool_use tool_result message reasoning function_call function_call_output image_url file tool
message_start message_delta content_block_start content_block_delta text_delta error response.completed
response.output_text.delta response.output_item.added {"""
_keys = st.sampled_from(KEYS.split())
_values = st.recursive(
    st.sampled_from([None, True, -1, 2.5, *WORDS.split()]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=6),
    max_leaves=20,
)


@settings(max_examples=150)
@given(st.lists(st.dictionaries(_keys, _values, max_size=6), min_size=1, max_size=3))
def test_fields_of_the_wrong_type_read_as_absent(documents):
    for api in APIS:
        messages = [
            *api.read_request({"messages": documents, "input": documents, **documents[0]}).messages,
            *api.read_response({"content": documents, "output": documents, **documents[0]}).choices,
            *assembled(api, json.loads(json.dumps(documents))).choices,
        ]
        assert all(isinstance(message.text, str) and isinstance(message.role, str) for message in messages)
