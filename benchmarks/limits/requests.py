"""The limits on one request."""

import gzip
import json
import re

import grpc

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import (
    EXPORT,
    MIB,
    NATIVE,
    OTLP,
    PROTOBUF,
    accepted,
    answered,
    attribute,
    bare_span,
    connection,
    field,
    grpc_channel,
    in_request,
    logged,
    metric,
    post,
    prose,
    record,
    refused,
    same,
    serving,
    span_count,
    spans_of,
    text_spans,
)
from tests.proto.otlp_bodies import ENCODINGS, SPAN, TRACE, nested, span, traces


def _over_grpc(server, body, **options):
    """The name of the status."""
    with grpc_channel(server) as channel:
        try:
            channel.unary_unary(EXPORT)(body, **options)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def _attributes(server, run=TRACE, span=SPAN):
    return server.get(f"/runs/{run}/spans/{span}")["span"]["attributes"]


def _native(value):
    return b'{"trace_id":"r","spans":[{"span_id":"s","attributes":{"v":%s}}]}' % value


def _otlp_json(value):
    return traces(span({"v": "?"}), encoding="json").replace(b'{"stringValue": "?"}', value)


def _otlp(value):
    return in_request(bare_span(1, 1, attribute("v", value)))


def _array(item, count):
    return b"[%s]" % b",".join([item] * count)


@case("A request, after decompression", mb=1500, seconds=45)
def request_size():
    size = MIB - 200
    with serving() as server:
        bomb = gzip.compress(bytes(80 * MIB)) * 50
        for path in (OTLP, NATIVE):
            refused(server, path, bomb, "max_request_bytes", Content_Encoding="gzip")
            refused(server, path, bytes(256 * MIB), "max_request_bytes")
        with takes():
            answered(server.http.post(NATIVE, content=iter([bytes(MIB)] * 256)), 413)
            same(_over_grpc(server, bytes(256 * MIB)), "RESOURCE_EXHAUSTED")
        same(_over_grpc(server, bytes(1024 * MIB), compression=grpc.Compression.Gzip), "RESOURCE_EXHAUSTED")
        assert "max_request_bytes" in logged() and "max_request_bytes" in server.http.get("/overview").text
        same(metric(server, "refusals_total"), 7)

        accepted(server, OTLP, gzip.compress(text_spans(1, 64, size), 1), Content_Encoding="gzip")
        same(_over_grpc(server, text_spans(2, 1, 64 * size), compression=grpc.Compression.Gzip), "OK")
        record(server, "r", *({"span_id": f"s{n}", "attributes": {"text": prose(size)}} for n in range(64)))
        same(span_count(server), 64 + 1 + 65)
        same(_attributes(server, f"{1:032x}", f"{64:016x}")["text"], prose(size))
        same(_attributes(server, f"{2:032x}", f"{1:016x}")["text"], prose(64 * size))
        same(_attributes(server, "r", "s63")["text"], prose(size))


@case("Nesting of values")
def nesting():
    with serving() as server:
        for encoding in ENCODINGS:
            deep = b'{"stringValue":"leaf"}' if encoding == "json" else field(1, b"leaf")
            for level in range(1, 5001):
                if encoding == "json":
                    deep = b'{"kvlistValue":{"values":[{"key":"k","value":%s}]}}' % deep
                else:
                    deep = field(6, field(1, field(1, b"k") + field(2, deep)))
                if level == 63:
                    under = deep
            build, ids = (_otlp_json, ()) if encoding == "json" else (_otlp, (f"{1:032x}", f"{1:016x}"))
            accepted(server, OTLP, build(under))
            same(_attributes(server, *ids)["v"], nested(63))
            refused(server, OTLP, build(deep), "max_nesting")
        accepted(server, NATIVE, _native(json.dumps(nested(60)).encode()))
        same(_attributes(server, "r", "s")["v"], nested(60))
        refused(server, NATIVE, _native(b"[" * 900_000 + b"]" * 900_000), "max_nesting")


