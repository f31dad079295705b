"""What senders report and what the API then says, over the wire and through every processor."""

import json
from itertools import count, permutations

import pytest

from tests.proto.otlp_bodies import ENCODINGS, span, traces
from tests.servers import running

START = 1_790_000_000 * 10**9
_ids = count(1)

USAGE = {
    "genai": lambda agent, sent, said: {
        "gen_ai.operation.name": "invoke_agent" if agent else "chat",
        "gen_ai.usage.input_tokens": sent,
        "gen_ai.usage.output_tokens": said,
    },
    "no operation": lambda agent, sent, said: {
        "gen_ai.usage.prompt_tokens": sent,
        "gen_ai.usage.completion_tokens": str(said),
    },
    "openinference": lambda agent, sent, said: {
        "openinference.span.kind": "AGENT" if agent else "LLM",
        "llm.token_count.prompt": sent,
        "llm.token_count.completion": said,
    },
    "langfuse": lambda agent, sent, said: {
        "langfuse.observation.type": "agent" if agent else "generation",
        "langfuse.observation.usage_details": json.dumps({"input": sent, "output": said}),
    },
}
EMBEDDING = {
    "gen_ai.operation.name": "embeddings",
    "gen_ai.request.model": "text-embedding-3-small",
    "gen_ai.usage.input_tokens": 1000,
}
each_convention = pytest.mark.parametrize("usage", USAGE.values(), ids=USAGE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as started:
        yield started


def step(number, parent, attributes=None, times=(0, 100), **fields):
    start, end = (START + each * 10**6 for each in times) if times else (0, 0)
    return span(
        attributes,
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        start_time_unix_nano=start,
        end_time_unix_nano=end,
        **fields,
    )


def run_of(server, *steps, encoding="protobuf"):
    """Each step goes in a request of its own."""
    trace_id = next(_ids).to_bytes(16)
    for each in steps:
        server.send_otlp(traces(each | {"trace_id": trace_id}, encoding=encoding))
    return server.get(f"/runs/{trace_id.hex()}")["run"]


def native_run(server, *spans):
    return server.post("/traces", {"end_ns": START, "spans": spans})["run"]


def totals(run):
    return run["llm_calls"], run["input_tokens"], run["output_tokens"]


@each_convention
def test_an_agent_and_its_calls_count_once_in_any_order(server, usage):
    steps = (
        step(1, None, usage(True, 210, 30)),
        step(2, 1, usage(False, 100, 10), (10, 20)),
        step(3, 1, usage(False, 110, 20), (30, 40)),
    )
    assert {totals(run_of(server, *order)) for order in permutations(steps)} == {(2, 210, 30)}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_equal_calls_without_times_all_count_and_their_root_completes_the_run(server, encoding):
    calls = [step(number, 1, USAGE["genai"](False, 100, 10), None) for number in (2, 3)]
    run = run_of(server, *calls, step(1, None, times=None), encoding=encoding)
    assert (totals(run), run["status"], run["duration_ms"]) == ((2, 200, 20), "ok", 0)


@each_convention
def test_an_embedding_does_not_displace_the_total_of_its_agent(server, usage):
    run = run_of(server, step(1, None, usage(True, 210, 30)), step(2, 1, EMBEDDING, (10, 20)))
    assert (run["input_tokens"], run["output_tokens"]) == (1210, 30)


def test_a_span_around_an_embedding_is_the_same_call(server):
    run = run_of(server, step(1, None, EMBEDDING), step(2, 1, EMBEDDING, (10, 20)))
    assert (totals(run), run["total_cost_micros"]) == ((1, 1000, 0), 20)


@pytest.mark.parametrize(("kind", "counted"), [("EMBEDDING", 1000), ("LLM", 0)])
def test_a_total_alone_is_input_only_for_an_embedding(server, kind, counted):
    call = step(1, None, {"openinference.span.kind": kind, "llm.token_count.total": 1000})
    assert totals(run_of(server, call)) == (1, counted, 0)


def test_a_thousand_fractions_of_a_micro_unit_add_up_with_no_provider_named(server):
    call = {"name": "gen_ai.request", "attributes": {"model": "text-embedding-3-small", "input_tokens": 10}}
    run = native_run(server, *[call] * 1000)
    assert (run["total_cost_micros"], run["unpriced_calls"]) == (200, 0)


@pytest.mark.parametrize(
    ("command", "tag"),
    [
        ("python -m pytest -q", "test_failure"),
        (".venv/bin/python3 -m unittest discover", "test_failure"),
        ("bash -lc 'pytest tests'", "test_failure"),
        ("timeout 60 uv run --frozen pytest", "test_failure"),
        ("cd shop\nmvn -q clean test", "test_failure"),
        ("python manage.py test", "test_failure"),
        ("python -m pip install pytest", None),
        ("git commit -m pytest", None),
        ("cat pytest.ini", None),
        ("test -f cart.py", None),
    ],
)
def test_only_a_test_runner_that_exits_badly_is_a_test_failure(server, command, tag):
    attributes = {"command": command, "exit_code": 1}
    assert native_run(server, {"name": "command", "attributes": attributes})["failure_tag"] == tag


@pytest.mark.parametrize(
    ("message", "tag"),
    [
        ("KeyError: 'rate_limit'", "tool_error"),
        ("{'type': 'rate_limit_error'}", "rate_limit"),
        ("Rate limit reached", "rate_limit"),
        ("GraphInterrupt: waiting for approval", None),
    ],
)
def test_an_error_message_in_an_attribute_is_read_like_a_status_message(server, message, tag):
    failed = {"name": "tool.call", "status": "error"}
    for said in ({"status_message": message}, {"attributes": {"error.message": message}}):
        assert native_run(server, failed | said)["failure_tag"] == tag


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/v1/traces", b'{"spans":[%b{}]}'),
        ("/v1/traces", b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b{}]}]}]}'),
    ],
)
def test_a_flood_is_refused_for_good_with_its_limit(server, path, body):
    content = body % (b"{}," * 1_100_000)
    response = server.http.post(path, content=content, headers={"Content-Type": "application/json"})
    assert (response.status_code, "more than 1,000,000" in response.text) == (413, True)
