import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.batch import GENERATED_ROOT_ID, MAX_TIME_NS
from spanreel.model.errors import BadInput
from spanreel.proto.trace_v1 import decode_bundle, decode_events, decode_lines, decode_span, decode_trace
from spanreel.proto.trace_v1_wire import WireArtifact, WireEvent, WireSpan, WireTrace
from tests.proto.trace_v1_samples import sample, sample_lines

NOW = 1_800_000_000_000_000_000
NEW_YEAR = 1_798_761_600_000_000_000


def trace(document, project_id=None, now_ns=NOW, **more):
    return decode_trace(document, project_id=project_id, now_ns=now_ns, **more)


def one_span(**fields):
    return trace({"spans": [fields]}).spans[0]


def imported(document):
    return decode_bundle(document, project_id=None, now_ns=NOW)


def runs_of(lines):
    return list(decode_lines(enumerate(lines, 1), project_id=None, now_ns=NOW))


def test_the_sample_request_becomes_records():
    batch = trace(sample("ingest-request.json"))
    [declared] = batch.declarations
    assert (declared.project_id, declared.run_id, declared.status) == ("shop", "run-blocked", "blocked")
    assert (declared.input_tokens, declared.output_tokens, declared.total_cost_micros) == (1200, 300, 2100)
    assert [(span.id, span.parent_id, span.status) for span in batch.spans] == [
        ("run-blocked-plan", None, "ok"),
        ("run-blocked-read", "run-blocked-plan", "ok"),
        ("run-blocked-rm", None, "blocked"),
    ]
    assert batch.spans[0].start_ns == NEW_YEAR + 1
    assert batch.spans[1].events[0].attributes == {"path": "données/café.py", "lines": 3}
    assert batch.spans[2].events[0].severity == "warning"


def test_an_empty_document_is_a_new_run_each_time():
    first, second = trace({}), trace({})
    assert len(first) == len(first.declarations) == 1
    assert first.declarations[0].native
    assert first.declarations[0].run_id != second.declarations[0].run_id


def test_a_timed_document_without_an_id_is_the_same_run_each_time():
    document = {"spans": [{"start_ns": NEW_YEAR}]}
    assert trace(document).run_keys() == trace(document, now_ns=NOW + 1).run_keys()
    assert trace(document).run_keys() != trace({"spans": [{"start_ns": NEW_YEAR + 1}]}).run_keys()


def test_a_retry_has_the_same_ids_although_its_times_are_new():
    document = {"trace_id": "r", "spans": [{}, {}], "events": [{}, {}], "artifacts": [{}, {}]}
    first, retry = trace(document), trace(document, now_ns=NOW + 10**9)
    assert [record.id for record in first] == [record.id for record in retry]
    assert len({record.id for record in first}) == 7
    assert first.spans[0].start_ns == NOW < first.spans[1].start_ns < retry.spans[0].start_ns


def test_the_project_is_the_headers_then_the_documents_then_the_default():
    def project(document, **given):
        return {record.project_id for record in trace({"spans": [{}], **document}, **given)}

    both = {"project_id": "body", "attributes": {"project_id": "attribute"}}
    assert project(both, project_id="header") == {"header"}
    assert project(both) == {"body"}
    assert project({"attributes": both["attributes"]}) == {"attribute"}
    assert project({}, default_project="only") == {"only"}


def test_run_fields_may_come_inside_its_attributes():
    attributes = {"task_id": 7, "agent_name": "coder", "model": "m", "project_id": ["not text"]}
    [declared] = trace({"attributes": attributes}).declarations
    assert (declared.task_id, declared.agent_name, declared.model) == ("7", "coder", "m")
    assert (declared.project_id, declared.attributes) == ("default", attributes)
    assert trace({"attributes": {"task.id": "t"}}).declarations[0].task_id == "t"


def test_null_zero_and_empty_declare_nothing():
    nulls = dict.fromkeys(WireTrace.__struct_fields__)
    zeros = {"status": "", "input_tokens": 0, "start_ns": 0, "end_ns": 0, "pinned": False}
    assert trace(nulls | {"trace_id": "r"}) == trace(zeros | {"trace_id": "r"}) == trace({"trace_id": "r"})


