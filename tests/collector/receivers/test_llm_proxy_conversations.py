"""Proxied calls fall into the right runs and sessions."""

# ruff: noqa: F811 (fixtures are imported, then named as arguments)

import json

import pytest

from tests.collector.receivers import proxy_rig as rig
from tests.collector.receivers.proxy_rig import (  # noqa: F401
    Proxy,
    assistant,
    proxy,
    proxy_config,
    shared_server,
    stream,
    upstream,
    user,
    whole,
)

SLOW_DOWN = whole({"error": {"message": "Slow down"}}, 429, [("retry-after-ms", "1")])
WEATHER = [("call_1", "weather", {"city": "Oslo"}), ("call_2", "weather", {"city": "Bergen"})]
TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

pytestmark = pytest.mark.filterwarnings("ignore:The model .* is deprecated")


class Chat:
    """A conversation as an application keeps it."""

    def __init__(self, proxy, headers=None, **options):
        self.proxy, self.client, self.messages = proxy, proxy.openai(headers, **options), []

    def go(self, *answers, **options):
        self.proxy.will(*answers)
        got = self.client.chat.completions.create(model="gpt-4o", messages=self.messages, **options)
        self.messages.append(got.choices[0].message)

    def say(self, text, reply="Fine."):
        self.messages.append(user(text))
        self.go(rig.chat(reply))

    def use_tools(self, text, *then):
        self.messages.append(user(text))
        self.go(rig.chat(calls=WEATHER))
        self.messages += [{"role": "tool", "tool_call_id": id, "content": "Rain"} for id, *_ in WEATHER]
        if then:
            self.go(*then)


def tool_steps(proxy, run):
    return [
        (
            span["tool_name"],
            json.loads(span["attributes"]["gen_ai.tool.call.arguments"])["city"],
            span["status"],
        )
        for span in proxy.spans(run, "tool.call")
    ]


def test_a_tool_loop_is_one_run_that_is_running_until_the_model_answers(proxy):
    chat = Chat(proxy)
    chat.use_tools("Weather?")
    [run] = proxy.runs(1)
    assert (run["status"], run["response_text"]) == ("running", None)
    chat.go(rig.chat("Wet."))
    [run] = proxy.runs(2)
    assert (run["status"], run["user_text"], run["response_text"]) == ("ok", "Weather?", "Wet.")
    assert (run["llm_calls"], run["tool_calls"], run["input_tokens"]) == (2, 2, 240)
    assert tool_steps(proxy, run) == [("weather", "Oslo", "ok"), ("weather", "Bergen", "ok")]
    assert proxy.spans(run, "tool.call")[0]["attributes"]["gen_ai.tool.call.result"] == "Rain"


def test_an_anthropic_tool_loop_shows_the_tool_that_failed(proxy):
    client, messages = proxy.anthropic(), [user("Weather?")]
    proxy.will(rig.message("Looking.", WEATHER), rig.message("Wet."), stream(rig.message_events("Welcome.")))
    ask = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": messages}
    messages.append(assistant(client.messages.create(**ask).content))
    results = [{"type": "tool_result", "tool_use_id": id, "is_error": id == "call_2"} for id, *_ in WEATHER]
    messages.append(user(results))
    messages += [assistant(client.messages.create(**ask).content), user("Thanks")]
    with client.messages.stream(**ask, system="The date has changed.") as events:
        assert events.get_final_text() == "Welcome."
    first, _ = proxy.runs(3)
    assert (first["status"], first["response_text"]) == ("ok", "Wet.")
    assert tool_steps(proxy, first) == [("weather", "Oslo", "ok"), ("weather", "Bergen", "error")]
    assert proxy.conversations(3) == [["Weather?", "Thanks"]]


