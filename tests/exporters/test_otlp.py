"""The OTLP exporters, against backends that are well, down, misconfigured or choosy."""

import gzip
import pickle
import ssl
import stat
import threading
import time
from contextlib import ExitStack
from email.utils import formatdate
from typing import NamedTuple

import grpc
import pytest
import trustme
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from spanreel.exporters import otlp
from spanreel.exporters.otlp import OtlpGrpcExporter, OtlpHttpExporter
from spanreel.exporters.otlp_grpc import GrpcBackend, GrpcConfig
from spanreel.exporters.otlp_http import HttpBackend, HttpConfig
from spanreel.exporters.queueing import seconds
from spanreel.model.batch import Batch, Declaration, Pin
from spanreel.model.errors import ConfigError, TryAgain
from spanreel.model.facts import Evidence, Facts
from spanreel.proto.otlp_answer import encode_response, encode_status
from spanreel.storage.outbox import Outbox
from tests.exporters.rig import (
    counted,
    eventually,
    grpc_sink,
    http_sink,
    log_record,
    made,
    queued,
    run_id,
    span,
    spans,
    started,
)

QUICK = {"initial_interval": "2ms", "max_interval": "10ms"}
TOKEN = "hush-" + "0123456789"
CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.UNIMPLEMENTED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
}


class Rig(NamedTuple):
    kind: type
    sink: object
    folder: object

    def exporter(self, **config):
        return started(self.kind, self.folder, **{"endpoint": self.sink.url, "retry": QUICK, **config})

    def error(self, status, message=""):
        if self.kind is OtlpGrpcExporter:
            return CODES[status], {}, (message or "larger than max" * (status == 413)).encode()
        return status, {"Content-Type": "application/x-protobuf"}, encode_status("protobuf", 0, message)

    def refuse(self, status, when=lambda request: True, message=""):
        self.sink.answer = lambda request: self.error(status, message) if when(request) else None

    def accept(self):
        self.sink.answer = lambda request: None


@pytest.fixture(params=["http", "grpc"])
def rig(request, tmp_path):
    kind, sink = (OtlpHttpExporter, http_sink) if request.param == "http" else (OtlpGrpcExporter, grpc_sink)
    with sink() as sink:
        yield Rig(kind, sink, tmp_path)


@pytest.fixture(autouse=True)
def _patient_close(monkeypatch):
    """On a busy machine, a request could outlive its exporter and meet the next answer of the test."""
    monkeypatch.setattr(otlp, "_CLOSE_SECONDS", 60)


only_http = pytest.mark.parametrize("rig", ["http"], indirect=True)


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_records_arrive_whole_with_the_headers(rig, compression):
    batch = Batch([span(attributes={"é": ["😀", -1]})], [log_record()], pins=[Pin("p", run_id(1), True)])
    with rig.exporter(headers={"Authorization": TOKEN, "x-id": 0}, compression=compression) as exporter:
        exporter.deliver(pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(exporter.encoder()))(batch))))
        eventually(lambda: counted(exporter, "exported_records") == 3)
    logs, traces = sorted(rig.sink.accepted, key=lambda request: request.signal)
    assert (traces.batch, logs.batch) == (Batch(batch.spans, pins=batch.pins), Batch(events=batch.events))
    assert (traces.headers["authorization"], logs.headers["x-id"]) == (TOKEN, "0")
    assert {stat.S_IMODE(path.stat().st_mode) for path in rig.folder.rglob("*")} == {0o600, 0o700}


def test_cost_and_tags_travel_as_attributes_and_the_batch_stays_as_it_was(rig):
    call = span(1, 1, facts=Facts("llm", cost_picos=200_000, evidence=Evidence("timeout", "status", 3)))
    batch = Batch([call, span(1, 2, facts=Facts("agent", cost_picos=200_000)), span(1, 3)])
    with rig.exporter() as exporter:
        exporter.export(batch)
        eventually(lambda: rig.sink.spans)
    assert [each.attributes for each in rig.sink.spans] == [
        {"spanreel.cost.micros": 0.2, "spanreel.evidence.tag": "timeout", "spanreel.evidence.rule": "status"},
        {"spanreel.cost.subtotal_micros": 0.2},
        {},
    ]
    assert [each.attributes for each in batch.spans] == [{}] * 3


@only_http
@pytest.mark.parametrize(("logs", "declarations"), [(False, []), (True, [Declaration("p", run_id(1), "d")])])
def test_events_stay_on_their_spans_in_a_native_trace_or_without_logs(rig, logs, declarations):
    batch = Batch([span()], [log_record()], declarations=declarations)
    with rig.exporter(logs=logs) as exporter:
        exporter.export(batch)
        eventually(lambda: rig.sink.accepted)
    assert [(request.signal, request.batch) for request in rig.sink.seen] == [("traces", batch)]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500, 503])
