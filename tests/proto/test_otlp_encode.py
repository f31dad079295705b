import json

import msgspec
import pytest
from google.protobuf import json_format
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreel.model.batch import (
    GENERATED_ROOT_ID,
    MAX_TIME_NS,
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Resource,
    Scope,
    Span,
)
from spanreel.model.errors import BadInput
from spanreel.model.facts import Facts
from spanreel.model.values import from_bytes, from_double
from spanreel.proto.otlp import decode_logs, decode_traces, encode_logs, encode_traces
from tests.proto.otlp_bodies import ENCODINGS, SPAN, TRACE, nested, span, traces

one_of = st.sampled_from
texts = one_of(["", "a", "é\0😀", "x" * 200, "NaN"])
keys = one_of(["", "a", "a.b", "project.id", "spanreel.exact", "$bytes", "$double"])
leaves = one_of([None, True, 0, -1, 2**63 - 1, 2**63, -(10**30), "QR==", "eA=="]) | texts
leaves |= st.floats().map(from_double) | st.binary(max_size=3).map(from_bytes)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2), max_leaves=3
)
attributes = st.dictionaries(keys, values, max_size=2)
times = one_of([0, 1, 1_700_000_000_000_000_001, MAX_TIME_NS])
small = one_of([0, 1, 2**32 - 1])
kinds = st.integers(0, 5)
owner = one_of(["default", "shöp"]), one_of([TRACE, TRACE.upper(), "0" * 32, "run 1"])
span_ids = one_of([SPAN, "0" * 16, "step", "é"])
resources = st.just(Resource()) | st.builds(Resource, attributes, texts, small)
scopes = st.just(Scope()) | st.builds(Scope, texts, texts, attributes, texts, small)


def events(ids):
    severities = one_of(["info", "warning", "warn", "LOUD", ""])
    return st.builds(Event, texts, times, attributes, ids, severities, values, small)


