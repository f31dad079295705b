"""Reading files of traces: every kind, as people save them, in pieces, and bad ones."""

import gzip
import io
import json
import tarfile
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.settings import Limits
from spanreel.proto import json_stream, otlp_pieces, trace_files
from spanreel.proto.json_stream import JsonStream
from spanreel.proto.trace_documents import DocumentReader, Skipped
from spanreel.proto.trace_files import TraceFile
from tests.service.files import SAMPLES, START, lines, logs_request, otlp_span, spans_request

KINDS = ("bundle.json", "bundle.jsonl", "ingest-request.json", "export-otel.json")
ONE_SPAN = spans_request(otlp_span(1, 1))


def parts(content, limits=Limits(), skipped=None):
    skipped = skipped or Skipped()
    documents = TraceFile(limits, skipped.notices).documents(io.BytesIO(content).read)
    return [part for each in documents for part in DocumentReader(None, limits, START, skipped).parts(each)]


def records(content, **options):
    return [record for part in parts(content, **options) for record in part.batch]


def archive(**files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def reindented(text, name):
    documents = text.splitlines() if name.endswith("l") else [text]
    return "\n".join(json.dumps(json.loads(each), indent="\t", ensure_ascii=False) for each in documents)


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "tar.gz": lambda text: gzip.compress(archive(**{"._a": b"\0\5", "a": gzip.compress(text.encode())})),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name, how):
    clean = (SAMPLES / name).read_bytes()
    assert len(records(clean)) >= 4
    assert records(SAVED[how](reindented(clean.decode(), name))) == records(clean)


def test_files_of_every_kind_can_be_joined_or_listed_in_an_array():
    files = [(SAMPLES / name).read_bytes() for name in KINDS]
    expected = [record for file in files for record in records(file)]
    assert records(b"".join(b"\xef\xbb\xbf" + file for file in files)) == expected
    files[1] = b",".join(files[1].splitlines())
    assert records(b"[" + b",".join(files) + b"]") == expected


@pytest.mark.parametrize("wrapper", ["trace", "result"])
def test_the_answers_of_tempo_and_jaeger_are_unwrapped(wrapper):
    assert records(lines({wrapper: ONE_SPAN})) == records(lines(ONE_SPAN))


def test_tempo_names_are_read():
    tempo = {"batches": [{"instrumentationLibrarySpans": [{"spans": [otlp_span(1, 1)]}]}]}
    assert records(lines(tempo)) == records(lines(ONE_SPAN))


def test_metrics_and_logs_without_a_trace_are_counted():
    skipped = Skipped()
    content = lines(
        {"resourceMetrics": [{}]}, {}, logs_request(0, 0, "x"), ONE_SPAN | logs_request(1, 1, "y")
    )
    assert [(p.kind, len(p.batch)) for p in parts(content, skipped=skipped) if p.batch] == [
        ("records", 1),
        ("logs", 1),
    ]
    assert (skipped.metric_batches, skipped.log_records) == (1, 1)


