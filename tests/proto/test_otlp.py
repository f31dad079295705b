import base64
import json
import math
import random

import msgspec
import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanreel.model.batch import Batch, Event, Link, Resource, Scope, Span
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.settings import Limits
from spanreel.proto import otlp
from spanreel.proto.json_text import parse_json
from spanreel.proto.otlp import decode_logs, decode_traces, encode_logs, encode_traces
from tests.proto.otlp_bodies import (
    ENCODINGS,
    SPAN,
    TRACE,
    any_value,
    encoded,
    log,
    logs,
    nested,
    pairs,
    span,
    traces,
)

each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


def spans_of(*spans, encoding):
    return decode_traces(traces(*spans, encoding=encoding), encoding).batch.spans


def json_request(**fields):
    spans = [{"traceId": TRACE, "spanId": SPAN} | fields]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def full_request():
    ids = {"trace_id": b"\1" * 16, "span_id": b"\2" * 8}
    whole = span(
        {"a": 1, "text": "é" * 100, "list": [1.5, {"b": b"x"}]},
        parent_span_id=b"\3" * 8,
        kind=3,
        flags=0x301,
        trace_state="k=v",
        status={"code": 2, "message": "boom"},
        events=[
            {"name": "e", "time_unix_nano": 7, "attributes": pairs({"b": 2}), "dropped_attributes_count": 4}
        ],
        links=[
            ids
            | {"attributes": pairs({"c": 3}), "trace_state": "l=1", "flags": 1, "dropped_attributes_count": 5}
        ],
        dropped_attributes_count=1,
        dropped_events_count=2,
        dropped_links_count=3,
    )
    scope = {"name": "lib", "version": "2", "attributes": pairs({"s": True}), "dropped_attributes_count": 6}
    resource = {"attributes": pairs({"service.name": "shop"}), "dropped_attributes_count": 7}
    scopes = [{"scope": scope, "schema_url": "scope-url", "spans": [whole]}]
    return TracesData(resource_spans=[{"resource": resource, "schema_url": "url", "scope_spans": scopes}])


@each_encoding
def test_every_field_of_a_span_is_kept(encoding):
    assert decode_traces(encoded(full_request(), encoding), encoding) == otlp.Decoded(
        Batch([
            Span(
                "default", TRACE, SPAN, "03" * 8, "step", 1700000000000000001, 1700000001000000003,
                "error", {"a": 1, "text": "é" * 100, "list": [1.5, {"b": {"$bytes": "eA=="}}]},
                Resource({"service.name": "shop"}, "url", 7), Scope("lib", "2", {"s": True}, "scope-url", 6),
                3, 0x301, "boom", [Event("e", 7, {"b": 2}, dropped_attributes=4)],
                [Link("01" * 16, "02" * 8, {"c": 3}, "l=1", 1, 5)], "k=v", 1, 2, 3,
            )
        ])
    )  # fmt: skip


@each_encoding
def test_values_keep_their_types_and_order(encoding):
    same = {"a.b": "", "a.b.c": 0, "no": False, "zero": 0.0, "n\0l": "\0", "max": 2**63 - 1, "min": -(2**63)}
    same |= {
        "null": None,
        "none": [],
        "empty": {},
        "mixed": [None, [1], {"x": [True]}, "y"],
        "big": "x" * 6_000_000,
    }
    odd = {"nan": math.nan, "inf": [1.0, -math.inf], "bytes": b"\xff\0"}
    wrapped = {"nan": {"$double": "NaN"}, "inf": [1.0, {"$double": "-Infinity"}], "bytes": {"$bytes": "/wA="}}
    [decoded] = spans_of(span(same | odd), encoding=encoding)
    assert json.dumps(decoded.attributes) == json.dumps(same | wrapped)


@each_encoding
def test_what_only_some_spans_have_stays_with_those_spans(encoding):
    bare = {"trace_id": b"\1" * 16, "span_id": b"\1" * 8, "attributes": [{"value": any_value("no key")}]}
    rich = span(kind=2, status={"code": 1}, events=[{"name": "x"}, {"name": "y"}])
    rich["attributes"] = [{"key": "no value"}, *pairs({"k": "v"})]
    first, second = spans_of(bare, rich, encoding=encoding)
    assert first == Span("default", "01" * 16, "01" * 8, None, "", 0, None, attributes={"": "no key"})
    assert (second.kind, second.status, second.attributes) == (2, "ok", {"no value": None, "k": "v"})
    assert [event.name for event in second.events] == ["x", "y"]


