"""Sends prepared requests as fast as a server answers them, and times calls."""

import http.client
import json
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import grpc

from benchmarks.servers import Server

Send = Callable[[bytes], None]

_MOST_TRIES = 100
_RETRYABLE = ("UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED")
ROUTES = {
    "http-protobuf": ("/v1/traces", "application/x-protobuf"),
    "http-json": ("/v1/traces", "application/json"),
    "trace.v1": ("/api/v1/traces", "application/json"),
}


class Client:
    """One kept-alive connection. The standard library's client takes the least CPU from the server."""

    def __init__(self, server: Server) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=600)
        self._headers = server.headers

    def close(self) -> None:
        self._connection.close()

    def call(self, path: str, body: Any = None, kind: str = "application/json", method: str = "") -> bytes:
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        for _ in range(_MOST_TRIES):
            try:
                headers = {"Content-Type": kind, **self._headers}
                self._connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
                response = self._connection.getresponse()
                answer = response.read()
            except ConnectionError:
                self._connection.close()
                continue
            if response.status == 200:
                return answer
            if response.status not in (429, 503):
                raise RuntimeError(f"{path} gave {response.status}: {answer[:300]!r}")
            time.sleep(0.2)
        raise RuntimeError(f"{path} was refused {_MOST_TRIES} times.")

    def json(self, path: str, body: Any = None) -> Any:
        return json.loads(self.call(path, body))


@contextmanager
def sender(server: Server, interface: str) -> Iterator[Send]:
    if interface != "grpc":
        path, kind = ROUTES[interface]
        with closing(Client(server)) as client:
            yield lambda body: client.call(path, body, kind)
        return
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", options) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")

        def send(body: bytes) -> None:
            for _ in range(_MOST_TRIES):
                try:
                    export(body, timeout=60)
                    return
                except grpc.RpcError as error:
                    if error.code().name not in _RETRYABLE:
                        raise
                    time.sleep(0.2)
            raise RuntimeError(f"A request was refused {_MOST_TRIES} times.")

        yield send


def send_all(server: Server, interface: str, bodies: Iterable[bytes], senders: int) -> list[float]:
    """Returns each request's seconds, retries included."""
    waiting, taking, seconds = iter(bodies), threading.Lock(), []

    def work() -> None:
        with sender(server, interface) as send:
            while True:
                with taking:
                    body = next(waiting, None)
                if body is None:
                    return
                began = time.perf_counter()
                send(body)
                seconds.append(time.perf_counter() - began)

    with ThreadPoolExecutor(senders) as pool:
        for job in [pool.submit(work) for _ in range(senders)]:
            job.result()
    return seconds


def stored_spans(server: Server) -> int:
    """It is a read, so it also waits for every summary."""
    with closing(Client(server)) as client:
        return client.json("/api/v1/sql", {"query": "SELECT coalesce(sum(span_count), 0) FROM runs"})["rows"][
            0
        ][0]


def spans_per_second(
    server: Server, interface: str, bodies: Iterable[bytes], spans: int, senders: int = 4
) -> float:
    """From the first byte sent until every span is acknowledged, summarised and counted."""
    before = stored_spans(server)
    began = time.perf_counter()
    send_all(server, interface, bodies, senders)
    stored = stored_spans(server) - before
    seconds = time.perf_counter() - began
    if stored != spans:
        raise RuntimeError(f"{spans} spans were sent, and {stored} stored.")
    return spans / seconds


def median_ms(call: Callable[[int], object], times: int = 9) -> float:
    """`call` gets the number of the try, so that each can ask for something else."""
    seconds = []
    for number in range(times):
        began = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000


def p95_ms(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20, method="inclusive")[-1] * 1000