def test_nan_and_half_a_surrogate_pair_are_read_as_over_http():
    content = rb'{"trace_id": "t", "spans": [{"attributes": {"a": NaN, "b": "\ud83d"}}]}' + b"\n"
    first, second = parts(content * 2)
    assert first.batch.spans[0].attributes == {"a": {"$double": "NaN"}, "b": "\ufffd"}
    assert second.place == "Line 2"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"resourceSpans": [{"private', "ends in the middle"),
        (b'{"resourceSpans": [private]}\n{}', "not valid JSON: expecting value"),
        (
            b'{"trace_id": "t", "spans": [],}',
            "not valid JSON: (expecting property name|illegal trailing comma)",
        ),
        (b"private text", "expected a JSON object"),
        (b'[{"trace_id": "t"} {}]', "expecting ','"),
        (b'{"private": 1}', "holds no traces"),
        (b'[{"traceId": "1", "id": "2", "name": "private"}]', "holds no traces"),
        (b'{"traceID": "1", "spans": [{"operationName": "private"}]}', "holds no traces"),
        (b'{"run": {"id": ["private"]}}', r"\$.run.id"),
        (b'{"record_type": "span", "trace_id": "private"}', "no `run` line"),
        (lines(spans_request(otlp_span(0, 1))), "1 span is bad: the trace id"),
        ('{"trace_id": "privaté"}'.encode("cp1252"), "not UTF-8"),
        (b'{"trace_id": "t", "attributes": ' + b"[" * 90 + b"]" * 90 + b"}", "nested"),
        (b'{"trace_id": "t", "attributes": ' + b"[" * 100_000, "nested"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(bad, cause):
    with pytest.raises(BadInput, match=f"^Line 4: .*{cause}") as caught:
        parts(lines(ONE_SPAN, ONE_SPAN) + b"\r\n" + bad)
    assert "privat" not in str(caught.value)


def test_a_syntax_error_in_a_pretty_file_names_its_own_line():
    pretty = json.dumps(ONE_SPAN, indent=1).splitlines()
    pretty[8] = pretty[8].rstrip(",")
    with pytest.raises(BadInput, match=r"^b\.json: Line 10: not valid JSON: expecting ','"):
        parts(archive(**{"a.json": lines(ONE_SPAN), "b.json": "\n".join(pretty).encode()}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(lines(ONE_SPAN))[:-9], "damaged or cut off"),
        (archive(a=lines(ONE_SPAN), b=lines(ONE_SPAN) * 9)[:2000], "damaged or cut off"),
        (b"PK\x03\x04 and so on", "ZIP"),
    ],
)
def test_a_bad_container_is_named(content, cause):
    with pytest.raises(BadInput, match=cause):
        parts(content)


@pytest.mark.parametrize("name", ["bundle.json", "bundle.jsonl"])
def test_a_run_that_is_too_large_to_hold_is_refused(name):
    with pytest.raises(LimitExceeded, match=r"Line 1: .* 1,600 bytes"):
        parts((SAMPLES / name).read_bytes(), Limits(max_request_bytes=100))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(json_stream, "_READ_CHARACTERS", 256)
    for module in (otlp_pieces, trace_files):
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)


def large_request(spans=40):
    """Its resource, scope and schema come after the lists that they describe."""
    scope = {"spans": [otlp_span(1, n + 1) for n in range(spans)], "scope": {"name": "s"}, "schemaUrl": "u"}
    resource = {"attributes": [{"key": "project.id", "value": {"stringValue": "shop"}}]}
    group = {"scopeSpans": [scope, {"spans": [otlp_span(2, 1)]}], "resource": resource}
    return {"resourceSpans": [*ONE_SPAN["resourceSpans"], group], **logs_request(1, 1, "x")}


def test_a_large_otlp_document_is_read_in_pieces_with_the_same_result(request):
    content = json.dumps(large_request(), indent=1).encode()
    whole = records(content)
    request.getfixturevalue("small_pieces")
    assert max(len(part.batch) for part in parts(content)) < 10
    assert records(content) == whole


@pytest.mark.usefixtures("small_pieces")
def test_what_comes_too_long_after_its_spans_is_not_lost_silently():
    document, limits, skipped = large_request(), Limits(max_request_bytes=2000), Skipped()
    with pytest.raises(LimitExceeded, match="a resource or scope comes after"):
        parts(lines(document), limits)
    group = document["resourceSpans"][1]
    del group["resource"], group["scopeSpans"][0]["scope"]
    assert len(records(lines(document), limits=limits, skipped=skipped)) == 43
    assert skipped.notices == {otlp_pieces.LATE_SCHEMA_URL}


@pytest.mark.usefixtures("small_pieces")
def test_little_of_a_large_document_is_read_before_its_first_spans_are_given():
    file = io.BytesIO(lines(spans_request(*(otlp_span(1, n + 1) for n in range(10_000)))))
    next(TraceFile(Limits(max_request_bytes=2000), set()).documents(file.read))
    assert file.tell() < len(file.getvalue()) / 4


def test_lines_are_numbered_alike_whether_or_not_each_holds_one_value():
    one = lines(ONE_SPAN)
    content = (
        one + b"\n  " + one + one.strip() + one + json.dumps(ONE_SPAN, indent=1).encode() + b"\n" + one * 2
    )
    last = content.count(b"\n")
    assert [part.place for part in parts(content)] == [f"Line {n}" for n in (1, 3, 4, 4, 5, last - 1, last)]


def test_a_run_of_many_lines_names_the_one_at_fault():
    spans = [{"record_type": "span", "id": f"s{number}"} for number in range(200)]
    spans[150]["attributes"] = json.loads('{"a":' * 90 + "1" + "}" * 90)
    with pytest.raises(LimitExceeded, match=r"^Line 152: .*nested"):
        parts(lines({"record_type": "run", "id": "r"}, *spans))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('a"\\é😀\n\ud83d', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('k"', max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(values, max_size=4), st.integers(1, 9), st.sampled_from([None, 1]))
def test_values_are_cut_at_the_same_places_wherever_the_reads_end(items, step, indent):
    content = json.dumps(items, indent=indent).encode()
    with mock.patch.object(json_stream, "_READ_CHARACTERS", step):
        stream = JsonStream(content[:4], io.BufferedReader(io.BytesIO(content)), 10**6)
        cut = [json.loads(stream.value()) for _ in stream.items()]
        assert (stream.peek(), stream.line) == (b"", content.count(b"\n") + 1)
    assert json.dumps(cut) == json.dumps(items)


objects = st.recursive(
    st.fixed_dictionaries({"k": values}),
    lambda inner: st.fixed_dictionaries({"k": st.lists(inner, max_size=3)}),
    max_leaves=4,
)


@settings(max_examples=100)
@given(st.lists(objects, max_size=8), st.integers(1, 120), st.sampled_from([None, 1]))
def test_items_that_are_taken_several_at_a_time_are_the_same_items(items, size, indent):
    """Inner objects, and those of the next array, start just as the items do."""
    content = json.dumps([items, items], indent=indent).encode()
    with mock.patch.object(json_stream, "_READ_CHARACTERS", 7):
        stream = JsonStream(content[:4], io.BufferedReader(io.BytesIO(content)), 10**6)
        cut = [
            b",".join(stream.several(size) or stream.value() for _ in stream.items()) for _ in stream.items()
        ]
        assert (stream.peek(), stream.line) == (b"", content.count(b"\n") + 1)
    assert [json.dumps(json.loads(b"[%s]" % text)) for text in cut] == [json.dumps(items)] * 2
