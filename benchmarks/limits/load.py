"""The limits that bound what a busy server, or a slow one, takes on."""

import base64
import random
import re
import select
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import grpc

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import (
    EXPORT,
    MIB,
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
    lowered,
    metric,
    pipeline,
    post,
    record,
    same,
    serving,
    span_count,
    spans_of,
    text_spans,
)
from spanreel.exporters import otlp_schedule
from tests.exporters.rig import eventually, http_sink
from tests.servers import running


def _upload(server, body, sent):
    """A connection on which only so many bytes of a request's body have gone."""
    client = connection(server)
    head = f"POST {OTLP} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {PROTOBUF}\r\n"
    client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:sent])
    return client


def _status(client):
    """None if the server has closed the connection."""
    with suppress(ConnectionError):
        return int(head[9:12]) if (head := client.recv(65_536)) else None


def _one_span(run):
    return in_request(bare_span(run, 1))


def _stalled(server):
    return server.backend.store._writer.commits.paused()


@case("Requests in progress", mb=1200, seconds=45)
def requests_in_progress():
    with serving() as server, ThreadPoolExecutor(64) as pool:
        bodies = [text_spans(run, 15, MIB) for run in range(1, 5)]
        uploads = [_upload(server, body, len(body) - 1) for body in bodies]
        for client, body in zip(uploads, bodies, strict=True):
            client.sendall(body[-1:])
        same(list(map(_status, uploads)), [200] * 4)

        large = text_spans(5, 60, MIB)
        stalled = _upload(server, large, len(large) - 1)
        with takes(0.5, 5):
            accepted(server, OTLP, bodies[0])
        stalled.sendall(large[-1:])
        same(_status(stalled), 503)

        def offer(run):
            return answered(post(server, OTLP, text_spans(run, 15, MIB)), 200, 503).status_code

        statuses = list(pool.map(offer, range(100, 164)))
        assert {200, 503} == set(statuses), statuses
        same(span_count(server), 15 * (4 + statuses.count(200)))


@case("A client that idles, stalls or moves under 1 KiB/s", seconds=45, waits=True)
def slow_clients():
    body = text_spans(1, 1, 40_000)

    def trickle(bytes_a_second):
        with _upload(server, body, 0) as client:
            for at in range(0, len(body), bytes_a_second):
                if select.select([client], [], [], 1)[0]:
                    break
                client.sendall(body[at : at + bytes_a_second])
            return _status(client)

    def pause():
        with _upload(server, body, 100) as client:
            time.sleep(28)
            client.sendall(body[100:])
            return _status(client)

    with serving() as server, ThreadPoolExecutor() as pool:
        jobs = [pool.submit(pause), pool.submit(trickle, 1200), pool.submit(trickle, 10)]
        with takes(29, 33):
            idle, stalled = connection(server), _upload(server, body, 100)
            same((_status(idle), _status(stalled)), (None, 503))
        same([job.result() for job in jobs], [200, 200, 503])


@case("Connections to an HTTP listener", seconds=30)
def connections():
    with serving() as server:
        uploads = [_upload(server, _one_span(run), 1) for run in range(1, 512)]
        time.sleep(0.5)
        for run, client in enumerate(uploads, 1):
            client.sendall(_one_span(run)[1:])
        same(set(map(_status, uploads)), {200})
        crowd = [connection(server) for _ in range(3000)]
        with takes(most=5):
            accepted(server, OTLP, _one_span(512))
        same((_status(uploads[0]), _status(crowd[0]), span_count(server)), (None, None, 512))


@case("gRPC messages arriving at once; open calls", mb=600, seconds=30)
def grpc_calls():
    def late(run, go):
        go.wait()
        yield _one_span(run)

    def start(runs, go):
        return [channel.stream_unary(EXPORT).future(late(run, go)) for run in runs]

    with serving() as server, grpc_channel(server) as channel:
        calls = [channel.unary_unary(EXPORT).future(_one_span(run)) for run in range(1, 501)]
        same({call.code().name for call in calls}, {"OK"})
        calls = start(range(501, 505), go := threading.Event())
        time.sleep(2.5)
        go.set()
        same({call.code().name for call in calls}, {"OK"})

        with takes(most=15):
            calls = start(range(1000, 2500), go := threading.Event())
            eventually(lambda: any(c.done() and c.code() == grpc.StatusCode.UNAVAILABLE for c in calls))
            go.set()
            codes = [call.code().name for call in calls]
        same(set(codes) - {"OK", "CANCELLED"}, {"UNAVAILABLE", "RESOURCE_EXHAUSTED"})
        same(span_count(server), 504 + codes.count("OK"))


@case(
    "A write's wait for a stalled commit",
    seconds=30,
    note="commits are paused from inside",
    inside=True,
    waits=True,
)
def stalled_commit():
    with running(Path("data")) as server, ThreadPoolExecutor() as pool:
        with _stalled(server), takes(8, 9.5):
            hopeless = pool.submit(post, server, OTLP, _one_span(1))
            time.sleep(2)
            patient = pool.submit(post, server, OTLP, _one_span(2))
            answered(hopeless.result(), 503)
        answered(patient.result(), 200)
        same([run["id"] for run in server.get("/runs")], [f"{2:032x}"])


