"""The rows of the Parquet archive, and the form in which they wait in its queue."""

import hashlib
import re
import time
from collections.abc import Collection, Iterator
from datetime import date, timedelta
from operator import attrgetter
from typing import Any
from urllib.parse import quote

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import Batch, LooseEvent, Record, RunKey, Span
from spanreel.model.facts import PICOS_PER_MICRO, Facts, Usage
from spanreel.storage.outbox import Entry, digests

_TEXT, _NUMBER = pa.string(), pa.int64()
_TOKENS = Usage.__struct_fields__
_JSON = ("attributes", "resource", "scope", "detail")
_NAMED_FACTS = ("role", "provider", "response_id", "tool_name", "session_key", "person_id")
_SPAN_FIELDS = ("project_id", "run_id", "id", "parent_id", "name", "status", "start_ns", "end_ns")
_SPAN_DETAILS = (
    *("kind", "flags", "status_message", "events", "links", "trace_state"),
    *("dropped_attributes", "dropped_events", "dropped_links"),
)

SCHEMA = pa.schema(
    [
        *((name, _TEXT) for name in ("type", *_SPAN_FIELDS[:6])),
        ("start_at", pa.timestamp("us", "UTC")),
        *((name, _NUMBER) for name in ("start_ns", "end_ns", "received_ns")),
        *((name, _TEXT) for name in (*_NAMED_FACTS, "model")),
        *((f"{name}_tokens", _NUMBER) for name in _TOKENS),
        ("cost_micros", pa.float64()),
        *((name, _TEXT) for name in ("evidence_tag", "evidence_rule", *_JSON)),
    ]
)
"""docs/exporters.md describes each column."""

REPEATING = [
    "type",
    "project_id",
    "name",
    "status",
    "role",
    "provider",
    "model",
    "tool_name",
    "resource",
    "scope",
]
"""The columns that gain from a dictionary."""

_DAY_NS = 86_400 * 10**9
_MOST_SEGMENT_CHARACTERS = 120
_NO_FACTS = Facts()
_to_json = msgspec.json.Encoder().encode
_span_details = attrgetter(*_SPAN_DETAILS)
_Details = msgspec.defstruct(
    "_Details",
    [(name, Any, getattr(Span("", "", "", None, "", 0, None), name)) for name in _SPAN_DETAILS],
    omit_defaults=True,
    gc=False,
)
_codec = pa.Codec("zstd", 1)


def entry_of(batch: Batch) -> Entry:
    return _entry(_table(batch))


