"""The driver for OpenAI-compatible chat endpoints."""

import base64

import pytest

from tests.replay.rig import WORDS


def completion(finish_reason="stop", **message):
    return {
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}]
    }


def test_each_request_holds_the_replays_own_history(project, target):
    config = {"model": "small", "system": "Be brief.", "parameters": {"temperature": 0}}
    project.record().register(
        f"{target.url}/v1", driver="openai_chat", driver_config=config, credential="open-sesame"
    )
    target.on_post = lambda request: completion(content=f"Reply {len(target.posts)}", reasoning_content="Hmm")

    result = project.replay()

    assert (result["status"], result["turns_differed"]) == ("COMPLETED", 3)
    last = target.requests[2]
    said = ["Be brief.", WORDS[0], "Reply 1", WORDS[1], "Reply 2", WORDS[2]]
    roles = ["system", "user", "assistant", "user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    assert last.json == {"model": "small", "temperature": 0, "messages": messages}
    assert (last.path, last.headers["authorization"]) == ("/v1/chat/completions", "Bearer open-sesame")
    raw = base64.b64decode(result["turns"][0]["replay_reply_json"])
    assert b"Reply 1" in raw and b"Hmm" not in raw


@pytest.mark.parametrize(
    ("answer", "outcome", "reply"),
    [
        (
            completion(content=[{"type": "thinking", "text": "Hmm"}, {"type": "text", "text": "Hi"}]),
            "ok",
            ["Hi"],
        ),
        (completion(content=None, refusal="No"), "ok", ["No"]),
        (completion("length", content="Half"), "reply_incomplete", []),
        (completion(content="Let me look", tool_calls=[{"id": "1"}]), "reply_incomplete", []),
        (completion(content=None), "reply_incomplete", []),
        ({"choices": []}, "protocol_error", []),
    ],
)
def test_only_a_finished_text_is_a_reply(project, target, answer, outcome, reply):
    target.on_post = lambda request: answer
    attempt = project.register(f"{target.url}/d/chat/completions?api-version=1", driver="openai_chat").drive()
    assert (attempt["outcome"], attempt["reply"]) == (outcome, reply)
    assert target.posts[0].path == "/d/chat/completions?api-version=1"


def test_reasoning_inside_the_content_is_neither_compared_nor_stored(project, target):
    project.record().register(f"{target.url}/v1", driver="openai_chat")
    target.on_post = lambda request: completion(content="<think>Hmm, let me look it up.</think>\n\nHi")

    turn = project.replay()["turns"][0]

    assert turn["replay_response"] == ["Hi"]
    assert b"Hmm" not in base64.b64decode(turn["replay_reply_json"])


@pytest.mark.parametrize(
    "message",
    [
        {"reasoning": {"text": "Hmm"}},
        {"reasoning": ["Hmm"]},
        {"reasoning_details": [{"type": "own", "note": "Hmm"}]},
        {"content": [{"type": "reasoning", "value": "Hmm"}, {"type": "text", "text": "Hi"}]},
    ],
)
def test_reasoning_of_any_shape_is_not_stored(project, target, message):
    project.record().register(f"{target.url}/v1", driver="openai_chat")
    target.on_post = lambda request: completion(**{"content": "Hi"} | message)

    raw = base64.b64decode(project.replay()["turns"][0]["replay_reply_json"])

    assert b"Hi" in raw and b"Hmm" not in raw
