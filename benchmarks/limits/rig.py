"""What the cases share: a server in the case's folder, bodies of any size, and checks on answers."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import grpc

from benchmarks.limits.case import takes
from tests.servers import COMMAND, spawned

MIB = 2**20
JSON, PROTOBUF = "application/json", "application/x-protobuf"
OTLP, NATIVE = "/v1/traces", "/api/v1/traces"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
NOON_NS = 1_700_049_600 * 10**9


@contextmanager
def serving(config=None):
    """`spanreel serve` in a process of its own. It is killed afterwards, with nothing to tidy."""
    Path("config.yml").write_text(json.dumps(config or {}))
    with spawned("data", "--config", "config.yml") as server:
        server.http.timeout = 600
        yield server


def pipeline(*exporters, **settings):
    """The config for a pipeline that ends in these exporters."""
    steps = {"receivers": ["otlp", "trace_v1"], "processors": ["redaction", "tagging", "cost"]}
    return {
        "exporters": {name: settings.get(name, {}) for name in exporters},
        "service": {"pipelines": {"traces": steps | {"exporters": list(exporters)}}},
    }


def lowered(module, constant, default, to):
    """For a long wait that has no setting. The server must run inside the case."""
    assert getattr(module, constant) == default
    return patch.object(module, constant, to)


def command(server, *arguments):
    line = [*COMMAND, *arguments, "--url", server.url]
    return subprocess.run(line, capture_output=True, text=True)


def connection(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port))


def grpc_channel(server):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(urlsplit(server.otlp_grpc).netloc, options)


def logged():
    """The standard error of the case and of all that it started."""
    return Path("log").read_text()


def prose(size):
    return ("The quick brown fox jumps over the lazy dog. " * (size // 45 + 1))[: size - 1] + "!"


def field(number, payload):
    """A protobuf field. The library is too slow for millions of them, and refuses to nest deeply."""
    size, head = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


def bare_span(run, number, rest=b""):
    """An entry of `ScopeSpans.spans`."""
    times = b"\x39%s\x41%s" % ((NOON_NS + number).to_bytes(8, "little"), (NOON_NS * 2).to_bytes(8, "little"))
    return field(2, b"\x0a\x10%s\x12\x08%s%s%s" % (run.to_bytes(16), number.to_bytes(8), times, rest))


def attribute(key, value):
    """An entry of `Span.attributes`, from an encoded `AnyValue`."""
    return field(9, field(1, key.encode()) + field(2, value))


def in_request(spans):
    return field(1, field(2, spans))


def spans_of(run, count, first=1, rest=b""):
    return b"".join(bare_span(run, number, rest) for number in range(first, first + count))


def text_spans(run, count, size):
    """A request for one run, whose spans each have a `text` of this size."""
    return in_request(spans_of(run, count, rest=attribute("text", field(1, prose(size).encode()))))


def post(server, path, body, **headers):
    """A document goes as JSON. Bytes go as protobuf, unless they look like JSON."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    kind = JSON if path != OTLP or body.startswith(b"{") else PROTOBUF
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    usual = {"Content-Type": kind, "Prefer": "return=minimal"}
    return server.http.post(path, content=body, headers=usual | headers)


def answered(answer, *statuses, saying=""):
    assert answer.status_code in statuses and saying in answer.text, (answer.status_code, answer.text[:300])
    return answer


def accepted(server, path, body, **headers):
    answer = answered(post(server, path, body, **headers), 200)
    assert path != OTLP or answer.content in (b"", b"{}"), answer.content[:300]


def refused(server, path, body, saying, **headers):
    """Quickly, for good, and with the limit named."""
    with takes():
        answered(post(server, path, body, **headers), 400, 413, saying=saying)


def record(server, run, *spans, **fields):
    accepted(server, NATIVE, {"trace_id": run, "status": "ok", "spans": spans, **fields})


def stored(server, attributes, **span):
    """The run and the span that the server makes of one span with these attributes."""
    sent = {"span_id": "s", "name": "step", "duration_ms": 1, "attributes": attributes, **span}
    bundle = answered(post(server, NATIVE, {"spans": [sent]}, Prefer=""), 200).json()
    return bundle["run"], next(each for each in bundle["spans"] if each["id"] == "s")


def scalar(server, query):
    return server.post("/sql", {"query": query})["rows"][0][0]


def span_count(server):
    return server.get("/stats")["spans"]


def metric(server, name):
    found = re.findall(rf"^spanreel_{name}(?:{{.*}})? (\S+)$", server.http.get("/metrics").text, re.M)
    return sum(map(float, found))


def same(found, expected):
    assert found == expected, f"{found!r:.150} is not {expected!r:.150}"