links = st.builds(Link, owner[1] | texts, span_ids, attributes, texts, small, small)
spans = st.builds(
    Span, *owner, span_ids, st.none() | span_ids, texts, times, st.none() | times,
    one_of(["unset", "ok", "error", "blocked", "running"]), attributes, resources, scopes, kinds, small,
    texts, st.lists(events(texts), max_size=1), st.lists(links, max_size=1), texts, small, small, small,
)  # fmt: skip
loose_events = st.builds(LooseEvent, *owner, st.none() | span_ids, events(span_ids), small, resources, scopes)
run_data = st.one_of(
    st.builds(Artifact, *owner, span_ids, texts, size=times, attributes=attributes),
    st.builds(Declaration, *owner, span_ids, st.booleans(), texts, input_tokens=small, attributes=attributes),
    st.builds(Annotation, *owner, span_ids, times, texts, one_of([None, 0.5, 1.0])),
    st.builds(Pin, *owner, st.booleans()),
)
quick = settings(
    derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def batch_of(*records):
    batch = Batch()
    for record in records:
        batch.add(record)
    return batch


def exactly(batch):
    """Unlike `==`, this tells 1 from 1.0 and from true. Run-level records keep their order by project."""
    others = sorted(msgspec.structs.replace(batch, spans=[], events=[]), key=lambda record: record.project_id)
    return msgspec.json.encode(batch_of(*batch.spans, *batch.events, *others), order="deterministic")


@quick
@given(st.lists(spans, max_size=4), st.lists(loose_events, max_size=3), st.lists(run_data, max_size=2))
def test_any_batch_comes_back_from_one_traces_request(spans, events, others):
    batch = batch_of(*spans, *events, *others)
    before = exactly(batch)
    for encoding in ENCODINGS:
        decoded = decode_traces(encode_traces(batch, encoding), encoding)
        assert (exactly(decoded.batch), decoded.rejected, decoded.message) == (before, 0, "")
    assert exactly(batch) == before
    json_format.Parse(encode_traces(batch, "json"), ExportTraceServiceRequest())  # Refuses unknown fields.
    request = ExportTraceServiceRequest.FromString(encode_traces(batch, "protobuf"))
    written = [
        each for group in request.resource_spans for scope in group.scope_spans for each in scope.spans
    ]
    assert [(len(each.trace_id), len(each.span_id)) for each in written] == [(16, 8)] * len(spans)


@quick
@given(st.lists(loose_events, max_size=4))
def test_loose_events_come_back_from_a_logs_request(events):
    batch = batch_of(*events)
    for encoding in ENCODINGS:
        assert exactly(decode_logs(encode_logs(batch, encoding), encoding).batch) == exactly(batch)


def exported(*records):
    return json.loads(encode_traces(batch_of(*records), "json"))["resourceSpans"]


def test_an_ordinary_span_is_plain_otlp_json():
    values = {
        "n": 2**63 - 1,
        "x": 1.5,
        "yes": False,
        "nan": from_double(float("nan")),
        "raw": from_bytes(b"x"),
    }
    [group] = exported(Span("shop", TRACE, SPAN, None, "chat", 1, 2, "error", values, kind=3))
    assert {"key": "project.id", "value": {"stringValue": "shop"}} in group["resource"]["attributes"]
    [written] = group["scopeSpans"][0]["spans"]
    assert [pair["value"] for pair in written.pop("attributes")] == [
        {"intValue": "9223372036854775807"},
        {"doubleValue": 1.5},
        {"boolValue": False},
        {"doubleValue": "NaN"},
        {"bytesValue": "eA=="},
    ]
    assert written == {
        "traceId": TRACE,
        "spanId": SPAN,
        "name": "chat",
        "kind": 3,
        "startTimeUnixNano": "1",
        "endTimeUnixNano": "2",
        "events": [],
        "status": {"code": 2},
    }


def test_other_tools_see_a_native_run_as_a_linked_trace_with_its_events():
    child = Span("p", "run", "child", "root", "tool", 5, None, "blocked")
    root = Span("p", "run", "root", None, "agent", 1, 9)
    [group] = exported(child, root, LooseEvent("p", "run", None, Event("note", 3, id="e")))
    child, root = group["scopeSpans"][0]["spans"]
    assert (child["traceId"], child["parentSpanId"]) == (root["traceId"], root["spanId"])
    assert (child["status"], child["endTimeUnixNano"]) == ({"code": 2}, "5")
    assert [event["name"] for event in root["events"]] == ["note"]


def test_spans_are_grouped_by_resource_and_scope():
    origins = [("a", "x"), ("b", "x"), ("a", "y"), ("a", "x")]
    groups = exported(
        *(Span("p", TRACE, SPAN, None, "", 1, 2, "ok", {}, Resource({"r": r}), Scope(s)) for r, s in origins)
    )
    assert [[len(scope["spans"]) for scope in group["scopeSpans"]] for group in groups] == [[2, 1], [1], []]


def test_a_generated_root_is_shown_to_other_tools_but_never_comes_back():
    root = Span("p", "run", GENERATED_ROOT_ID, None, "agent.run", 1, 9)
    note = LooseEvent("p", "run", None, Event("note", 3, id="e"))
    body = encode_traces(batch_of(root, Span("p", "run", "a", GENERATED_ROOT_ID, "", 1, 2), note), "json")
    assert decode_traces(body, "json").batch == batch_of(Span("p", "run", "a", None, "", 1, 2), note)


def carrying(exact, **options):
    body = traces(resource={"project.id": "mine", "spanreel.exact": json.dumps(exact)})
    return decode_traces(body, "protobuf", **options).batch


DECLARATION = {"project_id": "theirs", "run_id": "r", "id": "d"}


def test_restored_records_choose_neither_their_project_nor_their_facts():
    exact = {"records": {"declarations": [DECLARATION | {"facts": {"cost_picos": 5}}]}}
    assert carrying(exact).declarations == [Declaration("mine", "r", "d", facts=Facts())]
    assert carrying(exact, project_id="header").declarations[0].project_id == "header"


@pytest.mark.parametrize(
    "fields",
    [
        {"run_id": ""},
        {"id": "x" * 257},
        {"input_tokens": -1},
        {"total_cost_micros": 2**62},
        {"end_ns": 2**63},
        {"status": 5},
        {"attributes": {"a": nested(65)}},
    ],
)
def test_restored_records_are_checked_like_any_input(fields):
    with pytest.raises(BadInput, match=r"spanreel\.exact|64 levels"):
        carrying({"records": {"declarations": [DECLARATION | fields]}})


@pytest.mark.parametrize("text", ["private", '{"end_ns": -1}', '{"id": ""}', 7])
def test_a_damaged_attribute_is_refused_only_under_a_flagged_resource(text):
    odd = span({"spanreel.exact": text})
    assert decode_traces(traces(odd), "protobuf").batch.spans[0].attributes == {"spanreel.exact": text}
    with pytest.raises(BadInput, match=r"spanreel\.exact is damaged") as caught:
        decode_traces(traces(odd, resource={"spanreel.exact": "{}"}), "protobuf")
    assert "private" not in str(caught.value)
