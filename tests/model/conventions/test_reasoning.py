"""Hidden reasoning text is found and dropped in every shape, and nothing else is touched."""

import json

import msgspec
import pytest
import re2

from spanreel.model.conventions.reasoning import DROPPED, REASONING_HINT, drop_reasoning
from tests.model.traces import event, log, span

HIDDEN = '1. It\'s "private" ]}\nthinking'

SHAPES = {
    "genai": lambda t: [
        {
            "role": "assistant",
            "parts": [{"type": "reasoning", "content": t}, {"type": "text", "content": "Kept"}],
        }
    ],
    "anthropic": lambda t: {
        "content": [{"thinking": t, "signature": "s", "type": "thinking"}, {"text": "Kept"}]
    },
    "anthropic redacted": lambda t: {"type": "redacted_thinking", "data": t},
    "anthropic chunk": lambda t: {
        "type": "content_block_delta",
        "delta": {"type": "thinking_delta", "thinking": t},
    },
    "responses": lambda t: {
        "output": [{"summary": [{"text": t, "type": "summary_text"}], "type": "reasoning"}]
    },
    "responses chunk": lambda t: {"type": "response.reasoning_summary_text.delta", "delta": t},
    "deepseek": lambda t: {
        "message": {"content": "Kept", "reasoning_content": t},
        "usage": {"reasoning_tokens": 5},
    },
    "chat chunk": lambda t: {"choices": [{"delta": {"reasoning": t}}]},
    "openrouter": lambda t: {"reasoning_details": [{"format": "x", "text": t}]},
    "ollama": lambda t: {"thinking": t, "role": "assistant", "content": "Kept"},
    "inline": lambda t: {"role": "assistant", "content": f"\n<think>{t}</think>\n\nKept"},
    "inline, cut off": lambda t: {"content": f"<think>{t}"},
    "gemini": lambda t: {"parts": [{"text": t, "thought": True}, {"text": "Kept"}]},
    "bedrock": lambda t: [{"reasoningContent": {"reasoningText": {"text": t}}}, {"text": "Kept"}],
    "pydantic": lambda t: {"content": t, "part_kind": "thinking"},
    "autogen": lambda t: {"source": "assistant", "content": t, "type": "ThoughtEvent"},
    "llamaindex": lambda t: {"blocks": [{"block_type": "thinking", "content": t}]},
}

ENCODINGS = {
    "structured": lambda value: value,
    "json": json.dumps,
    "indented": lambda value: json.dumps(value, indent=2),
    "json in json": lambda value: json.dumps({"raw": json.dumps({"raw": json.dumps(value)})}),
    "repr": repr,
    "repr in json": lambda value: json.dumps({"raw": repr(value)}),
}


def is_hit(record):
    return re2.search(REASONING_HINT.encode(), msgspec.json.encode(record)) is not None


def dropped(value):
    record = span("s", attributes={"any": value})
    assert is_hit(record)
    drop_reasoning(record)
    return record.attributes["any"]


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_reasoning_is_dropped_in_any_encoding(shape):
    for name, encode in ENCODINGS.items():
        assert dropped(encode(SHAPES[shape](HIDDEN))) == encode(SHAPES[shape](DROPPED)), name


@pytest.mark.parametrize(
    "text",
    [
        "Message(content=[ThinkingBlock(thinking='private', type='thinking'), Text(text='Kept')])",
        "ChatCompletionMessage(content='Kept', reasoning_content=\"it's private\")",
        "Here's one: ThinkingPart(content='private'), TextPart(content='Kept')",
        'Part(text="""private\nlines""", thought=True), Part(text="Kept")',
        '[{"type":"text","content":"Kept"},{"type":"reasoning","content":"private and cut of',
        json.dumps({"a": "Kept", "raw": json.dumps({"reasoning_content": "private and cut"})})[:-8],
    ],
)
def test_reprs_and_cut_off_json(text):
    result = dropped(text)
    assert ("private" in result, "Kept" in result) == (False, True)


def test_reasoning_at_any_depth():
    deep = "[" * 3000 + '{"thinking_blocks": [{"text": "private"}]}' + "]" * 3000
    assert (
        dropped(f'[{deep}, {{"text": "Kept"}}]')
        == f'[{deep.replace("private", DROPPED)}, {{"text": "Kept"}}]'
    )


def test_flattened_attributes():
    part = "llm.output_messages.0.message.contents.0.message_content"
    hidden = (
        f"{part}.text",
        "ai.response.reasoning",
        "gen_ai.completion.0.reasoning",
        "gen_ai.completion.1.content",
    )
    kept = {
        f"{part}.type": "reasoning",
        "gen_ai.completion.1.role": "thinking",
        "gen_ai.completion.0.content": "Kept",
        "llm.token_count.completion_details.reasoning": "500",
    }
    record = span("s", attributes=dict.fromkeys(hidden, "private") | kept)
    drop_reasoning(record)
    assert record.attributes == dict.fromkeys(hidden, DROPPED) | kept
    assert is_hit(span("s", attributes={"ai.response.reasoning": "private"}))


def test_span_events_and_log_bodies():
    chunk = event("mlflow.chunk.item.0", {"mlflow.chunk.value": json.dumps(SHAPES["chat chunk"]("private"))})
    for record in (span("s", events=[chunk]), log("s", "gen_ai.choice", body=SHAPES["deepseek"]("private"))):
        drop_reasoning(record)
        assert b"private" not in msgspec.json.encode(record)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"reasoning": "It is cheaper", "choice": 9223372036854775807}',
        '{"role": "reasoning coach", "summary": "Kept"}',
    ],
)
def test_an_applications_own_fields_stay(arguments):
    assert dropped(arguments) == arguments


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.usage.reasoning.output_tokens": 5, "llm.token_count.completion_details.reasoning": "500"},
        {"usage": '{"reasoning_tokens": 5, "reasoning": "12"}', "ai.response.reasoning": ""},
        {"request": '{"reasoning": {"effort": "low"}, "reasoning_effort": "low", "reasoning_content": null}'},
        {"prose": 'I was thinking: "your reasoning is the type: reasoning I like". One thought: true.'},
    ],
)
def test_counts_settings_and_prose_are_no_hit(attributes):
    assert not is_hit(span("s", attributes=attributes))


@pytest.mark.parametrize(
    "text",
    [
        "<think>\n\n</think>\n\nHello",
        "Why does it print <think> before every answer that it gives?",
        'answer = re.sub(r"<think>.*?</think>", "", reply)',
    ],
)
def test_a_think_tag_that_holds_no_reasoning_stays(text):
    assert dropped(text) == text
