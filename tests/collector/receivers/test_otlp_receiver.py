import gc
import gzip
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from werkzeug.test import Client

from spanreel.collector.access import Access, Key, digest
from spanreel.collector.admission import Admission
from spanreel.model.errors import ConfigError, PartlyRefused, TryAgain
from spanreel.model.settings import Limits
from tests.collector.otlp_rig import METHODS, Rig, certificate, running
from tests.proto.otlp_bodies import encoded, log, logs, span, traces

GRPC, HTTP = "OTLP/gRPC", "OTLP/HTTP"
each_protocol = pytest.mark.parametrize("protocol", [GRPC, HTTP])
Code = grpc.StatusCode


@pytest.fixture
def rig():
    with running() as rig:
        yield rig


def send(rig, protocol, body, signal="traces", headers=()):
    """The gRPC status, which HTTP errors carry too, and the response or the error's message."""
    if protocol == GRPC:
        try:
            return Code.OK, rig.call(body, signal, headers)
        except grpc.RpcError as error:
            return error.code(), error.details()
    response = rig.post(body, path=f"/v1/{signal}", headers=headers)
    assert response.headers["Content-Type"] == "application/x-protobuf"
    if response.status == 200:
        return Code.OK, response.body
    status = Status.FromString(response.body)
    return next(code for code in Code if code.value[0] == status.code), status.message


def export_with(exporter, text="hello"):
    finished = (
        TracerProvider(shutdown_on_exit=False).get_tracer("test").start_span("chat", attributes={"a": text})
    )
    finished.end()
    try:
        return exporter.export([finished])
    finally:
        exporter.shutdown()


EXPORTERS = {
    "grpc": lambda rig: GrpcExporter(rig.grpc.url()),
    "grpc gzip": lambda rig: GrpcExporter(rig.grpc.url(), compression=grpc.Compression.Gzip),
    "http": lambda rig: HttpExporter(f"{rig.http.url()}/v1/traces"),
    "http gzip": lambda rig: HttpExporter(f"{rig.http.url()}/v1/traces", compression=Compression.Gzip),
    "http deflate": lambda rig: HttpExporter(f"{rig.http.url()}/v1/traces", compression=Compression.Deflate),
    "langfuse": lambda rig: HttpExporter(f"{rig.http.url()}/api/public/otel/v1/traces"),
}


@pytest.mark.parametrize("name", EXPORTERS)
def test_the_sdk_exporters_deliver_a_large_attribute_whole(rig, name):
    text = "é" * 3_000_000
    assert export_with(EXPORTERS[name](rig), text) is SpanExportResult.SUCCESS
    assert [each.attributes["a"] == text for each in rig.stored.spans] == [True]
    assert (list(rig.counts.values()), rig.refusals) == ([1], [])


@pytest.mark.parametrize(("name", "failure"), [("grpc", TryAgain("Busy.")), ("http", OSError(28, "Full"))])
def test_the_sdk_exporters_retry_what_may_pass(rig, name, failure):
    rig.failures.append(failure)
    assert export_with(EXPORTERS[name](rig)) is SpanExportResult.SUCCESS
    assert (len(rig.stored), [code for _, code, _, _ in rig.refusals]) == (1, ["unavailable"])


@each_protocol
def test_the_answer_waits_for_the_pipeline(rig, protocol):
    rig.gate.clear()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(send, rig, protocol, traces(span()))
        assert rig.entered.wait(20) and not answer.done()
        rig.gate.set()
        assert answer.result() == (Code.OK, b"")


@each_protocol
def test_an_empty_request_succeeds_and_garbage_does_not(rig, protocol):
    assert send(rig, protocol, b"") == (Code.OK, b"")
    code, message = send(rig, protocol, b"garbage")
    assert code is Code.INVALID_ARGUMENT
    assert rig.refusals == [(protocol, "bad_input", message, None)]
    assert not rig.entered.is_set()


