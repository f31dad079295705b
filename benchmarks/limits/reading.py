"""The limits on what is read from a span."""

import json

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import MIB, NOON_NS, OTLP, accepted, answered, prose, same, serving, stored
from tests.proto.otlp_bodies import span, traces

_UNREADABLE = "[REDACTED:unreadable]"


def _call(tokens, model="gpt-4o"):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 1,
    }


def _kept(server, text, seconds=2):
    with takes(most=seconds):
        return stored(server, {"text": text})[1]["attributes"]["text"]


@case("A token count")
def token_count():
    with serving() as server:
        for sent, read in (
            (10**12, 10**12),
            (2**63 - 1, 0),
            (1e300, 0),
            ("9" * MIB, 0),
            (-1, 0),
            ("many", 0),
        ):
            run, found = stored(server, _call(sent))
            same((run["input_tokens"], run["output_tokens"]), (read, 1))
            same(found["attributes"], _call(sent))


@case("A model name that can be priced")
def model_name():
    with serving() as server:
        for length, unpriced in ((256, 0), (4 * MIB, 1)):
            with takes():
                run, _ = stored(server, _call(1000, "/gpt-4o".rjust(length, "a")))
            same((run["unpriced_calls"], run["total_cost_micros"]), (unpriced, 0 if unpriced else 2510))


@case("An error message that tagging reads")
def error_message():
    with serving() as server:
        for length, tag in ((1980, "timeout"), (8 * MIB, "error")):
            message = f"{prose(length)} Request timed out."
            with takes():
                run, found = stored(server, {}, name="agent.run", status="error", status_message=message)
            same((run["failure_tag"], found["status_message"]), (tag, message))


@case("The search for a twin span with no response id", mb=600, seconds=30)
def twin_search():
    def report(run, number, tokens):
        times = {"start_time_unix_nano": NOON_NS + number, "end_time_unix_nano": NOON_NS * 2}
        return span(_call(tokens), trace_id=run.to_bytes(16), span_id=number.to_bytes(8), **times)

    with serving() as server:
        for calls, counted in ((64, 64), (20_000, 20_001)):
            first = traces(*(report(calls, number, number) for number in range(1, calls + 1)))
            twin = TracesData.FromString(traces(report(calls, calls + 1, 1)))
            twin.resource_spans[0].scope_spans[0].scope.name = "another library"
            with takes(most=8):
                accepted(server, OTLP, first + twin.SerializeToString())
                same(server.get("/runs", id=f"{calls:032x}")[0]["llm_calls"], counted)


@case("Levels of escaping around a possible secret")
def escaping():
    def escaped(levels):
        return "sk-" + "proj-" + "Zq8" * 16 + " \\" + "u005c" * (levels - 1) + "n is kept"

    with serving() as server:
        under = _kept(server, escaped(31))
        assert under.endswith("n is kept") and "Zq8" not in under, under
        same(_kept(server, escaped(200_000)), _UNREADABLE)


@case("Sensitive names and suspect strings in a text", mb=800, seconds=30)
def sensitive_names():
    with serving() as server:
        for unit, count in (("pwd=hunter2 ", 65_000), ("pwd=hunter2".ljust(48), 100_000)):
            text = _kept(server, unit * count, seconds=8)
            same((text.count("pwd=[REDACTED"), "hunter2" in text), (count, False))
        same(_kept(server, "pwd=a " * 2_000_000, seconds=8), _UNREADABLE)


@case("Depth of a text that may hold reasoning", seconds=30)
def reasoning_depth():
    parts = '{"type": "thinking", "thinking": "Hidden."}, {"type": "text", "text": "Shown."}'

    def bracketed(depth):
        return "[" * depth + parts + "]" * depth

    def quoted(levels):
        return json.dumps([quoted(levels - 1)]) if levels else f"[{parts}]"

    with serving() as server:
        for text, shown in ((bracketed(995), 1), (bracketed(500_000), 0), (quoted(7), 1), (quoted(16), 0)):
            kept = _kept(server, text, seconds=5)
            same((len(text), "Hidden." in kept, kept.count("Shown.")), (len(text), False, shown))


@case("A known-safe value, when content is withheld")
def safe_value():
    with serving() as server:
        answered(server.http.put("/api/v1/projects/default/content-policy", json={"store": False}), 200)
        _, found = stored(server, {"host.name": "h" * 256, "service.name": prose(8 * MIB)})
        same(
            (found["attributes"].get("host.name"), found["attributes"].get("service.name")), ("h" * 256, None)
        )
