"""Turns records into the rows of the `records` table, and back. Every engine stores this shape."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from spanreel.model.batch import (
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Record,
    Resource,
    RunKey,
    Scope,
    Span,
)
from spanreel.model.facts import Facts
from spanreel.model.values import Attributes

TYPES: tuple[type[Record], ...] = (Span, LooseEvent, Artifact, Declaration, Annotation, Pin)
"""A record's `type` column is its place here, so only append."""
SPAN, EVENT, ARTIFACT, DECLARATION, ANNOTATION, PIN = range(len(TYPES))

SCHEMA = pa.schema(
    [
        ("run_hash", pa.int64()),
        ("project_id", pa.string()),
        ("run_id", pa.string()),
        ("type", pa.uint8()),
        ("id", pa.string()),
        ("parent_id", pa.string()),  # A loose event's span.
        ("name", pa.string()),
        ("status", pa.string()),  # A loose event's severity.
        ("start_ns", pa.int64()),
        ("end_ns", pa.int64()),
        ("kind", pa.int64()),
        ("flags", pa.int64()),  # A loose event's position.
        ("outline", pa.string()),  # The facts of a span or loose event; the whole of any other record.
        ("origin", pa.int64()),
        ("attributes", pa.string()),
        ("detail", pa.string()),
    ]
)
OUTLINE_COLUMNS = ("seq", "received_ns", *SCHEMA.names[1:13])
WHOLE_COLUMNS = (*OUTLINE_COLUMNS, *SCHEMA.names[13:])

Origin = tuple[Resource, Scope]
"""Stored once under a digest, since thousands of records may share one."""


class _Detail(Struct, gc=False, omit_defaults=True):
    """What few spans and loose events have."""

    status_message: str = ""
    events: list[Event] = []
    links: list[Link] = []
    trace_state: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    body: Any = None


class RunRecords(Struct):
    """The records of one run, of which only the latest copy of each is kept."""

    first_seq: int
    last_seq: int
    created_ns: int
    updated_ns: int
    latest: dict[tuple[type, str], tuple[int, Record]] = {}
    superseded: list[int] = []
    """The `seq` of each copy that a later one replaced."""

    def add(self, seq: int, received_ns: int, record: Record) -> None:
        """Records must be added in order of `seq`."""
        kind = type(record)
        earlier = self.latest.pop((kind, record.id), None)
        if earlier is not None and earlier[0] != seq:
            self.superseded.append(earlier[0])
        self.latest[kind, record.id] = seq, record
        self.last_seq = seq
        if kind is not Pin and kind is not Annotation:
            self.updated_ns = received_ns

    def batch(self) -> Batch:
        batch = Batch()
        for _, record in self.latest.values():
            if type(record) is Span:
                batch.spans.append(record)
            else:
                batch.add(record)
        return batch


def digest(text: str | bytes) -> int:
    """A stable 64-bit number to look a value up by, which is far quicker to scan than the text."""
    data = text.encode() if isinstance(text, str) else text
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def key_digest(key: RunKey) -> int:
    """Remembers an erased run without keeping its id."""
    return digest(encode(key))


def to_table(batch: Batch) -> tuple[pa.Table, dict[int, bytes]]:
    """One row for each record, in the batch's order, and the encoded origins that the rows refer to."""
    origins = _Origins()
    hashes = _Hashes()
    rows: list[tuple[Any, ...]] = [
        (
            *(hashes[s.run_id], s.project_id, s.run_id, SPAN, s.id, s.parent_id, s.name, s.status),
            *(s.start_ns, s.end_ns, s.kind, s.flags, encode(s.facts), origins.of(s), encode(s.attributes)),
            _span_detail(s),
        )
        for s in batch.spans
    ]
    for loose in batch.events:
        event = loose.event
        detail = _Detail(dropped_attributes=event.dropped_attributes, body=event.body)
        rows.append(
            (
                *(hashes[loose.run_id], loose.project_id, loose.run_id, EVENT, event.id, loose.span_id),
                *(event.name, event.severity, event.time_ns, None, 0, loose.position, encode(loose.facts)),
                *(origins.of(loose), encode(event.attributes), encode(detail)),
            )
        )
    for other in replace(batch, spans=[], events=[]):
        rows.append(
            (
                *(hashes[other.run_id], other.project_id, other.run_id, TYPES.index(type(other)), other.id),
                *(None, "", "", 0, None, 0, 0, encode(other), 0, encode(getattr(other, "attributes", {}))),
                encode(other.note) if isinstance(other, Annotation) else None,
            )
        )
    return table_of(rows, SCHEMA), origins.encoded


def table_of(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    arrays = [pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def outline_of(record: Record) -> bytes:
    return encode(record.facts if isinstance(record, Span | LooseEvent) else record)


def _span_detail(s: Span) -> bytes | None:
    values = (s.status_message, s.events, s.links, s.trace_state)
    dropped = (s.dropped_attributes, s.dropped_events, s.dropped_links)
    return encode(_Detail(*values, *dropped)) if any(values) or any(dropped) else None


class _Hashes(dict[str, int]):
    def __missing__(self, run_id: str) -> int:
        self[run_id] = number = digest(run_id)
        return number


class _Origins:
    def __init__(self) -> None:
        self.encoded: dict[int, bytes] = {}
        self._digests: dict[tuple[int, int], int] = {}

    def of(self, record: Span | LooseEvent) -> int:
        identity = id(record.resource), id(record.scope)
        number = self._digests.get(identity)
        if number is None:
            data = encode((record.resource, record.scope))
            number = self._digests[identity] = digest(data)
            self.encoded[number] = data
        return number


decode_origin = Decoder(Origin).decode
_facts = Decoder(Facts).decode
_attributes = Decoder(Attributes).decode
_detail = Decoder(_Detail).decode
_NO_ORIGIN: Origin = Resource(), Scope()


def from_rows(rows: Iterable[Sequence[Any]], origins: Mapping[int, Origin]) -> dict[RunKey, RunRecords]:
    """Reads rows of `OUTLINE_COLUMNS` or `WHOLE_COLUMNS`, which must be in order of `seq`."""
    runs: dict[RunKey, RunRecords] = {}
    for row in rows:
        seq, received_ns, project_id, run_id = row[:4]
        run = runs.get((project_id, run_id))
        if run is None:
            run = runs[project_id, run_id] = RunRecords(seq, seq, received_ns, received_ns)
        run.add(seq, received_ns, _record(row, origins))
    return runs


def _record(row: Sequence[Any], origins: Mapping[int, Origin]) -> Record:
    project_id, run_id, kind, id, parent_id, name, status, start, end, span_kind, flags, outline = row[2:14]
    if kind > EVENT:
        other: Record = msgspec.json.decode(outline, type=TYPES[kind])
        return other
    whole = len(row) == len(WHOLE_COLUMNS)
    resource, scope = origins[row[14]] if whole else _NO_ORIGIN
    attributes = _attributes(row[15]) if whole else {}
    detail = _detail(row[16]) if whole and row[16] else None
    if kind == EVENT:
        event = Event(name, start, attributes, id, status)
        if detail:
            event.body, event.dropped_attributes = detail.body, detail.dropped_attributes
        return LooseEvent(project_id, run_id, parent_id, event, flags, resource, scope, _facts(outline))
    span = Span(
        project_id,
        run_id,
        id,
        parent_id,
        name,
        start,
        end,
        status,
        attributes,
        resource,
        scope,
        span_kind,
        flags,
        facts=_facts(outline),
    )
    if detail:
        for field in _Detail.__struct_fields__[:-1]:
            setattr(span, field, getattr(detail, field))
    return span