@case("Free disk that ingest leaves", note="the free space is simulated", inside=True)
def free_disk():
    usage = shutil.disk_usage(".")
    for total, reserve in ((2**40, 32 * MIB), (200 * MIB, 10 * MIB)):
        with patch("shutil.disk_usage") as disk, ExitStack() as stack:
            disk.return_value = usage._replace(total=total, free=reserve + 1)
            server = stack.enter_context(running(Path(f"data-{total}")))
            record(server, "kept")
            record(server, "deleted")
            disk.return_value = usage._replace(total=total, free=reserve // 2)
            with takes():
                answered(post(server, OTLP, _one_span(1)), 503, saying="disk is full")
            answered(server.http.delete("/api/v1/runs/deleted"), 200)
            same([run["id"] for run in server.get("/runs")], ["kept"])


@case(
    "A silent ClickHouse server",
    mb=1000,
    seconds=45,
    note="a read's 300 s is lowered to 9",
    inside=True,
    waits=True,
)
def silent_clickhouse():
    from spanreel.storage.clickhouse import database
    from tests.storage.clickhouse import front

    speaks, answer = threading.Event(), front._Handler.do_POST
    speaks.set()

    def silence(seconds):
        speaks.clear()
        threading.Timer(seconds, speaks.set).start()

    with (
        patch.object(front._Handler, "do_POST", lambda handler: speaks.wait() and answer(handler)),
        lowered(database, "_SILENCE_SECONDS", 300, 9),
        front.front() as engine,
        running(Path("data"), front.config(engine.url("spanreel"))) as server,
        ThreadPoolExecutor() as pool,
    ):
        accepted(server, OTLP, _one_span(1))
        silence(6)
        read = pool.submit(span_count, server)
        accepted(server, OTLP, _one_span(2))
        assert read.result() in (1, 2)
        speaks.clear()
        try:
            read = pool.submit(server.http.get, "/api/v1/stats")
            with takes(6, 9.5):
                answered(post(server, OTLP, _one_span(3)), 503)
            with takes(most=13):
                answered(read.result(), 503)
        finally:
            speaks.set()
        accepted(server, OTLP, _one_span(3))
        same(span_count(server), 3)


@case(
    "Records in ClickHouse that a collector has yet to summarise",
    mb=1500,
    seconds=45,
    note="summaries are paused from inside",
    inside=True,
)
def clickhouse_backlog():
    def batch(number):
        return in_request(b"".join(spans_of(number * 100 + run, 128) for run in range(1, 65)))

    with running(Path("data"), pipeline("clickhouse", clickhouse={"url": "chdb:clickhouse"})) as server:
        with server.backend.store._summaries._lock:
            for number in range(12):
                accepted(server, OTLP, batch(number))
            with takes(3, 5):
                answered(post(server, OTLP, batch(12)), 503)
        accepted(server, OTLP, batch(13))
        same(span_count(server), 13 * 8192)


@case("The disk queue of an OTLP or Parquet exporter", mb=800, seconds=45, note="max_megabytes is 8")
def exporter_queues():
    queue = {"sending_queue": {"max_megabytes": 8}}
    with http_sink() as sink:
        sink.answer = lambda request: (503, {}, b"")
        otlp = queue | {"endpoint": sink.url, "retry": {"initial_interval": 0.1, "max_interval": 0.2}}
        with serving(pipeline("duckdb", "otlp_http", otlp_http=otlp)) as server:
            kept = _fill_queue(server)
            sink.answer = lambda request: None
            eventually(lambda: sink.runs == kept)
    shutil.rmtree("data")
    Path("archive").mkdir()
    with serving(pipeline("duckdb", "parquet", parquet=queue | {"path": "archive"})) as server:
        shutil.rmtree("archive")
        Path("archive").touch()
        same(len(_fill_queue(server)), metric(server, "export_queue_records"))


def _fill_queue(server):
    """Offers five times what fits, in text that hardly compresses. Returns the runs that were accepted."""
    statuses = {}
    for run in range(1, 81):
        value = field(1, base64.b64encode(random.Random(run).randbytes(MIB * 3 // 8)))
        with takes():
            answer = post(server, OTLP, in_request(bare_span(run, 1, attribute("text", value))))
        statuses[run] = answered(answer, 200, 503).status_code
    kept = [run for run, status in statuses.items() if status == 200]
    assert 14 <= len(kept) <= 26, len(kept)
    assert sum(path.stat().st_size for path in Path("data/queues").iterdir()) < 20 * MIB
    same(span_count(server), 80)
    return kept


@case("A backend's `Retry-After`", note="15 minutes are lowered to 3 s", inside=True)
def retry_after():
    with http_sink() as sink, lowered(otlp_schedule, "_MOST_WAIT_SECONDS", 900, 3):
        answers, sink.answer = [], lambda request: answers.pop() if answers else None
        otlp = {"endpoint": sink.url, "retry": {"initial_interval": 0.1}}
        with running(Path("data"), pipeline("duckdb", "otlp_http", otlp_http=otlp)) as server:
            for run, asked, waited in ((1, 2, 2), (2, 10**9, 3)):
                answers.append((503, {"Retry-After": asked}, b""))
                with takes(waited, waited + 0.9):
                    accepted(server, OTLP, _one_span(run))
                    eventually(lambda run=run: run in sink.runs)


@case("The `file` exporter", seconds=30, note="rotation.max_megabytes is 0.1")
def file_rotation():
    def kept():
        lines = b"".join(path.read_bytes() for path in Path().glob("traces*.jsonl"))
        return sorted(int(id, 16) for id in re.findall(rb'"traceId":"(\w+)"', lines))

    file = {"path": "traces.jsonl", "rotation": {"max_megabytes": 0.1}}
    with serving(pipeline("file", file=file)) as server:
        for run in range(1, 501):
            accepted(server, OTLP, text_spans(run, 1, 100_000))
            if run == 101:
                same((kept(), "delet" in logged().lower()), (list(range(1, 102)), False))
        same((kept(), "delet" in logged().lower()), (list(range(400, 501)), True))