def test_a_backend_that_refuses_everything_costs_no_data(rig, status, caplog):
    rig.refuse(status, message=f"no good: {TOKEN}")
    with rig.exporter(headers={"authorization": f"Bearer {TOKEN}"}) as exporter:
        for run in (1, 2, 3):
            exporter.export(spans(run))
        eventually(lambda: len(rig.sink.seen) > 12)
        assert queued(exporter) == 3
        rig.accept()
        eventually(lambda: not queued(exporter))
    assert rig.sink.runs == [1, 2, 3]
    assert "no good" in caplog.text
    assert TOKEN not in caplog.text


@only_http
@pytest.mark.parametrize(
    "answer", [(307, {"Location": "/elsewhere"}, b""), (200, {"Content-Type": "text/html"}, b"<p>Sign in")]
)
def test_a_redirect_or_a_web_page_is_no_success(rig, answer):
    rig.sink.answer = lambda request: answer
    with rig.exporter() as exporter:
        exporter.export(spans(1))
        eventually(lambda: counted(exporter, "export_failures", "no_endpoint") > 2)
        assert queued(exporter) == 1
    assert {request.path for request in rig.sink.seen} == {"/v1/traces"}


@pytest.mark.parametrize(("status", "reason"), [(400, "rejected"), (500, "failed")])
def test_a_request_that_alone_is_refused_is_dropped_and_takes_no_other_with_it(rig, status, reason, caplog):
    rig.refuse(status, lambda request: ("p", run_id(2)) in request.batch.run_keys())
    with rig.exporter(serve=False) as exporter:
        for run in (1, 2, 3):
            exporter.export(spans(run))
        exporter.serve()
        last = 3
        while not counted(exporter, "export_dropped_records", reason):
            exporter.export(spans(last := last + 1))
            eventually(lambda: last in rig.sink.runs)
        eventually(lambda: not queued(exporter))
    assert rig.sink.runs == [1, *range(3, last + 1)]
    assert "1 record(s) are dropped" in caplog.text


def test_partial_success_is_counted_and_not_retried(rig, caplog):
    success = 200 if rig.kind is OtlpHttpExporter else StatusCode.OK
    rig.sink.answer = lambda request: (success, {}, encode_response("traces", "protobuf", 1, "too old"))
    with rig.exporter() as exporter:
        exporter.export(spans(1, 2, 3))
        eventually(lambda: not queued(exporter))
    assert counted(exporter, "export_dropped_records", "partial_success") == 1
    assert (counted(exporter, "exported_records"), len(rig.sink.seen)) == (2, 1)
    assert "too old" in caplog.text


def test_a_request_that_is_too_large_is_split_in_order(rig):
    rig.refuse(413, lambda request: request.size > 2000)
    with rig.exporter(serve=False) as exporter:
        exporter.export(Batch([span(run % 10 + 1, name=f"{run:0300}") for run in range(20)]))
        exporter.export(Batch([span(30, name="x" * 3000), span(31)]))
        exporter.serve()
        last = 31
        while queued(exporter):
            exporter.export(spans(last := last + 1))
            eventually(lambda: last in rig.sink.runs and queued(exporter) < 2)
    assert rig.sink.runs == [*sorted([*range(1, 11)] * 2), *range(31, last + 1)]
    latest = {each.run_id: each.name for each in rig.sink.spans}
    assert [int(latest[run_id(run)]) for run in range(1, 11)] == [*range(10, 20)]
    assert counted(exporter, "export_dropped_records", "too_large") == 1


def test_grpc_s_own_size_limit_splits_too(tmp_path):
    with (
        grpc_sink(options=[("grpc.max_receive_message_length", 4000)]) as sink,
        started(OtlpGrpcExporter, tmp_path, endpoint=sink.url, retry=QUICK) as exporter,
    ):
        exporter.export(Batch([span(run, name="x" * 1000) for run in range(1, 9)]))
        eventually(lambda: not queued(exporter))
    assert sink.runs == [*range(1, 9)]


def test_a_later_copy_waits_for_the_earlier_while_others_pass(rig):
    go = threading.Event()
    rig.sink.answer = lambda request: None if request.batch.spans[0].name != "old" or go.wait(60) else 1 / 0
    with rig.exporter() as exporter:
        exporter.export(Batch([span(1, name="old")]))
        eventually(lambda: rig.sink.seen)
        exporter.export(Batch([span(1, name="new")]))
        exporter.export(Batch([span(1, 2, name="other")]))
        eventually(lambda: rig.sink.accepted)
        go.set()
        eventually(lambda: not queued(exporter))
    assert [each.name for each in rig.sink.spans] == ["other", "old", "new"]