@pytest.mark.parametrize(
    ("written", "read"), [("OK", "ok"), ("success", "ok"), ("Error", "error"), ("Gave Up", "Gave Up")]
)
def test_common_spellings_of_a_status_are_understood(written, read):
    batch = trace({"status": written, "spans": [{"status": written}]})
    assert batch.declarations[0].status == batch.spans[0].status == read


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (str(NEW_YEAR + 1), NEW_YEAR + 1),
        (float(NEW_YEAR), NEW_YEAR),
        ("2027-01-01T00:00:00", NEW_YEAR),
        ("2027-01-01T00:00:00.123456789Z", NEW_YEAR + 123_456_789),
        ("2027-01-01T01:00:00.1234567+01:00", NEW_YEAR + 123_456_700),
        (MAX_TIME_NS, MAX_TIME_NS),
    ],
)
def test_a_time_is_nanoseconds_or_iso_text(written, expected):
    assert one_span(start_ns=written).start_ns == one_span(start_at=written).start_ns == expected


def test_a_duration_supplies_the_missing_end_or_start():
    assert one_span(start_ns=NEW_YEAR, duration_ms=1.5).end_ns == NEW_YEAR + 1_500_000
    assert one_span(end_ns=NEW_YEAR, duration_ms=2).start_ns == NEW_YEAR - 2_000_000
    assert one_span(start_ns=NEW_YEAR).end_ns is None


def test_records_without_times_do_not_stretch_an_old_run_to_the_present():
    batch = trace({"spans": [{"events": [{}]}, {"start_ns": NEW_YEAR}], "events": [{}]})
    assert batch.spans[0].start_ns == batch.spans[0].events[0].time_ns == NEW_YEAR
    assert batch.events[0].event.time_ns == NEW_YEAR


@pytest.mark.parametrize(
    ("document", "place"),
    [
        ([], "got `array`"),
        ({"spans": {}}, "$.spans"),
        ({"spans": [{}, "secret"]}, "$.spans[1]"),
        ({"spans": [{"attributes": "secret"}]}, "$.spans[0].attributes"),
        ({"spans": [{"start_ns": True}]}, "$.spans[0].start_ns"),
        ({"spans": [{}, {"end_ns": MAX_TIME_NS + 1}]}, "$.spans[1].end_ns"),
        ({"spans": [{"events": [{}, {"timestamp": "secret"}]}]}, "$.spans[0].events[1].timestamp"),
        ({"start_ns": -1}, "$.start_ns"),
        ({"end_at": "1969-12-31"}, "$.end_at"),
        ({"input_tokens": "secret"}, "$.input_tokens"),
        ({"total_cost_micros": -1}, "$.total_cost_micros"),
        ({"duration_ms": "nan"}, "$.duration_ms"),
        ({"artifacts": [{"size": 2**63}]}, "$.artifacts[0].size"),
        ({"trace_id": "secret" * 43}, "<= 256 - at `$.trace_id`"),
        ({"attributes": {"project_id": "secret" * 43}}, "256"),
        ({"run": {}, "spans": []}, "/api/v1/runs/import"),
        ({"resourceSpans": []}, "/v1/traces"),
    ],
)
def test_bad_input_is_named_by_place_and_never_quoted(document, place):
    with pytest.raises(BadInput) as refusal:
        trace(document)
    assert place in str(refusal.value)
    assert "secret" not in str(refusal.value)


odd = st.sampled_from([None, True, -1, 0, 1, 2**63 - 1, 2**70, 1.5, 1e308, "", "x", "7", "inf", [], {}, [{}]])


def objects(shape):
    return st.dictionaries(st.sampled_from(shape.__struct_fields__), odd, max_size=2)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(objects(WireTrace), objects(WireSpan), objects(WireEvent), objects(WireArtifact))
def test_any_document_is_refused_or_has_times_in_range(top, span, event, artifact):
    records = {"spans": [{}, {"events": [event], **span}], "events": [event], "artifacts": [artifact]}
    for decode, document in ((trace, records | top), (imported, {"run": top, **records})):
        try:
            batch = decode(document)
        except BadInput:
            continue
        times = [time for span in batch.spans for time in (span.start_ns, span.end_ns or 0)]
        times += [loose.event.time_ns for loose in batch.events]
        assert all(type(time) is int and 0 <= time <= MAX_TIME_NS for time in times)


