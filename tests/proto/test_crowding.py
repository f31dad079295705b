"""Floods of tiny things are refused before they are built, and large honest bodies are not."""

import json
import tracemalloc

import pytest

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.proto import crowding, otlp, otlp_census, trace_v1
from spanreel.proto.json_text import parse_json
from spanreel.proto.otlp_wire import _sized
from tests.proto.otlp_bodies import ENCODINGS, log, logs, nested, span, traces

each_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(crowding, "MAX_OBJECTS", 100)
    monkeypatch.setattr(crowding, "MAX_VALUES", 400)
    for module in (crowding, otlp_census):
        monkeypatch.setattr(module, "_PIECE_BYTES", 61)


def within(path, data):
    for number in reversed(path):
        data = _sized(number, data)
    return data


@pytest.mark.parametrize(
    ("path", "item", "kind"),
    [
        ((1, 2), b"\x12\0", "spans"),
        ((1, 2, 2), b"\x5a\0", "events"),
        ((1, 2, 2), b"\x6a\0", "links"),
        ((1, 2, 2), b"\x4a\0", "attributes"),
    ],
)
def test_a_protobuf_flood_is_refused_at_the_default_limits(path, item, kind):
    with pytest.raises(LimitExceeded, match=f"more than .*{kind}, the limit"):
        otlp.decode_traces(within(path, item * 1_600_000), "protobuf")


def test_a_json_flood_is_refused_in_less_memory_than_its_objects_would_take():
    body = b'{"spans":[' + b"{}," * 2_000_000 + b"{}]}"
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="more than 1,000,000 objects"):
            parse_json(body, 64)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


@each_encoding
@pytest.mark.parametrize("flood", [[None] * 2000, [[None] * 40] * 40, {"deep": [[[None] * 2000]]}])
def test_a_flood_is_found_at_any_depth_of_spans_and_logs(small_limits, encoding, flood):
    with pytest.raises(LimitExceeded, match="the limit for a body of this size"):
        otlp.decode_traces(traces(span({"a": flood}), encoding=encoding), encoding)
    with pytest.raises(LimitExceeded, match="the limit for a body of this size"):
        otlp.decode_logs(logs(log({"a": flood}), encoding=encoding), encoding)


@each_encoding
def test_vectors_and_text_that_looks_like_a_flood_are_kept(small_limits, encoding):
    attributes = {"vector": [0.123456789] * 3000, "text": '{"\\",[' * 3000 + "\\", "more": "[{," * 9000}
    body = traces(*[span(attributes, events=[{"name": "chunk"}])] * 3, encoding=encoding)
    assert [each.attributes for each in otlp.decode_traces(body, encoding).batch.spans] == [attributes] * 3


def test_the_count_admits_the_deepest_value_allowed(small_limits):
    attributes = {"deep": nested(64), "padding": "x" * 9000}
    assert otlp.decode_traces(traces(span(attributes)), "protobuf").batch.spans[0].attributes == attributes


@pytest.mark.parametrize("garbage", [b"\xff" * 300, b"\x0a\xff\xff\x03" + b"x" * 300, b"\0" * 300])
def test_large_garbage_is_still_bad_input(small_limits, garbage):
    with pytest.raises(BadInput, match="not an OTLP protobuf"):
        otlp.decode_traces(garbage, "protobuf")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_flood_of_numbers_is_refused(small_limits, encoding):
    with pytest.raises(LimitExceeded, match="values, the limit"):
        parse_json(json.dumps(['"', *[0] * 2000]).encode(encoding), 64)


@pytest.mark.parametrize(
    "document",
    [
        {"spans": [{}] * 11},
        {"events": [{}] * 11},
        {"artifacts": [{}] * 11},
        {"spans": [{"events": [{}] * 6}] * 2},
    ],
)
def test_a_native_trace_with_too_many_records_is_refused(document, monkeypatch):
    monkeypatch.setattr(trace_v1, "MAX_RECORDS", 10)
    with pytest.raises(LimitExceeded, match="more than 10 "):
        trace_v1.decode_trace(document, project_id=None, now_ns=1)