@each_encoding
def test_spans_share_no_values_that_a_processor_might_change(encoding):
    first, second = spans_of(span({"reasons": ["stop"]}), span({"reasons": ["stop"]}), encoding=encoding)
    first.attributes["reasons"].clear()
    first.events.append(Event("e", 1))
    assert (second.attributes, second.events) == ({"reasons": ["stop"]}, [])


@each_encoding
def test_invalid_utf8_costs_only_its_own_characters(encoding):
    body = traces(span({"k@@": ["v@@"], "ok": "é"}, name="n@@"), resource={"r": "@@"}, encoding=encoding)
    [decoded] = decode_traces(body.replace(b"@@", b"\xff!"), encoding).batch.spans
    assert (decoded.name, decoded.attributes) == ("n\ufffd!", {"k\ufffd!": ["v\ufffd!"], "ok": "é"})
    assert decoded.resource.attributes == {"r": "\ufffd!"}


def test_protobuf_values_with_unknown_or_repeated_fields_are_read_as_protobuf_reads_them():
    body = traces(span({"unknown": "abcd", "twice": "efgh", "next": "kept"}))
    body = body.replace(b"\x0a\x04abcd", b"\x78\x01\x0a\x02ab").replace(
        b"\x0a\x04efgh", b"\x0a\x02ef\x18\x07"
    )
    [decoded] = decode_traces(body, "protobuf").batch.spans
    assert decoded.attributes == {"unknown": "ab", "twice": 7, "next": "kept"}


@each_encoding
@pytest.mark.parametrize("limit", [64, 200])
def test_nesting_works_up_to_the_limit_and_no_further(encoding, limit):
    def decode(depth):
        batch = Batch([Span("default", TRACE, SPAN, None, "deep", 1, 2, attributes={"a": nested(depth)})])
        return decode_traces(encode_traces(batch, encoding), encoding, limits=Limits(max_nesting=limit))

    assert decode(limit).batch.spans[0].attributes == {"a": nested(limit)}
    with pytest.raises(LimitExceeded, match=f"{limit} levels"):
        decode(limit + 1)


@pytest.mark.parametrize("opening", [b'{"arrayValue":{"values":[', b'{"unknown":['])
def test_json_nested_far_too_deep_names_the_limit(opening):
    body = json_request(attributes=[{"key": "a", "value": "@"}]).replace(b'"@"', opening * 100_000)
    with pytest.raises(LimitExceeded, match="64 levels"):
        decode_traces(body, "json")


@each_encoding
def test_a_flood_of_tiny_spans_is_refused(encoding, monkeypatch):
    monkeypatch.setattr(otlp, "MAX_RECORDS", 100)
    limits = Limits(max_spans_per_run=10)
    assert decode_traces(traces(*[{}] * 100, encoding=encoding), encoding, limits=limits).rejected == 100
    with pytest.raises(LimitExceeded, match="more than 100 spans"):
        decode_traces(traces(*[{}] * 101, encoding=encoding), encoding, limits=limits)


@each_encoding
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"trace_id": b"\1" * 15}, "trace id"),
        ({"trace_id": bytes(16)}, "trace id"),
        ({"span_id": b""}, "span id"),
        ({"span_id": bytes(8)}, "span id"),
        ({"parent_span_id": b"\1"}, "span id"),
        ({"start_time_unix_nano": 2**63}, "time"),
        ({"events": [{"time_unix_nano": 2**64 - 1}]}, "time"),
    ],
)
def test_a_bad_span_is_counted_and_its_neighbours_are_kept(encoding, fields, cause):
    body = traces(span({"n": 1}), span({"n": 2}, **fields), span({"n": 3}), encoding=encoding)
    batch, rejected, message = decode_traces(body, encoding)
    assert ([each.attributes["n"] for each in batch.spans], rejected) == ([1, 3], 1)
    assert message.startswith("1 span was not kept") and cause in message