@case("Spans in a run", mb=1500, seconds=45)
def spans_in_a_run():
    with serving() as server:
        for first in range(1, 200_000, 20_000):
            accepted(server, OTLP, in_request(spans_of(1, 20_000, first)))
        same(span_count(server), 200_000)
        for run in (1, 2):
            body = in_request(spans_of(run, 250_000, first=200_001) + bare_span(10 + run, 1))
            with takes(most=10):
                answered(post(server, OTLP, body), 200, saying="max_spans_per_run")
        same(span_count(server), 200_002)


@case("Spans, log records, resources or scopes in an OTLP request", mb=1500, seconds=60)
def otlp_records():
    empty, many = field(2, b""), 30_000_000
    with serving() as server:
        refused(server, OTLP, in_request(empty * many), "500,000 spans")
        refused(server, OTLP, field(1, empty * many), "500,000 scopes")
        refused(server, OTLP, field(1, b"") * many, "500,000 resources")
        refused(server, "/v1/logs", in_request(empty * many), "500,000 log", Content_Type=PROTOBUF)
        spans = b'{"resourceSpans":[{"scopeSpans":[{"spans":%s}]}]}' % _array(b"{}", 990_000)
        refused(server, OTLP, spans, "500,000")
        accepted(server, OTLP, in_request(b"".join(spans_of(run, 1000) for run in range(1, 501))))
        same(span_count(server), 500_000)


@case("Spans, events or artifacts in a trace.v1 request", mb=1500, seconds=60)
def native_records():
    """A run's own limit on spans is lower, so events stand for all three below the limit."""
    with serving() as server:
        for kind in (b"spans", b"events", b"artifacts"):
            refused(server, NATIVE, b'{"%s":%s}' % (kind, _array(b"{}", 990_000)), "500,000")
        accepted(server, NATIVE, b'{"trace_id":"r","events":%s}' % _array(b'{"name":"e"}', 500_000))
        same(server.get("/runs")[0]["event_count"], 500_000)


@case("Objects and arrays in a body", mb=1000, seconds=30)
def objects():
    def of_maps(count):
        return _otlp(field(5, field(1, field(6, b"")) * count))

    with serving() as server:
        refused(server, NATIVE, _native(_array(b"{}", 20_000_000)), "objects")
        refused(
            server, OTLP, _otlp_json(b'{"arrayValue":{"values":%s}}' % _array(b"{}", 20_000_000)), "objects"
        )
        refused(server, OTLP, of_maps(15_000_000), "the limit for a body of this size")
        accepted(server, NATIVE, _native(_array(b"{}", 999_000)))
        same(_attributes(server, "r", "s")["v"], [{}] * 999_000)
        accepted(server, OTLP, of_maps(999_000))
        same(_attributes(server, f"{1:032x}", f"{1:016x}")["v"], [{}] * 999_000)


@case("Values in a body", mb=1000, seconds=45)
def values():
    def of_numbers(count):
        return _otlp(field(5, field(1, b"\x18\x07") * count))

    with serving() as server:
        refused(server, NATIVE, _native(_array(b"7", 30_000_000)), "values")
        refused(server, OTLP, of_numbers(15_000_000), "values")
        accepted(server, NATIVE, _native(_array(b"7", 3_990_000)))
        same(_attributes(server, "r", "s")["v"], [7] * 3_990_000)
        accepted(server, OTLP, of_numbers(3_990_000))
        same(_attributes(server, f"{1:032x}", f"{1:016x}")["v"], [7] * 3_990_000)


@case("gzip members in a body")
def gzip_members():
    with serving() as server:
        members = b"".join(gzip.compress(in_request(bare_span(1, n))) for n in range(1, 10_001))
        accepted(server, OTLP, members, Content_Encoding="gzip")
        refused(server, OTLP, gzip.compress(b"") * 3_000_000, "10,000 gzip", Content_Encoding="gzip")
        same(span_count(server), 10_000)