def test_logs_that_a_working_backend_has_no_endpoint_for_are_dropped(rig):
    rig.refuse(404)
    with rig.exporter() as exporter:
        exporter.export(Batch([span()], [log_record()]))
        eventually(lambda: sum(request.signal == "logs" for request in rig.sink.seen) > 3)
        assert queued(exporter, "logs") == 1
        rig.refuse(404, lambda request: request.signal == "logs")
        eventually(lambda: not queued(exporter, "logs") and not queued(exporter))
    assert (rig.sink.runs, counted(exporter, "export_dropped_records", "no_endpoint")) == ([1], 1)


def test_a_full_queue_says_try_again_and_outlives_a_restart(rig):
    rig.refuse(503)
    taken = []
    with (
        rig.exporter(sending_queue={"max_megabytes": 0.02}) as exporter,
        pytest.raises(TryAgain, match="full"),
    ):
        for run in range(1, 100):
            exporter.export(spans(run))
            taken.append(run)
    rig.accept()
    rig.sink.seen.clear()
    with rig.exporter() as exporter:
        eventually(lambda: not queued(exporter))
    assert rig.sink.runs == taken != []
    assert len(rig.sink.accepted) == 1


@only_http
def test_what_a_full_disk_keeps_in_the_queue_is_not_sent_again(rig, monkeypatch):
    def full(*_):
        raise TryAgain("The disk is full.")

    with rig.exporter() as exporter:
        with monkeypatch.context() as patch:
            patch.setattr(Outbox, "remove", full)
            exporter.export(spans(1))
            eventually(lambda: counted(exporter, "export_failures", "local") > 2)
        eventually(lambda: not queued(exporter))
    assert rig.sink.runs == [1]


def test_a_command_that_opens_the_folder_sends_nothing(rig):
    with rig.exporter(serve=False) as exporter:
        exporter.export(spans(1))
    with rig.exporter(serve=False) as exporter:
        assert (queued(exporter), rig.sink.seen) == (1, [])


def test_closing_does_not_wait_for_a_backend_that_hangs(rig, monkeypatch):
    monkeypatch.setattr(otlp, "_CLOSE_SECONDS", 0.1)
    go = threading.Event()
    rig.sink.answer = lambda request: go.wait(100) and None
    with rig.exporter(timeout="10m") as exporter:
        exporter.export(spans(1))
        eventually(lambda: rig.sink.seen)
    assert not rig.sink.accepted
    go.set()
    with rig.exporter(serve=False) as exporter:
        assert queued(exporter) == 1


def test_erased_runs_leave_the_queue_and_its_files(rig):
    rig.refuse(503)
    batch = Batch(
        [span(1, name="private words"), span(2), span(1, project="q")], [log_record(1), log_record(2)]
    )
    with rig.exporter() as exporter:
        entries = exporter.encoder()(batch)
        exporter.deliver(entries)
        eventually(lambda: len(rig.sink.seen) > 2)
        assert b"private words" in gzip.decompress(entries["traces"].body)
        assert "out/a has already sent" in exporter.erase([("p", run_id(1))])
        on_disk = b"".join(path.read_bytes() for path in rig.folder.rglob("*.sqlite*"))
        assert not any(entry.body[-24:] in on_disk for entry in entries.values())
    rig.accept()
    with rig.exporter() as exporter:
        eventually(lambda: not queued(exporter) and not queued(exporter, "logs"))
    arrived = {request.signal: request.batch.run_keys() for request in rig.sink.accepted}
    assert arrived == {"traces": {("p", run_id(2)), ("q", run_id(1))}, "logs": {("p", run_id(2))}}


def one_try(backend):
    backend.open()
    try:
        return backend.send("traces", gzip.compress(b"") if backend.takes_gzip else b"")
    finally:
        backend.close()


@pytest.mark.parametrize(("header", "wait"), [("120", 120), ("soon", 0), ("-5", 0), ("nan", 0), (None, 3600)])
def test_retry_after_is_read_as_seconds_or_a_date(header, wait):
    with http_sink() as sink:
        header = header or formatdate(time.time() + 3600, usegmt=True)
        sink.answer = lambda request: (429, {"Retry-After": header}, b"")
        answer = one_try(HttpBackend(HttpConfig(sink.url)))
    assert (answer.verdict, answer.wait_seconds) == ("unavailable", pytest.approx(wait, rel=0.05))


