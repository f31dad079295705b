"""Fuzzes the decoders and the redactor, guided by coverage: `python -m benchmarks.fuzz TARGET [SECONDS]`.

It needs an atheris that runs on Python 3.15, which 3.1 does not. An input that breaks a promise is saved as
`crash-…` in the current folder.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["spanreel"]):
    from spanreel.collector.access import Access
    from spanreel.collector.collector import Collector
    from spanreel.collector.config import Config
    from spanreel.model.batch import Batch
    from spanreel.model.component import Meter
    from spanreel.model.errors import BadInput
    from spanreel.model.redactor import Redactor
    from spanreel.model.settings import Limits
    from spanreel.model.summary import summarize
    from spanreel.proto import otlp, trace_v1
    from spanreel.proto.json_text import parse_json
    from spanreel.proto.trace_documents import DocumentReader, Skipped
    from spanreel.proto.trace_files import TraceFile
    from spanreel.storage.duckdb.packs import prepare_packed
    from spanreel.storage.prepared_records import records_of

from benchmarks import bodies
from benchmarks.dialects import DIALECTS
from benchmarks.servers import scratch
from benchmarks.traffic import Shape

LIMITS = Limits()
SECRET = "ghp" + "_" + "aB3d" * 9
_redactor = Redactor(hash_key=b"fuzz")
_folder = tempfile.TemporaryDirectory(prefix="spanreel-fuzz-")
_pipeline = Collector(Config(), Path(_folder.name), Meter(), Access()).store_pipeline()


def _through_the_pipeline(batch: Batch) -> None:
    """Whatever a decoder accepts can be processed, stored, read back and summarised."""
    if batch:
        stored = records_of(prepare_packed(_pipeline.process(batch), smallest_bytes=0))
        keys = batch.run_keys()
        assert stored.run_keys() == keys
        for key in keys:
            summarize(stored.without(keys - {key}))


def _otlp(encoding: otlp.Encoding) -> Callable[[bytes], None]:
    def check(data: bytes) -> None:
        for decode in (otlp.decode_traces, otlp.decode_logs):
            batch = Batch()
            with suppress(BadInput):
                batch = decode(data, encoding).batch
            _through_the_pipeline(batch)

    return check


def _native(data: bytes) -> None:
    batch = Batch()
    with suppress(BadInput):
        document = parse_json(data, LIMITS.max_nesting)
        batch = trace_v1.decode_trace(document, project_id=None, default_project="p", now_ns=1)
    _through_the_pipeline(batch)


def _file(data: bytes) -> None:
    reader, parts = DocumentReader(None, LIMITS, 1, Skipped()), []
    with suppress(BadInput):
        for document in TraceFile(LIMITS, set()).documents(BytesIO(data).read):
            parts += reader.parts(document)
    for part in parts:
        _through_the_pipeline(part.batch)


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except ValueError, RecursionError:
        return False


def _redaction(data: bytes) -> None:
    """A whole token goes wherever it stands, JSON stays JSON, and a second pass changes nothing."""
    text = data.decode(errors="replace").replace("§", f" {SECRET} ")
    masked = _redactor.text(text)
    assert f" {SECRET} " not in masked
    assert _is_json(masked) or not _is_json(text) or masked == "[REDACTED:unreadable]"
    assert _redactor.text(masked) == masked


def _samples(interface: str, dialects: tuple[str, ...] = tuple(DIALECTS)) -> list[bytes]:
    shapes = [Shape(span_bytes=700, request_spans=5, dialect=dialect) for dialect in dialects]
    return [body for shape in shapes for body in bodies.BODIES[interface](shape, 8)]


_TEXTS = (
    "password=hunter2 §",
    'Authorization: Bearer abc.def-123456\n{"api_key": ["a1", {"b": "§"}]}',
    json.dumps({"out": json.dumps({"name": "secret", "value": "x9", "url": "postgres://a:b1@c/§"})}),
    "\x1b[36mtoken\x1b[0m='a1b2c3d4e5f6' --password \\033[1mq7 4111 1111 1111 1111",
)
TARGETS: dict[str, tuple[Callable[[bytes], None], Callable[[], list[bytes]]]] = {
    "protobuf": (_otlp("protobuf"), lambda: _samples("grpc")),
    "json": (_otlp("json"), lambda: _samples("http-json")),
    "trace.v1": (_native, lambda: _samples("trace.v1", ("genai",))),
    "file": (_file, lambda: [b"\n".join(_samples(kind, ("genai",))) for kind in ("http-json", "trace.v1")]),
    "redactor": (_redaction, lambda: [text.encode() for text in _TEXTS]),
}

if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in TARGETS:
        raise SystemExit(f"Name a target: {', '.join(TARGETS)}.")
    check, seeds = TARGETS[sys.argv[1]]
    for processor in _pipeline.processors:
        processor.start()
    with scratch() as corpus:
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(seed)
        seconds = sys.argv[2] if sys.argv[2:] else 60
        options = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=1500", "-len_control=0"]
        atheris.Setup([sys.argv[0], str(corpus), *options], check)
        atheris.Fuzz()
