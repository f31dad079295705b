"""What the LLM proxy adds to the first token, and how 100 open streams and ingest bear on each other.

The upstream is a scripted one on loopback, in its own process. Each chunk holds the time it was sent.
"""

import asyncio
import http.client
import json
import multiprocessing
import re
import socket
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from benchmarks import servers, traffic
from benchmarks.senders import Client, p95_ms, send_all

CALLS = 200
STREAMS = 100
CHUNKS_PER_SECOND = 25
STREAM_SECONDS = 8
INGEST_SPANS = 20_000

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_SENT_AT = re.compile(rb'"content": "(\d+) "')


def _chunk(event: dict | None) -> bytes:
    data = f"data: {json.dumps(event) if event else '[DONE]'}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError), closing(writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            tokens = json.loads(await reader.readexactly(length))["max_tokens"]
            top = {"id": f"chatcmpl-{time.time_ns()}", "model": "gpt-4o"}
            writer.write(_HEAD)
            for _ in range(tokens):
                writer.write(_chunk({**top, "choices": [{"delta": {"content": f"{time.time_ns()} "}}]}))
                await asyncio.sleep(1 / CHUNKS_PER_SECOND)
            usage = {"prompt_tokens": 2000, "completion_tokens": tokens}
            writer.write(_chunk({**top, "choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}))
            writer.write(_chunk(None) + b"0\r\n\r\n")


def _serve(listener: socket.socket) -> None:
    async def serve() -> None:
        await (await asyncio.start_server(_answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(serve())


@contextmanager
def _upstream() -> Iterator[int]:
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # asyncio turns Nagle off only for these.
        listener.bind(("127.0.0.1", 0))
        listener.listen(1024)
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()
            process.join()


def _stream(connection: http.client.HTTPConnection, tokens: int) -> tuple[float, list[float]]:
    """Seconds to the first token, and how long each chunk was under way."""
    messages = [{"role": "system", "content": "Be helpful. " * 700}, {"role": "user", "content": "Hello"}]
    body = json.dumps(
        {"model": "gpt-4o", "stream": True, "max_tokens": tokens, "messages": messages}
    ).encode()
    began, first, delays = time.perf_counter(), 0.0, []
    connection.request("POST", "/openai/v1/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    while data := response.read1():
        delays += [(time.time_ns() - int(sent)) / 1e9 for sent in _SENT_AT.findall(data)]
        first = first or (time.perf_counter() - began if delays else 0)
    if len(delays) != tokens:
        raise RuntimeError(f"{tokens} chunks were sent, and {len(delays)} arrived.")
    return first, delays


def _connection(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def _added_seconds(upstream_port: int, proxy_port: int) -> list[float]:
    """Direct and proxied calls take turns, so that both meet the same machine."""
    with _connection(upstream_port) as direct, _connection(proxy_port) as proxied:
        pairs = [(_stream(direct, 1)[0], _stream(proxied, 1)[0]) for _ in range(CALLS)]
    base = statistics.median(seconds for seconds, _ in pairs)
    return [seconds - base for _, seconds in pairs]


@contextmanager
def _open_streams(port: int, seconds: float) -> Iterator[list[float]]:
    """The list has every chunk's delay once the block has ended."""

    def one() -> list[float]:
        with _connection(port) as connection:
            return _stream(connection, int(seconds * CHUNKS_PER_SECOND))[1]

    delays: list[float] = []
    with ThreadPoolExecutor(STREAMS) as pool:
        jobs = [pool.submit(one) for _ in range(STREAMS)]
        time.sleep(0.5)
        yield delays
    delays += [delay for job in jobs for delay in job.result()]


def _ingest_rate(server: servers.Server, bodies: list[bytes]) -> float:
    began = time.perf_counter()
    send_all(server, "http-protobuf", bodies, 2)
    return INGEST_SPANS / (time.perf_counter() - began)


def _require_recorded(server: servers.Server, calls: int) -> None:
    query = {"query": "SELECT sum(llm_calls) FROM runs WHERE session_key LIKE 'proxy-%'"}
    with closing(Client(server)) as client:
        for _ in range(100):
            if client.json("/api/v1/sql", query)["rows"] == [[calls]]:
                return
            time.sleep(0.2)
    raise RuntimeError(f"Not all of the {calls} proxied calls were recorded.")


def measure() -> dict[str, float]:
    warm_up, alone, beside = (
        [request.SerializeToString() for request in traffic.requests(traffic.Shape(seed=seed), spans)]
        for seed, spans in enumerate((1000, INGEST_SPANS, INGEST_SPANS))
    )
    port = servers.free_port()
    pipeline = {
        "receivers": ["otlp", "llm_proxy"],
        "processors": ["redaction", "tagging", "cost"],
        "exporters": ["duckdb"],
    }
    with _upstream() as upstream_port:
        proxy = {
            "endpoint": f"127.0.0.1:{port}",
            "upstreams": {"openai": f"http://127.0.0.1:{upstream_port}"},
        }
        config = {"receivers": {"llm_proxy": proxy}, "service": {"pipelines": {"traces": pipeline}}}
        with servers.spanreel(config=config) as server:
            send_all(server, "http-protobuf", warm_up, 1)
            added = _added_seconds(upstream_port, port)
            with _open_streams(port, STREAM_SECONDS / 2) as quiet:
                pass
            rate_alone = _ingest_rate(server, alone)
            with _open_streams(port, STREAM_SECONDS) as busy:
                rate_beside = _ingest_rate(server, beside)
            _require_recorded(server, CALLS + 2 * STREAMS)
    return {
        "added_first_token_median_ms": statistics.median(added) * 1000,
        "added_first_token_p95_ms": p95_ms(added),
        "100_streams_chunk_delay_p95_ms": p95_ms(quiet),
        "100_streams_beside_ingest_chunk_delay_p95_ms": p95_ms(busy),
        "100_streams_beside_ingest_chunk_delay_max_ms": max(busy) * 1000,
        "ingest_alone_spans_per_second": rate_alone,
        "ingest_beside_100_streams_spans_per_second": rate_beside,
    }


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{name:<50}{figure:>12,.2f}")