def test_retry_info_is_read_from_either_trailer():
    info, status = RetryInfo(retry_delay={"seconds": 7, "nanos": 500_000_000}), Status()
    status.details.add().Pack(info)
    with grpc_sink() as sink:
        for name, message in (("google.rpc.retryinfo-bin", info), ("grpc-status-details-bin", status)):
            trailers = {name: message.SerializeToString()}
            sink.answer = lambda request, trailers=trailers: (StatusCode.RESOURCE_EXHAUSTED, trailers, b"")
            answer = one_try(GrpcBackend(GrpcConfig(sink.url)))
            assert (answer.verdict, answer.wait_seconds) == ("unavailable", 7.5)


@pytest.mark.parametrize("kind", [OtlpHttpExporter, OtlpGrpcExporter])
def test_tls_needs_a_trusted_server_and_shows_the_client_s_certificate(kind, tmp_path):
    authority = trustme.CA()
    theirs, ours = authority.issue_cert("127.0.0.1"), authority.issue_cert("client")
    pems = {
        "ca_file": authority.cert_pem,
        "cert_file": ours.cert_chain_pems[0],
        "key_file": ours.private_key_pem,
    }
    tls = {name: str(tmp_path / name) for name in pems}
    for name, pem in pems.items():
        pem.write_to_path(tls[name])
    with ExitStack() as stack:
        if kind is OtlpHttpExporter:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED
            theirs.configure_cert(context)
            authority.configure_trust(context)
            sink = stack.enter_context(http_sink(context))
        else:
            pair = theirs.private_key_pem.bytes(), theirs.cert_chain_pems[0].bytes()
            sink = stack.enter_context(
                grpc_sink(grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True))
            )
        with started(kind, tmp_path, endpoint=sink.url, tls=tls | {"ca_file": None}) as exporter:
            exporter.export(spans(1))
            eventually(lambda: counted(exporter, "export_failures", "unavailable"))
        assert not sink.seen
        with started(kind, tmp_path, endpoint=sink.url, tls=tls):
            assert eventually(lambda: sink.runs) == [1]


@only_http
@pytest.mark.parametrize(
    ("given", "path"),
    [("/", "/v1/traces"), ("/otel?a=b", "/otel/v1/traces?a=b"), ("/v1/traces", "/v1/traces")],
)
def test_the_signal_s_path_is_added_once(rig, given, path):
    with rig.exporter(endpoint=rig.sink.url + given) as exporter:
        exporter.export(spans(1))
        assert eventually(lambda: rig.sink.seen)[0].path == path


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        (OtlpHttpExporter, {"endpoint": ""}, "endpoint is missing"),
        (OtlpHttpExporter, {"endpoint": "localhost:4318"}, "like https://"),
        (OtlpHttpExporter, {"endpoint": f"https://me:{TOKEN}@localhost:port"}, "not an address"),
        (OtlpHttpExporter, {"headers": {"key": f"{TOKEN}\nx: y"}}, "headers.key"),
        (OtlpHttpExporter, {"headers": {f"key={TOKEN}": ""}}, "a name may hold"),
        (OtlpHttpExporter, {"headers": {"Content-Type": "a"}}, "sets this one itself"),
        (OtlpHttpExporter, {"timeout": "ten"}, "timeout is not a duration"),
        (OtlpHttpExporter, {"tls": {"ca_file": "/absent.pem"}}, "tls.ca_file: No such file"),
        (OtlpHttpExporter, {"tls": {"ca_file": __file__}}, "not PEM"),
        (OtlpHttpExporter, {"tls": {"cert_file": __file__}}, "go together"),
        (OtlpGrpcExporter, {"tls": {"insecure": True}}, "Remove one"),
        (OtlpGrpcExporter, {"endpoint": "http://localhost:1", "tls": {"ca_file": "a"}}, "not encrypted"),
        (OtlpGrpcExporter, {"endpoint": "localhost"}, "no port"),
        (OtlpGrpcExporter, {"endpoint": "http://localhost:1/v1/traces"}, "Try otlp_http"),
    ],
)
def test_a_bad_setting_is_named_and_never_quoted(kind, config, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as caught:
        made(kind, tmp_path, **{"endpoint": "https://localhost:1", **config})
    assert TOKEN not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_durations_are_seconds_or_text():
    assert [seconds(each, "") for each in (2, "2", "500ms", "1m30s", "1.5 h")] == [2, 2, 0.5, 90, 5400]
    for bad in (0, float("nan"), "", "-1s", "1d", "5 minutes"):
        with pytest.raises(ConfigError):
            seconds(bad, "")
