"""Encodes the traffic for each interface, ahead of any timing."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.traffic import MS, SPANS_PER_RUN, Shape, requests

_POOL_SPANS = 51_200


@lru_cache(maxsize=2)
def _pool(shape: Shape, spans: int) -> list[bytes]:
    return [request.SerializeToString() for request in requests(shape, spans)]


def protobuf(shape: Shape, spans: int, run_gap_ns: int = 20 * MS) -> Iterator[bytes]:
    """Past 51,200 spans the texts repeat, too far apart to compress, under new ids and times."""
    pool_spans = min(spans, _POOL_SPANS)
    pool = _pool(shape, pool_spans)
    clock_ns = time.time_ns() - spans // SPANS_PER_RUN * run_gap_ns
    starts: dict[bytes, int] = {}
    while spans:
        salt = os.urandom(4)
        starts.clear()
        for body in pool:
            request = ExportTraceServiceRequest.FromString(body)
            listed = request.resource_spans[0].scope_spans[0].spans
            del listed[spans:]
            for span in listed:
                if span.trace_id not in starts:
                    clock_ns += run_gap_ns
                    starts[span.trace_id] = clock_ns - span.start_time_unix_nano
                shift = starts[span.trace_id]
                span.trace_id = span.trace_id[4:] + salt
                span.start_time_unix_nano += shift
                span.end_time_unix_nano += shift
            spans -= len(listed)
            # Response and session ids get a new prefix of the same length, which leaves the encoding valid.
            fresh = salt.hex().encode()
            yield (
                request.SerializeToString()
                .replace(b"resp_0000000", b"resp" + fresh)
                .replace(b"session-0000000", b"session" + fresh)
            )
            if not spans:
                return


def _value(value) -> str | int:
    return value.int_value if value.HasField("int_value") else value.string_value


def otlp_json(shape: Shape, spans: int) -> Iterator[bytes]:
    def attributes(pairs):
        return [
            {
                "key": p.key,
                "value": {"intValue" if isinstance(v := _value(p.value), int) else "stringValue": str(v)},
            }
            for p in pairs
        ]

    for body in protobuf(shape, spans):
        [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
        listed = [
            {
                "traceId": span.trace_id.hex(),
                "spanId": span.span_id.hex(),
                "parentSpanId": span.parent_span_id.hex(),
                "name": span.name,
                "kind": span.kind,
                "startTimeUnixNano": str(span.start_time_unix_nano),
                "endTimeUnixNano": str(span.end_time_unix_nano),
                "attributes": attributes(span.attributes),
                "status": {"code": span.status.code, "message": span.status.message},
            }
            for span in resource.scope_spans[0].spans
        ]
        scope = {"scope": {"name": resource.scope_spans[0].scope.name}, "spans": listed}
        document = {
            "resource": {"attributes": attributes(resource.resource.attributes)},
            "scopeSpans": [scope],
        }
        yield json.dumps({"resourceSpans": [document]}, ensure_ascii=False).encode()


def trace_v1(shape: Shape, spans: int) -> Iterator[bytes]:
    """A native request is one run. One of more than eight spans holds several of the traffic's runs."""
    runs = defaultdict(list)
    for body in protobuf(shape, spans):
        for span in ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans:
            runs[span.trace_id.hex()].append(
                {
                    "span_id": span.span_id.hex(),
                    "parent_span_id": span.parent_span_id.hex() or None,
                    "name": span.name if span.parent_span_id else "agent.run",
                    "status": "error" if span.status.code == 2 else "ok",
                    "start_ns": span.start_time_unix_nano,
                    "end_ns": span.end_time_unix_nano,
                    "attributes": {pair.key: _value(pair.value) for pair in span.attributes},
                }
            )
    ids, step = list(runs), max(shape.request_spans // SPANS_PER_RUN, 1)
    for at in range(0, len(ids), step):
        listed = [span for id in ids[at : at + step] for span in runs[id]]
        yield json.dumps({"trace_id": ids[at], "status": "ok", "spans": listed}, ensure_ascii=False).encode()


def one_run(spans: int, trace_id: bytes, seed: int = 1, changed_every: int = 0) -> Iterator[bytes]:
    """With `changed_every`, one tool call in that many has another result."""
    tool_calls = 0
    for body in protobuf(Shape(seed=seed), spans):
        request = ExportTraceServiceRequest.FromString(body)
        for span in request.resource_spans[0].scope_spans[0].spans:
            span.span_id = blake2b(span.trace_id + span.span_id, digest_size=8).digest()
            if span.parent_span_id:
                span.parent_span_id = blake2b(span.trace_id + span.parent_span_id, digest_size=8).digest()
            span.trace_id = trace_id
            for pair in span.attributes if changed_every else ():
                if (
                    pair.key == "gen_ai.tool.call.result"
                    and (tool_calls := tool_calls + 1) % changed_every == 0
                ):
                    pair.value.string_value = '{"rows": 0}'
        yield request.SerializeToString()


BODIES = {"grpc": protobuf, "http-protobuf": protobuf, "http-json": otlp_json, "trace.v1": trace_v1}
