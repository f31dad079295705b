"""Turns records into the rows of the `records` table, and back. Every engine stores this shape."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.json import Decoder, Encoder, encode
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
        ("seq", pa.int64()),  # Its place in the order of commits. The latest copy of a record wins.
        ("received_ns", pa.int64()),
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
OUTLINE_COLUMNS = (*SCHEMA.names[:2], *SCHEMA.names[3:15])
WHOLE_COLUMNS = (*OUTLINE_COLUMNS, *SCHEMA.names[15:])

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
        if earlier is not None:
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


def to_table(batch: Batch, received_ns: int) -> tuple[pa.Table, dict[int, bytes]]:
    """One row for each record, in the batch's order, and the encoded origins that the rows refer to."""
    origins: dict[int, bytes] = {}
    columns = _span_columns(batch.spans, origins)
    others = [*map(_event_row, batch.events, _origins_of(batch.events, origins), strict=True)]
    others += map(_other_row, replace(batch, spans=[], events=[]))
    for column, more in zip(columns, zip(*others, strict=True), strict=False):
        column += more
    hashes = {run_id: digest(run_id) for run_id in set(columns[1])}
    size = len(batch)
    numbers = [pa.arange(0, size), [received_ns] * size, [*map(hashes.__getitem__, columns[1])]]
    return _table([*numbers, *columns], SCHEMA), origins


def table_of(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return _table(zip(*rows, strict=True) if rows else [()] * len(schema), schema)


def _table(columns: Iterable[Any], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([*map(_array, columns, schema.types, strict=True)], schema=schema)


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if kind == _TEXT and len(values) and type(values[0]) is bytes:
        return pa.array(values, pa.binary()).view(_TEXT)  # Our own JSON needs no check that it is UTF-8.
    return pa.array(values, kind)


def _span_columns(spans: list[Span], origins: dict[int, bytes]) -> list[list[Any]]:
    """The columns from `project_id` on. Nearly all records are spans, so they go a column at a time."""
    return [
        [s.project_id for s in spans],
        [s.run_id for s in spans],
        [SPAN] * len(spans),
        [s.id for s in spans],
        [s.parent_id for s in spans],
        [s.name for s in spans],
        [s.status for s in spans],
        [s.start_ns for s in spans],
        [s.end_ns for s in spans],
        [s.kind for s in spans],
        [s.flags for s in spans],
        [_encode(s.facts) for s in spans],
        _origins_of(spans, origins),
        [_encode(s.attributes) for s in spans],
        [_encode(_Detail(*detail)) if any(detail) else None for detail in map(_span_detail, spans)],
    ]


def _event_row(loose: LooseEvent, origin: int) -> tuple[Any, ...]:
    event = loose.event
    detail = _Detail(dropped_attributes=event.dropped_attributes, body=event.body)
    head = loose.project_id, loose.run_id, EVENT, event.id, loose.span_id, event.name, event.severity
    outline, attributes = _encode(loose.facts), _encode(event.attributes)
    return *head, event.time_ns, None, 0, loose.position, outline, origin, attributes, _encode(detail)


def _other_row(record: Record) -> tuple[Any, ...]:
    """Its outline is the whole of it. The other columns repeat what searches look at."""
    head = record.project_id, record.run_id, TYPES.index(type(record)), record.id
    attributes = _encode(getattr(record, "attributes", {}))
    note = _encode(record.note) if isinstance(record, Annotation) else None
    return *head, None, "", "", 0, None, 0, 0, _encode(record), 0, attributes, note


def _origins_of(records: Sequence[Span | LooseEvent], origins: dict[int, bytes]) -> list[int]:
    numbers: list[int] = []
    known: dict[tuple[int, int], int] = {}
    resource = scope = None
    number = 0
    for record in records:
        if record.resource is not resource or record.scope is not scope:
            resource, scope = record.resource, record.scope
            if (id(resource), id(scope)) not in known:
                data = _encode((resource, scope))
                origins[known.setdefault((id(resource), id(scope)), digest(data))] = data
            number = known[id(resource), id(scope)]
        numbers.append(number)
    return numbers


def outline_of(record: Record) -> bytes:
    return encode(record.facts if isinstance(record, Span | LooseEvent) else record)


_TEXT = pa.string()
_span_detail = attrgetter(*_Detail.__struct_fields__[:-1])
_encode = Encoder().encode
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