@each_encoding
def test_a_parent_of_zeros_is_none_and_an_end_of_zero_is_absent(encoding):
    [decoded] = spans_of(span(parent_span_id=bytes(8), end_time_unix_nano=0), encoding=encoding)
    assert (decoded.parent_id, decoded.end_ns) == (None, None)


@each_encoding
@pytest.mark.parametrize(
    ("resource", "options", "project_id"),
    [
        ({"project.id": "a", "openinference.project.name": "b"}, {"project_id": "header"}, "header"),
        ({"project.id": "a", "openinference.project.name": "b"}, {"default_project": "key"}, "a"),
        ({"project.id": "", "openinference.project.name": "b"}, {}, "b"),
        ({"project.id": 42}, {}, "42"),
        ({"project.id": ["x"]}, {"default_project": "key"}, "key"),
    ],
)
def test_the_project_rule(encoding, resource, options, project_id):
    [decoded] = decode_traces(
        traces(span(), resource=resource, encoding=encoding), encoding, **options
    ).batch.spans
    assert (decoded.project_id, decoded.resource.attributes) == (project_id, resource)


PLAIN = {
    "kind": 2,
    "status": {"code": 2},
    "startTimeUnixNano": "1700000000000000001",
    "attributes": [{"key": "n", "value": {"intValue": "9223372036854775807"}}],
}


@pytest.mark.parametrize(
    "variant",
    [
        {"traceId": TRACE.upper(), "spanId": SPAN.upper()},
        {"traceId": base64.b64encode(bytes.fromhex(TRACE)).decode(), "spanId": "7uGbfsPBsXQ"},
        {"kind": "SPAN_KIND_SERVER", "status": {"code": "STATUS_CODE_ERROR"}},
        {"startTimeUnixNano": 1700000000000000001},
        {"attributes": [{"key": "n", "value": {"intValue": 2**63 - 1}}]},
        {"attributes": [{"key": "n", "value": {"int_value": str(2**63 - 1)}}]},
        {"startTimeUnixNano": None, "start_time_unix_nano": "1700000000000000001"},
        {"future": {"x": [1]}, "status": {"code": 2, "future": 1}},
        {"parentSpanId": None, "events": None, "name": None},
    ],
)
def test_json_spellings_give_the_same_span(variant):
    plain = decode_traces(json_request(**PLAIN), "json")
    assert decode_traces(json_request(**PLAIN | variant), "json") == plain
    [decoded] = plain.batch.spans
    assert (decoded.start_ns, decoded.attributes) == (1700000000000000001, {"n": 2**63 - 1})


def test_json_from_careless_writers_is_kept():
    values = {
        "nan": {"doubleValue": math.nan},
        "half": {"stringValue": "\ud83d"},
        "big": {"intValue": 10**25},
    }
    body = json_request(attributes=[{"key": key, "value": value} for key, value in values.items()])
    [decoded] = decode_traces(body.decode().encode("utf-16"), "json").batch.spans
    assert decoded.attributes == {"nan": {"$double": "NaN"}, "half": "\ufffd", "big": 10**25}


@pytest.mark.parametrize("bad_id", ["z" * 32, "é" * 32, TRACE[:31], " ".join(["ab"] * 16)])
def test_a_json_id_that_is_no_id_rejects_its_span(bad_id):
    assert decode_traces(json_request(traceId=bad_id), "json").rejected == 1


@pytest.mark.parametrize(
    ("body", "encoding", "cause"),
    [
        (b"private words", "protobuf", "not an OTLP protobuf"),
        (b"private words", "json", "line 1, column 1"),
        (b'["private"]', "json", "Expected `object`"),
        (json_request(startTimeUnixNano="private"), "json", r"spans\[0\]\.startTimeUnixNano"),
        (json_request(flags=2**32), "json", "flags"),
    ],
)
def test_garbage_is_bad_input_that_quotes_nothing(body, encoding, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        decode_traces(body, encoding)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "encoding"), [(b"", "protobuf"), (b"{}", "json"), (b'{"resourceSpans":[]}', "json")]
)
def test_an_empty_request_succeeds(body, encoding):
    assert decode_traces(body, encoding) == (Batch(), 0, "")