def test_an_id_may_hold_any_characters():
    name = "a/b c?#\0é" + "x" * 247
    assert one_span(span_id=name).id == name


def test_the_generated_root_is_never_stored():
    root = {"span_id": GENERATED_ROOT_ID, "events": [{"name": "on root"}]}
    batch = trace({"spans": [root, {"span_id": "a", "parent_span_id": GENERATED_ROOT_ID}]})
    assert [(span.id, span.parent_id) for span in batch.spans] == [("a", None)]
    assert [(loose.span_id, loose.event.name) for loose in batch.events] == [(None, "on root")]
    with pytest.raises(BadInput, match="reserved"):
        decode_span({"trace_id": "r", **root}, project_id="p", now_ns=NOW)


def test_an_event_that_names_another_span_goes_to_that_span():
    batch = trace({"spans": [{"span_id": "a", "events": [{"span_id": "a"}, {"span_id": "b"}]}]})
    assert len(batch.spans[0].events) == 1
    assert [loose.span_id for loose in batch.events] == ["b"]


def test_one_span_and_a_batch_of_events_join_their_run():
    [span] = decode_span({"trace_id": "r", "name": "late"}, project_id="p", now_ns=NOW)
    assert (span.project_id, span.run_id, span.name, span.start_ns) == ("p", "r", "late", NOW)
    events = [{"event_id": "e", "span_id": "s"}, {"name": "note"}]
    first, second = decode_events({"trace_id": "r", "events": events}, project_id="p", now_ns=NOW)
    assert (first.id, first.span_id, first.event.name) == ("e", "s", "event")
    assert (second.span_id, second.position, second.event.time_ns) == (None, 1, NOW)


@pytest.mark.parametrize("decode", [decode_span, decode_events])
def test_a_span_or_events_must_name_their_run(decode):
    with pytest.raises(BadInput, match="trace_id"):
        decode({"events": []}, project_id="p", now_ns=NOW)


def test_the_origins_bundle_keeps_its_root_events_and_artifact():
    batch = imported(sample("bundle-with-artifact.json"))
    assert [(span.name, len(span.events)) for span in batch.spans] == [
        ("gen_ai.request", 1),
        ("tool.call", 1),
        ("agent.run", 0),
    ]
    assert batch.spans[2].end_ns is None
    [artifact], [declared] = batch.artifacts, batch.declarations
    assert (artifact.path, artifact.size, artifact.created_ns) == (
        "reports/out.xml",
        412,
        1798892750670710000,
    )
    assert (declared.status, declared.total_cost_micros, declared.imported) == ("ok", 2100, True)


def test_lines_give_the_same_run_as_the_bundle_wherever_the_run_line_is():
    run, *records = sample_lines("bundle.jsonl")
    assert runs_of([run, *records]) == runs_of([*records, run]) == [imported(sample("bundle.json"))]


def test_lines_may_hold_many_runs_and_each_is_given_before_the_next_is_read():
    def lines():
        for run_id in "abc":
            read.append(run_id)
            yield 1, {"record_type": "run", "id": run_id}
            yield 2, {"record_type": "span", "trace_id": run_id}

    read = []
    runs = decode_lines(lines(), project_id="other", now_ns=NOW)
    assert next(runs).run_keys() == {("other", "a")}
    assert read == ["a", "b"]
    assert [len(batch.spans) for batch in runs] == [1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("text", "record_type"),
        ({"record_type": ["span"]}, "record_type"),
        ({"record_type": "span", "trace_id": "absent"}, "no `run` line"),
        ({"record_type": "span", "name": 1}, "name"),
        ({"record_type": "event", "timestamp_ns": -1}, "timestamp_ns"),
        ({"record_type": "run", "pinned": []}, "pinned"),
    ],
)
def test_a_bad_line_is_refused_by_number(line, cause):
    with pytest.raises(BadInput, match=f"^Line 2: .*{cause}"):
        runs_of([{"record_type": "run", "id": "r"}, line])


@pytest.mark.parametrize(
    ("document", "cause"), [({"spans": []}, "`run`"), ({"run": {}, "schema_version": "trace.v2"}, "version")]
)
def test_what_is_no_bundle_is_refused(document, cause):
    with pytest.raises(BadInput, match=cause):
        imported(document)