@case("Request line and headers; gRPC metadata")
def headers():
    def over_http(target, padding):
        with connection(server) as client:
            client.sendall(
                b"GET %s HTTP/1.1\r\nHost: localhost\r\nPad: %s\r\n\r\n" % (target, b"a" * padding)
            )
            return int(client.recv(12)[-3:])

    with serving() as server:
        same(over_http(b"/healthz", 65_000), 200)
        same(over_http(b"/healthz?" + b"a" * 65_000, 1), 200)
        same(_over_grpc(server, traces(span()), metadata=[("pad", "a" * 64_000)]), "OK")
        with takes():
            same(over_http(b"/healthz", 100 * MIB), 413)
            same(over_http(b"/healthz?" + b"a" * 100 * MIB, 1), 414)
            same(
                _over_grpc(server, text_spans(1, 1, 9), metadata=[("pad", "a" * 8 * MIB)]),
                "RESOURCE_EXHAUSTED",
            )
        same(span_count(server), 1)


@case("Ids, the project's included")
def ids():
    most, far = "é" * 256, "é" * 1_000_000
    with serving() as server:
        record(server, most, {"span_id": most}, project_id=most)
        same(server.get(f"/runs/{most}/spans/{most}", project_id=most)["span"]["id"], most)
        for body in ({"trace_id": far}, {"project_id": far}, {"spans": [{"span_id": far}]}):
            refused(server, NATIVE, body, "256")
        refused(server, NATIVE, {}, "256", X_Spanreel_Project="p" * 60_000)
        both = traces(span(), resource={"project.id": far}) + traces(span(), resource={"project.id": most})
        answered(post(server, OTLP, both), 200, saying="256")
        same([run["project_id"] for run in server.get("/runs")], [most, most])


@case("Times")
def times():
    last = 2**63 - 1
    with serving() as server:
        record(server, "r", {"span_id": "s", "start_ns": 1, "end_ns": last})
        found = server.get("/runs/r/spans/s")["span"]
        same((found["start_ns"], found["end_ns"]), (1, last))
        for page in ("/replay", "/replay/r", "/overview"):
            answered(server.http.get(page), 200)
        for time in (-(10**30), 10**30, "9999-01-01T00:00:00Z", "1066-01-01T00:00:00Z"):
            refused(server, NATIVE, {"spans": [{"start_ns": time}]}, "start_ns")
        late = span(span_id=b"too late", end_time_unix_nano=2**64 - 1)
        answered(post(server, OTLP, traces(span(end_time_unix_nano=last), late)), 200, saying="2262")
        same([each["end_ns"] for each in server.get(f"/runs/{TRACE}")["spans"]], [last])


@case("Declared tokens or cost")
def declared_counts():
    most, names = 9 * 10**12, ("input_tokens", "output_tokens", "total_cost_micros")
    with serving() as server:
        for run in "abc":
            record(server, run, **dict.fromkeys(names, most))
        record(server, "unpriced", model="gpt-4o", output_tokens=most, project_id="other")
        for name in names:
            same(server.get("/stats", project_id="default")[name], 3 * most)
            refused(server, NATIVE, {name: 10**30}, name)
        same(server.get("/runs/unpriced")["run"]["unpriced_calls"], 1)


@case("A form in the viewer")
def form():
    with serving() as server:
        record(server, "r")
        token = re.search(r'name="csrf_token" value="(.+?)"', server.http.get("/replay/r").text)[1]

        def submit(note):
            return server.http.post("/run/annotations?id=r", data={"csrf_token": token, "note": note})

        most = "語" * 68_000 + "🙂" * 32_000  # 996,000 bytes, once encoded.
        answered(submit(most), 303)
        far = "a" * 100 * MIB
        with takes(most=5):
            answered(submit(far), 413, saying="1 MiB")
        same([each["note"] for each in server.get("/runs/r/annotations")], [most])