def test_a_tempo_export_is_read_from_a_file_and_explained_to_a_sender():
    scopes = [{"instrumentationLibrary": {"name": "lib"}, "spans": [{"traceId": TRACE, "spanId": SPAN}]}]
    document = {"batches": [{"instrumentationLibrarySpans": scopes}]}
    assert otlp.signals_of(document) == ["traces"]
    [decoded] = otlp.decode_traces_document(document).batch.spans
    assert (decoded.id, decoded.scope.name) == (SPAN, "lib")
    batch, rejected, message = decode_traces(json.dumps(document).encode(), "json")
    assert (len(batch), rejected) == (0, 1) and "spanreel replay import" in message


@pytest.mark.parametrize("body", [logs(log(), encoding="json"), b'{"spans": [{"name": "native"}]}'])
def test_json_of_another_kind_gets_a_warning(body):
    assert "no `resourceSpans`" in decode_traces(body, "json").message


def test_a_parsed_document_decodes_like_its_text():
    body = encoded(full_request(), "json")
    assert otlp.decode_traces_document(parse_json(body, otlp.document_nesting(64))) == decode_traces(
        body, "json"
    )
    body = logs(log({"a": 1}), encoding="json")
    assert otlp.decode_logs_document(json.loads(body)) == decode_logs(body, "json")


@each_encoding
def test_log_records_become_loose_events(encoding):
    records = (
        log({"a": 1}, event_name="gen_ai.choice", body=any_value({"text": "hi"}), severity_number=14),
        log({"event.name": "named"}, time_unix_nano=0, observed_time_unix_nano=9, severity_text="NOTICE"),
        log(span_id=b""),
        log(trace_id=b""),
    )
    batch, rejected, message = decode_logs(logs(*records, encoding=encoding), encoding)
    assert [
        (
            each.span_id,
            each.position,
            each.event.name,
            each.event.time_ns,
            each.event.severity,
            each.event.body,
        )
        for each in batch.events
    ] == [
        (SPAN, 0, "gen_ai.choice", 5, "warning", {"text": "hi"}),
        (SPAN, 1, "named", 9, "notice", None),
        (None, 2, "log", 5, "info", None),
    ]
    assert rejected == 1 and "trace id" in message


def test_a_log_record_has_one_id_in_any_request_and_its_twin_has_another():
    def ids(*records, encoding="protobuf"):
        return [each.id for each in decode_logs(logs(*records, encoding=encoding), encoding).batch.events]

    one, other = log(body=any_value("one")), log(body=any_value("other"))
    first, second, third = ids(one, one, other)
    assert len({first, second, third}) == 3
    assert ids(other, one, one, encoding="json") == [third, first, second]


@each_encoding
def test_metric_points_are_counted(encoding):
    metrics = [
        {"name": "a", "sum": {"data_points": [{"as_int": 1}] * 2}},
        {"histogram": {"data_points": [{}]}},
    ]
    body = encoded(MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": metrics}]}]), encoding)
    assert otlp.count_metric_points(body, encoding) == 3


def damaged(body, rng):
    data = bytearray(body)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(data)), rng.randrange(len(body))
        data[at : at + rng.choice((0, 1, 1, 1, 4))] = rng.choice(
            (rng.randbytes(1), body[source : source + 1])
        )
    return bytes(data)


@each_encoding
@pytest.mark.parametrize(("decode", "encode"), [(decode_traces, encode_traces), (decode_logs, encode_logs)])
def test_a_damaged_request_is_refused_or_gives_records_that_survive_export(
    encoding, decode, encode, rounds=600
):
    if decode is decode_traces:
        body = encoded(full_request(), encoding)
    else:
        body = logs(log({"a": [1, {"b": 2.5}]}, body=any_value("text"), severity_number=9), encoding=encoding)
    bodies = (body, encode(decode(body, encoding).batch, encoding))
    rng, accepted = random.Random(1), 0
    for _ in range(rounds):
        try:
            batch = decode(damaged(rng.choice(bodies), rng), encoding).batch
        except BadInput:
            continue
        accepted += len(batch)
        assert msgspec.json.decode(msgspec.json.encode(batch), type=Batch) == batch
        for other in ENCODINGS:
            assert decode(encode(batch, other), other).batch == batch
    assert accepted > rounds / 50