def test_previous_response_id_links_tool_loops_and_turns(proxy):
    create = proxy.openai().responses.create
    proxy.will(rig.response(calls=WEATHER), rig.response("Wet."), rig.response("Welcome."))
    last = create(model="gpt-4o", input="Weather?")
    results = [{"type": "function_call_output", "call_id": id, "output": "Rain"} for id, *_ in WEATHER]
    last = create(model="gpt-4o", input=results, previous_response_id=last.id)
    create(model="gpt-4o", input="Thanks", previous_response_id=last.id)
    first, _ = proxy.runs(3)
    assert tool_steps(proxy, first) == [("weather", "Oslo", "ok"), ("weather", "Bergen", "ok")]
    assert proxy.conversations(3) == [["Weather?", "Thanks"]]


def test_responses_that_resend_their_history_or_name_a_conversation_are_one_session(proxy):
    create = proxy.openai().responses.create
    proxy.will(*(rig.response("Fine.") for _ in range(4)))
    first = create(model="gpt-4o", input="A1")
    create(model="gpt-4o", input=[user("A1"), *first.output, user("A2")])
    for text in ("B1", "B2"):
        create(model="gpt-4o", input=text, conversation="conv_1")
    assert proxy.conversations(4) == [["A1", "A2"], ["B1", "B2"]]


def test_a_session_whose_start_was_not_seen_is_not_replayable(proxy):
    proxy.will(rig.response("Fine."))
    proxy.openai().responses.create(
        model="gpt-4o", input="And then?", previous_response_id="resp_x", user="p1"
    )
    [run] = proxy.runs(1)
    check = proxy.server.get(f"/sessions/{run['session_key']}/replay-check", project_id=proxy.project)
    assert (run["person_id"], check["stop_code"]) == ("p1", "recording_incomplete")


@pytest.mark.parametrize("headers", [{}, {"x-spanreel-session": "named"}])
def test_retries_after_a_429_stay_in_their_run(proxy, headers):
    chat = Chat(proxy, headers, max_retries=2)
    chat.messages.append(user("Hello"))
    chat.go(SLOW_DOWN, SLOW_DOWN, rig.chat("Hi"))
    chat.use_tools("Weather?", SLOW_DOWN, rig.chat("Wet."))
    runs = proxy.runs(6)
    assert [(run["status"], run["llm_calls"], run["tool_calls"]) for run in runs] == [
        ("ok", 3, 0),
        ("ok", 3, 2),
    ]
    assert proxy.conversations(6) == [["Hello", "Weather?"]]


def test_a_run_that_failed_runs_again_when_its_retry_asks_for_tools(proxy):
    chat = Chat(proxy, max_retries=1)
    chat.messages.append(user("Weather?"))
    chat.go(SLOW_DOWN, rig.chat(calls=WEATHER))
    assert [run["status"] for run in proxy.runs(2)] == ["running"]


@pytest.mark.parametrize(
    "options",
    [
        lambda who: {},
        lambda who: {"headers": {"x-spanreel-person": who}},
        lambda who: {"api_key": f"key-of-{who}"},
    ],
    ids=["anonymous", "person", "provider key"],
)
def test_conversations_that_open_with_the_same_words_never_merge(proxy, options):
    chats = {who: Chat(proxy, **options(who)) for who in "AB"}
    for text in ("Hello", "I am {}", "yes", "yes", "Bye {}"):
        for who, chat in chats.items():
            chat.say(text.format(who))
    assert proxy.conversations(10) == [["Hello", f"I am {who}", "yes", "yes", f"Bye {who}"] for who in "AB"]


def test_identical_tool_loops_are_separate_runs(proxy):
    chats = [Chat(proxy), Chat(proxy)]
    for chat in chats:
        chat.use_tools("Weather?")
    for chat in chats:
        chat.go(rig.chat("Wet."))
    assert [(run["llm_calls"], run["tool_calls"]) for run in proxy.runs(4)] == [(2, 2), (2, 2)]


def test_one_persons_history_never_continues_anothers_session(proxy):
    first, second = (Chat(proxy, {"x-spanreel-person": who}) for who in "AB")
    first.say("Hello")
    second.messages = list(first.messages)
    second.say("More")
    assert proxy.conversations(2) == [["Hello"], ["More"]]