def _table(batch: Batch) -> pa.Table:
    now_ns, spans = time.time_ns(), batch.spans
    columns: dict[str, Any] = {name: [*map(attrgetter(name), spans)] for name in _SPAN_FIELDS}
    columns |= {"type": ["span"] * len(spans), "attributes": [_to_json(span.attributes) for span in spans]}
    columns["detail"] = [_to_json(_Details(*details)) for details in map(_span_details, spans)]
    facts = [span.facts for span in spans]
    for record in msgspec.structs.replace(batch, spans=[]):
        row = _event_row(record) if isinstance(record, LooseEvent) else _other_row(record, now_ns)
        for name, column in columns.items():
            column.append(row.get(name))
        facts.append(getattr(record, "facts", _NO_FACTS))
    with_origin = [*spans, *batch.events]
    for name in ("resource", "scope"):
        origins = [*map(attrgetter(name), with_origin)]
        texts = {key: _to_json(origin) for key, origin in {id(each): each for each in origins}.items()}
        columns[name] = [*map(texts.__getitem__, map(id, origins)), *[None] * (len(facts) - len(origins))]
    columns |= _fact_columns(facts)
    columns["start_at"] = [time_ns // 1000 for time_ns in columns["start_ns"]]
    # A step for each row keeps the order of two copies in one batch.
    columns["received_ns"] = pa.arange(now_ns, now_ns + len(facts))
    columns |= {name: pa.array(columns[name], pa.binary()).view(_TEXT) for name in _JSON}
    return pa.table(columns, schema=SCHEMA)


def _fact_columns(facts: list[Facts]) -> dict[str, list[Any]]:
    columns = {name: [*map(attrgetter(name), facts)] for name in _NAMED_FACTS}
    for name in _TOKENS:
        count = attrgetter(name)
        columns[f"{name}_tokens"] = [f.usage and count(f.usage) for f in facts]
    return columns | {
        "model": [f.model or f.request_model for f in facts],
        "cost_micros": [None if f.cost_picos is None else f.cost_picos / PICOS_PER_MICRO for f in facts],
        "evidence_tag": [f.evidence and f.evidence.tag for f in facts],
        "evidence_rule": [f.evidence and f.evidence.rule for f in facts],
    }


def _event_row(loose: LooseEvent) -> dict[str, Any]:
    event = loose.event
    detail = {"body": event.body, "position": loose.position, "dropped_attributes": event.dropped_attributes}
    return _identity(loose) | {
        "type": "event",
        "parent_id": loose.span_id,
        "name": event.name,
        "status": event.severity,
        "start_ns": event.time_ns,
        "attributes": _to_json(event.attributes),
        "detail": _to_json(detail),
    }


def _other_row(record: Record, now_ns: int) -> dict[str, Any]:
    detail = msgspec.to_builtins(record)
    for name in ("project_id", "run_id", "id", "facts"):
        detail.pop(name, None)
    return _identity(record) | {
        "type": type(record).__name__.lower(),
        "start_ns": detail.get("start_ns") or detail.get("created_ns") or now_ns,
        "attributes": _to_json(detail.pop("attributes", {})),
        "detail": _to_json(detail),
    }


def _identity(record: Record) -> dict[str, Any]:
    return {"project_id": record.project_id, "run_id": record.run_id, "id": record.id}


def _entry(table: pa.Table) -> Entry:
    [rows] = table.combine_chunks().to_batches()
    data = rows.serialize()
    runs = digests(table["run_id"].unique().to_pylist())
    return Entry(len(table), data.size, runs, b"", _codec.compress(data, asbytes=True))


def table_of(entries: list[Entry]) -> pa.Table:
    read = [pa.ipc.read_record_batch(_codec.decompress(entry.body, entry.size), SCHEMA) for entry in entries]
    return pa.Table.from_batches(read, SCHEMA)


def without(keys: Collection[RunKey], entry: Entry) -> list[Entry]:
    table = table_of([entry])
    owners = zip(table["project_id"].to_pylist(), table["run_id"].to_pylist(), strict=True)
    kept = table.filter(pa.array([key not in keys for key in owners], pa.bool_()))
    return [_entry(kept)] if len(kept) else []


def partitions(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The rows of each project and UTC day, with their folder."""
    keys = {"project": table["project_id"], "day": pc.divide(table["start_ns"], _DAY_NS)}
    groups = pa.table(keys | {"row": pa.arange(0, len(table))}).group_by(list(keys), use_threads=False)
    found = groups.aggregate([("row", "list")])
    for project, day, rows in zip(found["project"], found["day"], found["row_list"], strict=True):
        folder = f"project={segment(project.as_py())}/day={date(1970, 1, 1) + timedelta(day.as_py())}"
        yield folder, table if len(found) == 1 else table.take(rows.values)


def segment(project_id: str) -> str:
    """Percent-encoded, as readers of hive partitions expect. One too long for a name ends in a digest."""
    text = quote(project_id, safe="")
    if len(text) > _MOST_SEGMENT_CHARACTERS:
        start = quote(project_id.encode()[:32].decode(errors="ignore"), safe="")
        return f"{start}~{hashlib.sha256(project_id.encode()).hexdigest()[:16]}"
    # Windows drops a dot at the end of a name.
    return re.sub(r"\.$", "%2E", text)
