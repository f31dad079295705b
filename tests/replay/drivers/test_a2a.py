"""What the A2A driver makes of cards and tasks that the a2a-sdk's own server does not produce."""

import base64

import pytest

from tests.replay.rig import counters, ending
from tests.replay.targets import direct, result


def task(state, question=None, **artifacts):
    message = question and {"messageId": question, "role": "ROLE_AGENT", "parts": [{"text": question}]}
    return {
        "id": "t1",
        "contextId": "c1",
        "status": {"state": state, "message": message},
        "artifacts": [
            {"artifactId": id, "parts": [{"text": t} for t in texts]} for id, texts in artifacts.items()
        ],
        "history": [{"role": "ROLE_AGENT", "parts": [{"text": "From the history"}]}],
    }


def script(target, *tasks):
    left = iter(tasks)
    target.on_post = lambda r: result(
        r, {"task": next(left)} if r.json["method"] == "SendMessage" else next(left)
    )


@pytest.mark.parametrize(
    ("card", "states", "methods"),
    [
        (
            None,
            ["TASK_STATE_SUBMITTED", "TASK_STATE_WORKING", "TASK_STATE_COMPLETED"],
            ["SendMessage", "GetTask"],
        ),
        (
            {"url": "/rpc", "protocolVersion": "0.3.0"},
            ["submitted", "working", "completed"],
            ["message/send", "tasks/get"],
        ),
    ],
)
def test_a_running_task_is_polled(project, target, card, states, methods):
    target.card = card or target.card
    script(
        target, task(states[0], "One moment"), task(states[1], a=["Half"]), task(states[2], a=["All", "done"])
    )
    assert project.register(target.url).drive()["reply"] == ["All", "done"]
    assert [request.json["method"] for request in target.posts] == [*methods, methods[1]]
    assert target.posts[1].json["params"] == {"id": "t1"}


def test_a_task_that_spans_turns_gives_each_only_what_is_new(ready, target):
    asks, done = "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED"
    first = task(asks, "Where?", a=["Draft"], b=["Map"])
    script(
        target,
        first,
        first,
        task(asks, "When?", a=["Draft"], b=["Map"]),
        task(done, a=["Draft", "More"], b=["Plan"], c=["Map"]),
    )
    replies = [turn["replay_response"] for turn in ready.replay()["turns"]]
    assert replies == [["Draft", "Map"], ["When?"], ["More", "Plan", "Map"]]
    assert [message.get("taskId") for message in target.messages] == [None, "t1", "t1"]


@pytest.mark.parametrize(
    "state", ["COMPLETED", "INPUT_REQUIRED", "AUTH_REQUIRED", "CANCELED", "REJECTED", "UNSPECIFIED"]
)
def test_neither_history_nor_an_unanswered_task_is_a_reply(project, target, state):
    script(target, task(f"TASK_STATE_{state}", None if state in ("COMPLETED", "INPUT_REQUIRED") else "Sorry"))
    attempt = project.register(target.url).drive()
    assert (attempt["outcome"], attempt["reply"], bool(attempt["reply_json"])) == (
        "reply_incomplete",
        [],
        True,
    )


def test_a_card_with_several_interfaces_gives_json_rpc_in_the_newest_version(project, target):
    target.card = {
        "url": f"{target.url}/old",
        "supportedInterfaces": [
            {"url": f"{target.url}/grpc", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
            {"url": f"{target.url}/old", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
            {
                "url": f"{target.url}/new",
                "protocolBinding": "JSONRPC",
                "protocolVersion": "1.0",
                "tenant": "t",
            },
        ],
    }
    project.register(f"{target.url}/agents/one/").drive()
    card, post = target.requests
    assert card.path == "/agents/one/.well-known/agent-card.json"
    assert (post.path, post.headers["a2a-version"], post.json["params"]["tenant"]) == ("/new", "1.0", "t")

    target.card = {"url": f"{target.url}/grpc", "preferredTransport": "GRPC"}
    assert (project.drive()["outcome"], len(target.posts)) == ("protocol_error", 1)


def test_the_older_card_path_is_tried_next(project, target):
    target.on_get = lambda request: target.card if request.path.endswith("/agent.json") else (404, {}, b"")
    assert project.register(target.url).drive()["outcome"] == "ok"
    target.on_get = lambda request: (404, {}, b"")
    assert "no card" in project.drive()["detail"]


KEY = {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}
BEARER = {"httpAuthSecurityScheme": {"scheme": "bearer"}}


@pytest.mark.parametrize(
    ("card", "config", "header"),
    [
        ({}, {}, ("authorization", "Bearer open-sesame")),
        ({}, {"credential_header": "X-Own"}, ("x-own", "open-sesame")),
        (
            {"securitySchemes": {"k": {"type": "apiKey", "in": "header", "name": "X-Key"}}},
            {},
            ("x-key", "open-sesame"),
        ),
        (
            {"securitySchemes": {"b": BEARER, "k": KEY}, "securityRequirements": [{"schemes": {"k": {}}}]},
            {},
            ("x-key", "open-sesame"),
        ),
        (
            {"securitySchemes": {"k": KEY, "b": BEARER}, "security": [{"b": []}]},
            {},
            ("authorization", "Bearer open-sesame"),
        ),
    ],
)
def test_the_credential_goes_once_where_the_card_or_the_config_says(project, target, card, config, header):
    target.card |= card
    project.register(target.url, credential="open-sesame\n", driver_config=config).drive()
    assert header in target.posts[0].headers.items()
    assert target.wire.count("open-sesame") == 1


def test_a_private_card_gets_the_credential(project, target):
    target.on_get = lambda request: target.card if "authorization" in request.headers else (401, {}, b"")
    assert project.register(target.url).drive()["outcome"] == "auth_failed"
    project.change(credential="open-sesame")
    assert project.drive()["outcome"] == "ok"


def test_turns_that_would_not_share_a_conversation_are_not_sent(ready, target):
    target.on_post = lambda request: direct(request, "Hi", context=None)
    stopped = ready.replay()
    assert (ending(stopped), counters(stopped)) == (("STOPPED", "driver_protocol_error"), (2, 1, 1))
    assert "own_context_id" in stopped["stop_detail"]

    ready.change(driver_config={"own_context_id": True})
    assert ready.replay()["status"] == "COMPLETED"
    assert len({message["contextId"] for message in target.messages[1:]}) == 1

    target.on_post = lambda request: direct(request, "Hi", context="its own")
    assert ending(ready.replay()) == ("STOPPED", "driver_protocol_error")


@pytest.mark.parametrize("place", ["message", "artifact", "status"])
def test_hidden_reasoning_is_neither_compared_nor_stored(project, target, place):
    thought = {"text": "Let me ponder", "metadata": {"adk_thought": True}}
    message = {"messageId": "m", "parts": [thought, {"text": "Yes", "metadata": {"adk_thought": False}}]}
    done = task("TASK_STATE_COMPLETED") | {"history": [message]}
    done["artifacts"] = [message if place == "artifact" else {"parts": [thought]}]
    done["status"]["message"] = message if place == "status" else None
    target.on_post = lambda r: result(r, {"message": message} if place == "message" else {"task": done})

    attempt = project.register(target.url).drive()

    stored = base64.b64decode(attempt["reply_json"])
    assert (attempt["reply"], b"Yes" in stored, b"ponder" in stored) == (["Yes"], True, False)