def test_a_trimmed_or_edited_history_stays_in_its_session(proxy):
    chat = Chat(proxy)
    chat.use_tools("One", rig.chat("First."))
    del chat.messages[1:-1]
    chat.say("Two", "Second.")
    del chat.messages[-2:]
    chat.say("Two, I mean", "Second again.")
    del chat.messages[:2]
    chat.say("Three")
    assert proxy.conversations(5) == [["One", "Two", "Two, I mean", "Three"]]


def test_a_forced_tool_call_is_an_answer(proxy):
    chat = Chat(proxy)
    chat.messages.append(user("Extract"))
    chat.go(rig.chat(calls=WEATHER[:1]), tool_choice={"type": "function", "function": {"name": "weather"}})
    assert proxy.runs(1)[0]["status"] == "ok"


def test_traceparent_joins_the_callers_trace(proxy):
    chat = Chat(proxy, {"traceparent": f"00-{TRACE_ID}-{SPAN_ID}-01"})
    chat.use_tools("Weather?")
    assert [(run["id"], run["status"]) for run in proxy.runs(1)] == [(TRACE_ID, "running")]
    chat.go(rig.chat("Wet."))
    [run] = proxy.runs(2)
    assert (run["status"], run["user_text"], run["response_text"]) == ("ok", "Weather?", "Wet.")
    assert [span["parent_span_id"] for span in proxy.spans(run)] == [SPAN_ID, SPAN_ID]

    attributes = [{"key": "gen_ai.conversation.id", "value": {"stringValue": "the application's"}}]
    root = {"traceId": TRACE_ID, "spanId": SPAN_ID, "name": "handle", "attributes": attributes}
    root |= {"startTimeUnixNano": run["start_ns"] - 1, "endTimeUnixNano": run["end_ns"] + 1}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [root]}]}]}).encode()
    proxy.server.send_otlp(body, headers={"x-spanreel-project": proxy.project})
    assert [(run["name"], run["session_key"]) for run in proxy.runs(2)] == [("handle", "the application's")]


def test_a_malformed_traceparent_is_ignored(proxy):
    Chat(proxy, {"traceparent": f"00-{'0' * 32}-{SPAN_ID}-01"}).say("Hello")
    [run] = proxy.runs(1)
    assert run["status"] == "ok" and run["id"] != "0" * 32


def test_the_oldest_conversations_are_forgotten_first(serve, upstream):
    proxy = Proxy(serve(proxy_config(upstream.url, max_state_bytes=4000)), upstream)
    chats = {who: Chat(proxy) for who in "ABC"}
    for who in "ABCCA":
        chats[who].say(who)
    assert proxy.conversations(5) == [["A"], ["A"], ["B"], ["C", "C"]]


def test_a_three_turn_conversation_replays_as_completed(proxy, upstream):
    chat = Chat(proxy, {"x-spanreel-person": "person-1"}, max_retries=1)
    chat.say("Hello", "Hi.")
    chat.use_tools("Weather?", SLOW_DOWN, rig.chat("Wet."))
    chat.say("Thanks", "Welcome.")
    session_key, server = proxy.runs(5)[0]["session_key"], proxy.server

    upstream.will(*map(rig.chat, ("Hi.", "Dry.", "Welcome.")))
    server.http.put(
        f"/api/v1/projects/{proxy.project}/content-policy", json={"export": True}
    ).raise_for_status()
    agent = {
        "project_id": proxy.project,
        "name": "model",
        "url": f"{upstream.url}/v1",
        "outbound_enabled": True,
    }
    agent |= {"driver": "openai_chat", "driver_config": {"model": "gpt-4o"}}
    asset = server.http.post("/api/v1/assets", json=agent).raise_for_status().json()
    start = {"scope": {"project_id": proxy.project}, "session_key": session_key}
    result = server.post(
        f"/assets/{asset['id']}/session-replays", start | {"confirm_real_person_content_export": True}
    )
    assert (result["status"], result["stop_code"]) == ("COMPLETED", None)
    assert [(turn["user_text"], turn["comparison"]) for turn in result["turns"]] == [
        ("Hello", "MATCH"),
        ("Weather?", "TEXT_CHANGED"),
        ("Thanks", "MATCH"),
    ]
