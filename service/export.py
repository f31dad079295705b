"""Writes runs as files that `imports` reads back."""

import time
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from spanreel.model.batch import Batch
from spanreel.model.run import Run
from spanreel.model.tree import with_generated_root
from spanreel.proto.otlp import encode_traces
from spanreel.proto.trace_v1_encode import bundle, bundle_lines

Format = Literal["json", "jsonl", "otel"]

_OTLP_OPENING, _OTLP_CLOSING = b'{"resourceSpans":[', b"]}"
_PIECE_BYTES = 256 * 1024


def export_run(run: Run, records: Batch, format: Format) -> Iterator[bytes]:
    """Takes what `Runs.load` gave, so that the file holds only what the caller may see."""
    if format == "json":
        return iter([_bundle(run, records) + b"\n"])
    return export_runs([(run, records)], format)


def export_runs(loaded: Iterable[tuple[Run, Batch]], format: Format) -> Iterator[bytes]:
    """One file, made a run at a time: an array of bundles, their lines, or one OTLP request."""
    if format == "json":
        parts = _listed(b"[", (_bundle(run, records) for run, records in loaded), b"]")
    elif format == "otel":
        parts = _listed(_OTLP_OPENING, (_resource_spans(records) for _, records in loaded), _OTLP_CLOSING)
    else:
        parts = (line for run, records in loaded for line in bundle_lines(run, records, time.time_ns()))
    return _gathered(parts)


def _bundle(run: Run, records: Batch) -> bytes:
    return msgspec.json.encode(bundle(run, records, time.time_ns()))


def _resource_spans(records: Batch) -> bytes:
    """Other tools need the generated root, to show one tree and the events that belong only to the run."""
    request = encode_traces(with_generated_root(records), "json")
    return request.removeprefix(_OTLP_OPENING).removesuffix(_OTLP_CLOSING)


def _listed(opening: bytes, items: Iterable[bytes], closing: bytes) -> Iterator[bytes]:
    yield opening
    for index, item in enumerate(filter(None, items)):
        yield b"," + item if index else item
    yield closing + b"\n"


def _gathered(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Each piece costs a write to the socket."""
    piece = bytearray()
    for part in parts:
        piece += part
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)
