"""The entries of an OTLP exporter's queue. Each body is a whole protobuf request, compressed with gzip."""

import sys
from collections.abc import Collection, Sequence

from isal import isal_zlib
from msgspec.structs import replace

from spanreel.exporters.findings import ENCODERS, Signal, by_signal, with_findings
from spanreel.model.batch import Batch, RunKey
from spanreel.model.settings import Limits
from spanreel.proto.otlp import decode_logs, decode_traces
from spanreel.storage.outbox import Entry, digests

_GZIP = 31
_DECODERS = {"traces": decode_traces, "logs": decode_logs}
_OWN_LIMITS = Limits(max_nesting=200, max_spans_per_run=sys.maxsize)
"""What was accepted under one config must stay readable under the next."""


def entries_of(batch: Batch, logs: bool) -> dict[Signal, Entry]:
    """Without `logs`, everything travels as traces."""
    batch = with_findings(batch)
    parts: dict[Signal, Batch] = by_signal(batch) if logs else {"traces": batch}
    return {signal: _entry(signal, part) for signal, part in parts.items() if part}


def _entry(signal: Signal, batch: Batch) -> Entry:
    request = ENCODERS[signal](batch, "protobuf")
    others = [record.run_id for record in replace(batch, spans=[], events=[])]
    runs = {*others, *[span.run_id for span in batch.spans], *[loose.run_id for loose in batch.events]}
    # A later copy replaces a span or event of the same id, and a later declaration overrides any of its run.
    marks = [*others, *[s.run_id + s.id for s in batch.spans], *[e.run_id + e.id for e in batch.events]]
    return Entry(len(batch), len(request), digests(runs), digests(marks), _compressed(request))


def _compressed(request: bytes) -> bytes:
    """ISA-L takes a third of the CPU that zlib does, for the same size."""
    return isal_zlib.compress(request, 1, _GZIP)


def request_of(entries: Sequence[Entry], gzip: bool) -> bytes:
    """Protobuf requests merge by being joined. Gzip members could too, but some servers read only one."""
    if gzip and len(entries) == 1:
        return entries[0].body
    request = b"".join([isal_zlib.decompress(entry.body, _GZIP, entry.size) for entry in entries])
    return _compressed(request) if gzip else request


def _batch(signal: Signal, entry: Entry) -> Batch:
    return _DECODERS[signal](request_of([entry], gzip=False), "protobuf", limits=_OWN_LIMITS).batch


def without(signal: Signal, keys: Collection[RunKey], entry: Entry) -> list[Entry]:
    kept = _batch(signal, entry).without(keys)
    return [_entry(signal, kept)] if kept else []


def halves(signal: Signal, entry: Entry) -> list[Entry]:
    batch, parts = _batch(signal, entry), (Batch(), Batch())
    middle = len(batch) // 2
    for index, record in enumerate(batch):
        parts[index >= middle].add(record)
    return [_entry(signal, part) for part in parts if part]