@each_protocol
def test_bad_ids_and_refused_runs_add_up_to_a_partial_success(rig, protocol):
    rig.failures.append(PartlyRefused("A run is full.", 2))
    _, body = send(rig, protocol, traces(span(), span(), span(), span(span_id=b"1")))
    partial = ExportTraceServiceResponse.FromString(body).partial_success
    assert partial.rejected_spans == 3
    assert "span id" in partial.error_message and "A run is full." in partial.error_message
    assert rig.counts == {("accepted_spans", protocol): 1, ("refused_spans", protocol): 3}
    assert rig.refusals == [(protocol, "not_kept", partial.error_message, "default")]


@each_protocol
def test_logs_join_their_runs_and_the_rest_is_said_not_to_be_kept(rig, protocol):
    _, body = send(rig, protocol, logs(log(), log(trace_id=b"")), "logs")
    assert ExportLogsServiceResponse.FromString(body).partial_success.rejected_log_records == 1
    scopes = [{"metrics": [{"gauge": {"data_points": [{}, {}]}}]}]
    _, body = send(
        rig,
        protocol,
        encoded(MetricsData(resource_metrics=[{"scope_metrics": scopes}]), "protobuf"),
        "metrics",
    )
    partial = ExportMetricsServiceResponse.FromString(body).partial_success
    assert partial.rejected_data_points == 2 and "not kept" in partial.error_message
    assert (len(rig.stored.events), len(rig.refusals), rig.counts) == (1, 2, {})


@each_protocol
def test_a_fault_in_the_pipeline_is_permanent_and_logged_without_content(rig, protocol, caplog):
    rig.failures.append(KeyError("private"))
    code, message = send(rig, protocol, traces(span()))
    assert code is Code.INTERNAL and "KeyError" in caplog.text
    assert "private" not in caplog.text + message + str(rig.refusals)
    assert rig.counts == {("refused_spans", protocol): 1}


def test_json_is_answered_in_json(rig):
    def post(body, **options):
        response = rig.post(body, "Application/JSON; charset=utf-8", **options)
        assert response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(response.body)

    body = gzip.compress(traces(span(), encoding="json"))
    assert post(iter([body[:9], body[9:]]), headers={"Content-Encoding": "gzip"}) == (200, {})
    status, partial = post(traces(span(span_id=b"1"), encoding="json"))
    assert (status, partial["partialSuccess"]["rejectedSpans"]) == (200, "1")
    status, error = post(b"{")
    assert status == 400 and "line 1" in error["message"]
    assert len(rig.stored) == 1


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"content_type": "text/plain"}, 415),
        ({"path": "/"}, 404),
        ({"method": "PUT"}, 405),
        ({"headers": {"Origin": "https://elsewhere.example"}}, 403),
        ({"headers": {"X-Forwarded-For": "192.0.2.1"}}, 403),
    ],
)
def test_other_http_requests_store_nothing(rig, options, status):
    assert rig.post(traces(span()), **options).status == status
    assert not rig.stored


@pytest.mark.parametrize("compressed", [False, True])
def test_a_request_past_the_size_limit_is_refused_and_reported(compressed):
    body = traces(span({"a": "x" * 100_000}))
    with running(limits=Limits(max_request_bytes=50_000)) as rig:
        headers = {"Content-Encoding": "gzip"} if compressed else {}
        assert rig.post(gzip.compress(body) if compressed else body, headers=headers).status == 413
        with pytest.raises(grpc.RpcError) as caught:
            rig.call(body, compression=grpc.Compression.Gzip if compressed else None)
        assert caught.value.code() is Code.RESOURCE_EXHAUSTED
        assert rig.refused_twice.wait(20)
    assert all("limits.max_request_bytes" in message for _, _, message, _ in rig.refusals)


@each_protocol
def test_a_full_server_answers_try_again(protocol):
    admission = Admission(10, wait_seconds=0.01)
    with running(admission=admission) as rig:
        with admission.hold(10):
            assert send(rig, protocol, traces(span()))[0] is Code.UNAVAILABLE
        assert send(rig, protocol, traces(span()))[0] is Code.OK


