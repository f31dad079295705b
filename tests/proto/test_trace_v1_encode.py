import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from msgspec.structs import replace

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
from spanreel.model.run import Run
from spanreel.model.summary import summarize
from spanreel.proto.trace_v1 import decode_bundle, decode_lines, decode_trace
from spanreel.proto.trace_v1_encode import bundle, bundle_lines, run_document
from tests.proto.processed import CAPTURES, captured_runs, processed
from tests.proto.trace_v1_samples import SCHEMA, sample, validate

NOW = 1_800_000_000_000_000_000


def native(document):
    return processed(decode_trace(document, project_id=None, now_ns=NOW))


def exported(records):
    return json.loads(msgspec.json.encode(bundle(summarize(records), records, NOW)))


def imported(document):
    return processed(decode_bundle(document, project_id=None, now_ns=NOW))


def assert_survives(records):
    """Export and import, in both formats, change nothing but the mark that the run was imported."""
    run, copy = summarize(records), imported(exported(records))
    assert summarize(copy) == replace(run, imported=True)
    assert {span.id: span for span in copy.spans} == {span.id: span for span in records.spans}
    assert {loose.id: loose for loose in copy.events} == {loose.id: loose for loose in records.events}
    assert (copy.artifacts, copy.annotations) == (records.artifacts, records.annotations)
    assert any(each.native for each in copy.declarations) == any(each.native for each in records.declarations)
    lines = b"".join(bundle_lines(run, records, NOW)).decode().splitlines()
    [from_lines] = decode_lines(enumerate(map(json.loads, lines)), project_id=None, now_ns=NOW)
    assert processed(from_lines) == copy


def one_of(*choices):
    return st.sampled_from(choices)


def listed(records, most):
    return st.lists(records, max_size=most, unique_by=lambda record: record.id)


in_run = {"project_id": st.just("p"), "run_id": st.just("r/1")}
times = one_of(0, 1, NOW, NOW + 1, NOW + 10**9, MAX_TIME_NS)
span_ids = one_of("a", "b", "c/d", "é")
texts = one_of("", "x", "line\u2028break\0")
attributes = one_of(
    {},
    {"a.b": 1, "a.b.c": 1.0, "big": 2**63 - 1, "nan": {"$double": "NaN"}, "deep": [{"x": None}]},
    {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 3},
    {"tool.name": "search", "session.id": "s", "task.id": "t", "project_id": "other"},
    {"spanreel.turn.user_text": "Hello", "spanreel.turn.response": "Hi", "user.id": "u"},
)
source = {
    "resource": one_of(Resource(), Resource({"n": 1}, "url", 2), Resource({"n": True})),
    "scope": one_of(Scope(), Scope("library", "1", {"k": "v"}, "url", 1)),
}


def events(ids):
    severities, bodies = one_of("info", "error"), one_of(None, "", {"text": "x"})
    return st.builds(Event, texts, times, attributes, ids, severities, bodies, one_of(0, 3))


spans = st.builds(
    Span,
    **in_run,
    **source,
    id=span_ids,
    parent_id=st.none() | span_ids,
    name=one_of("", "agent.run", "tool.call", "chat"),
    start_ns=times,
    end_ns=st.none() | times,
    status=one_of("unset", "ok", "error", "blocked", "odd"),
    attributes=attributes,
    kind=one_of(0, 3),
    flags=one_of(0, 0x301),
    status_message=texts,
    events=st.lists(events(one_of("", "own")), max_size=2),
    links=one_of([], [Link("r2", "s", {"k": 1}, "state", 1, 2)]),
    trace_state=texts,
    dropped_events=one_of(0, 1),
)
declarations = st.builds(
    Declaration,
    **in_run,
    id=span_ids,
    native=st.booleans(),
    status=one_of(None, "running", "ok", "timeout"),
    failure_tag=one_of(None, "mine"),
    model=one_of(None, "gpt-4o"),
    task_id=one_of(None, "t2"),
    input_tokens=one_of(0, 100),
    cache_read_tokens=one_of(0, 500),
    total_cost_micros=one_of(0, 9),
    start_ns=one_of(None, NOW),
    end_ns=one_of(None, NOW + 5),
    attributes=attributes,
    copy_of=one_of(None, "r0"),
)
loose_events = st.builds(
    LooseEvent,
    **in_run,
    **source,
    span_id=st.none() | span_ids,
    event=events(span_ids),
    position=one_of(0, 4),
)
runs = st.builds(
    Batch,
    listed(spans, 4),
    listed(loose_events, 2),
    one_of([], [Artifact("p", "r/1", "f", "a.txt", "text/plain", 0, "ab", {"k": 1}, NOW + 1)]),
    listed(declarations, 2),
    one_of([], [Annotation("p", "r/1", "n", NOW + 1, "good", 0.0, "note", "a", "ada")]),
    one_of([], [Pin("p", "r/1", True)]),
).filter(len)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(runs)
def test_any_run_survives_export_and_import(records):
    assert_survives(processed(records))


@pytest.mark.parametrize("folder", CAPTURES, ids=lambda folder: folder.name)
def test_a_frameworks_run_survives_and_fits_the_schema(folder):
    records = captured_runs(folder)[0]
    assert_survives(records)
    document = exported(records)
    validate(document, "bundle")
    assert GENERATED_ROOT_ID not in {span["id"] for span in exported(imported(document))["spans"]}


def test_the_schema_is_valid_and_takes_the_origins_files():
    Draft202012Validator.check_schema(SCHEMA)
    validate(sample("ingest-request.json"), "trace_request")
    validate(sample("bundle.json"), "bundle")
    validate(sample("bundle-with-artifact.json"), "bundle")
    validate(sample("compare-response.json"), "comparison")
    assert not Draft202012Validator(SCHEMA).is_valid(sample("ingest-request.json"))


def without(document, *names):
    return {name: value for name, value in document.items() if name not in names}


def test_the_sample_request_gets_the_origins_answer():
    ours, theirs = exported(native(sample("ingest-request.json"))), sample("bundle.json")
    assert without(theirs["run"], "created_at", "updated_at").items() <= ours["run"].items()
    for section, differing in (("spans", ("id", "parent_span_id")), ("events", ("id",))):
        for our, their in zip(ours[section], theirs[section], strict=True):
            assert without(their, *differing).items() <= our.items()
    root = GENERATED_ROOT_ID
    assert [span["parent_span_id"] for span in ours["spans"]] == [None, root, "run-blocked-plan", root]
    assert ours == exported(native(sample("ingest-request.json")))


@pytest.mark.parametrize("name", ["bundle.json", "bundle-with-artifact.json"])
def test_the_origins_export_comes_back_out_as_it_went_in(name):
    theirs = sample(name)
    ours = exported(imported(theirs))
    validate(ours, "bundle")
    assert without(theirs["run"], "created_at", "updated_at").items() <= ours["run"].items()
    for section in ("spans", "events", "artifacts"):
        for our, their in zip(ours[section], theirs[section], strict=True):
            assert without(their, "created_at", "duration_ms").items() <= our.items()


def test_every_field_written_is_in_the_schema():
    document = exported(captured_runs(CAPTURES[0].with_name("otel-openai-default"))[0])
    for definition in ("span", "event", "run"):
        for written in document.get(f"{definition}s") or [document["run"]]:
            assert written.keys() <= SCHEMA["$defs"][definition]["properties"].keys()


def test_usage_shows_only_where_the_run_counts_it():
    used = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    agent = {"span_id": "agent", "name": "agent.run", "attributes": used}
    calls = [
        {"parent_span_id": "agent", "name": "gen_ai.request", "attributes": {**used, "model": model}}
        for model in ("gpt-4o", "home-made")
    ]
    agent, priced, unpriced = exported(native({"spans": [agent, *calls]}))["spans"]
    assert (agent["role"], "usage" in agent) == ("agent", False)
    assert (priced["model"], priced["usage"]["input_tokens"], priced["cost_micros"]) == ("gpt-4o", 1000, 3500)
    assert unpriced["cost_micros"] is None


def test_an_edit_to_a_declared_text_counts_and_one_to_a_derived_value_does_not():
    document = exported(native(sample("ingest-request.json")))
    assert "failure_tag" in document["run"]["derived"]
    document["run"] |= {"id": "renamed", "task_id": "other", "failure_tag": "loop"}
    run = summarize(imported(document))
    assert (run.id, run.task_id, run.failure_tag, run.span_count) == ("renamed", "other", "policy_block", 4)


def test_a_run_in_a_list_is_shortened_and_shows_its_status_now():
    run = Run(id="r", project_id="p", user_text="x" * 500, response_text="y" * 200, updated_ns=NOW)
    listed = run_document(run, NOW + 10**12, shorten=True)
    assert (listed["user_text"], listed["response_text"]) == ("x" * 199 + "…", "y" * 200)
    assert (listed["status"], listed["end_ns"]) == ("incomplete", None)
    assert (run_document(run, NOW)["status"], run_document(run, NOW)["user_text"]) == ("running", "x" * 500)


def test_a_run_that_states_no_time_keeps_that_of_its_arrival():
    records = native({"status": "ok"})
    document = bundle(replace(summarize(records), start_ns=NOW - 7, end_ns=NOW - 7), records, NOW)
    assert [(span["start_ns"], span["end_ns"]) for span in document["spans"]] == [(NOW - 7, NOW - 7)]
    assert summarize(imported(document)).start_ns == NOW - 7