def test_grpc_calls_that_never_send_their_message_give_way(rig):
    done = threading.Event()

    def never():
        done.wait(30)
        yield b""

    with grpc.insecure_channel(str(rig.grpc)) as channel:
        stalled = [channel.stream_unary(METHODS["traces"]).future(never()) for _ in range(12)]
        try:
            assert export_with(EXPORTERS["grpc"](rig)) is SpanExportResult.SUCCESS
        finally:
            done.set()
            for call in stalled:
                call.cancel()


KEYS = Access(
    Key(name, digest(name), scopes, projects)
    for name, scopes, projects in [
        ("shop", ("traces:write",), ("shop",)),
        ("two", ("traces:write",), ("shop", "bank")),
        ("reader", ("agents:read",), None),
    ]
)


@each_protocol
@pytest.mark.parametrize(
    ("key", "header", "named", "code", "stored"),
    [
        ("", "", [""], Code.UNAUTHENTICATED, []),
        ("reader", "", [""], Code.PERMISSION_DENIED, []),
        ("shop", "", ["", "shop"], Code.OK, ["shop", "shop"]),
        ("shop", "", ["shop", "bank"], Code.PERMISSION_DENIED, []),
        ("shop", "bank", ["shop"], Code.PERMISSION_DENIED, []),
        ("two", "", [""], Code.PERMISSION_DENIED, []),
        ("two", "bank", ["other"], Code.OK, ["bank"]),
    ],
)
def test_a_key_writes_only_to_its_projects(protocol, key, header, named, code, stored):
    body = b"".join(traces(span(), resource={"project.id": name}) for name in named)
    with running(access=KEYS) as rig:
        headers = {"authorization": f"Bearer {key}".strip(), "x-spanreel-project": header}
        assert send(rig, protocol, body, headers=headers)[0] is code
    assert [each.project_id for each in rig.stored] == stored
    assert len(rig.refusals) == (code is not Code.OK)


def test_both_protocols_speak_tls(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # They would outrank the exporter's own file.
        monkeypatch.delenv(name, raising=False)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with running(tls=certificate(authority, tmp_path)) as rig:
        export_with(
            GrpcExporter(
                rig.grpc.url(True), credentials=grpc.ssl_channel_credentials(authority.cert_pem.bytes())
            )
        )
        export_with(HttpExporter(f"{rig.http.url(True)}/v1/traces", str(tmp_path / "ca.pem")))
    assert len(rig.stored) == 2


def test_web_routes_serve_the_same_paths_wherever_they_are_mounted():
    rig = Rig()
    routes = rig.receiver.web_routes()
    for path, body in (("/v1/traces", traces(span())), ("/v1/logs", logs(log()))):
        assert (
            Client(routes[path]).post("/", data=body, content_type="application/x-protobuf").status_code
            == 200
        )
    assert (len(rig.stored.spans), len(rig.stored.events)) == (1, 1)


@pytest.mark.parametrize(
    ("config", "ports"),
    [
        ({}, {GRPC: 4317, HTTP: 4318}),
        ({"protocols": None}, {GRPC: 4317, HTTP: 4318}),
        ({"protocols": {"http": None}}, {HTTP: 4318}),
        ({"protocols": {"grpc": {"endpoint": "localhost:1"}}}, {GRPC: 1}),
    ],
)
def test_naming_one_protocol_turns_the_other_off(config, ports):
    assert {label: each.port for label, each in Rig(config).receiver.endpoints().items()} == ports


@pytest.mark.parametrize("name", ["grpc", "http"])
def test_a_second_server_never_shares_a_port(rig, name):
    second = Rig({"protocols": {name: {"endpoint": str(getattr(rig, name))}}})
    with pytest.raises(ConfigError, match=f"is taken.*--otlp-{name}-port"):
        second.receiver.start()


@each_protocol
def test_a_refused_request_is_freed_without_a_collection(rig, protocol):
    body = traces(span(name="x" * 2**20))
    rig.failures = [TryAgain("Busy.") for _ in range(8)]
    gc.disable()
    tracemalloc.start()
    try:
        assert {send(rig, protocol, body)[0] for _ in range(8)} == {Code.UNAVAILABLE}
        assert tracemalloc.get_traced_memory()[0] < 4 * 2**20
    finally:
        tracemalloc.stop()
        gc.enable()
