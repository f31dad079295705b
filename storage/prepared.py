"""All the work on a batch that needs no store, so that it can be done in parallel, in any process."""

import time
from collections import defaultdict
from collections.abc import Collection
from operator import attrgetter
from typing import Any, cast

import pyarrow as pa
from msgspec import Struct

from spanreel.model.batch import PARENT_IS_REMOTE, Batch, Record, RunKey, Span
from spanreel.model.errors import PartlyRefused
from spanreel.storage import record_rows, run_rows
from spanreel.storage.record_rows import SPAN, RunRecords

_run_key = attrgetter("project_id", "run_id")


class Piece(Struct, gc=False):
    """What one batch holds of one run."""

    first_seq: int
    last_seq: int
    """Counted from the batch's start."""
    records: int
    spans: int
    row: tuple[Any, ...] | None
    """The run's row, should this turn out to be the whole run, as it mostly is."""


class Prepared(Struct):
    table: pa.Table
    """Rows for `records`, with `seq` counted from the batch's start."""
    origins: dict[int, bytes]
    pieces: dict[RunKey, Piece]

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow pickles a table buffer by buffer, which takes longer than one stream."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as stream:
            stream.write_table(self.table)
        return _restored, (type(self), sink.getvalue(), self.origins, self.pieces)

    def plain(self) -> pa.Table:
        """The table in `record_rows.SCHEMA`, whatever an engine has made of it."""
        return self.table

    def without(self, keys: Collection[RunKey]) -> Prepared:
        table = self.plain()
        owners = zip(table["project_id"].to_pylist(), table["run_id"].to_pylist(), strict=True)
        table = table.filter(pa.array([key not in keys for key in owners], pa.bool_()))
        used = set(table["origin"].to_pylist())
        return Prepared(
            table,
            {number: encoded for number, encoded in self.origins.items() if number in used},
            {key: piece for key, piece in self.pieces.items() if key not in keys},
        )

    @property
    def seq_count(self) -> int:
        """How many numbers its rows take up. Runs that were left out leave gaps."""
        return max(piece.last_seq for piece in self.pieces.values()) + 1

    def span_ids(self, key: RunKey) -> set[str]:
        columns = (self.table[name].to_pylist() for name in ("project_id", "run_id", "type", "id"))
        return {row[3] for row in zip(*columns, strict=True) if row[:3] == (*key, SPAN)}


class Write(Struct):
    """A batch on its way into a group commit, and what its sender is to be told."""

    prepared: Prepared
    refusal: PartlyRefused | None = None

    def refuse(self, keys: Collection[RunKey], limit: int) -> None:
        """Leaves out the runs that would pass the limit on spans."""
        self.refusal = PartlyRefused(
            f"Run {min(keys)[1]} would pass the limit of {limit:,} spans (limits.max_spans_per_run). "
            "Split the work into several runs, or raise the limit.",
            sum(self.prepared.pieces[key].spans for key in keys),
        )
        self.prepared = self.prepared.without(keys)


def prepare(batch: Batch) -> Prepared:
    now_ns = time.time_ns()
    records = list(batch)
    places: dict[RunKey, list[int]] = defaultdict(list)
    for seq, key in enumerate(map(_run_key, records)):
        places[key].append(seq)
    pieces = {key: _piece(key, seqs, [records[seq] for seq in seqs], now_ns) for key, seqs in places.items()}
    return Prepared(*record_rows.to_table(batch, now_ns), pieces)


def _piece(key: RunKey, seqs: list[int], records: list[Record], now_ns: int) -> Piece:
    run = RunRecords(seqs[0], seqs[-1], now_ns, now_ns)
    # Spans come first in a batch. Mostly there is nothing else, and none of them twice.
    if type(records[-1]) is Span and len({span.id for span in records}) == len(records):
        own = Batch(cast("list[Span]", records))
    else:
        for seq, record in zip(seqs, records, strict=True):
            run.add(seq, now_ns, record)
        own = run.batch()
    # A root is mostly the last span to arrive, so a piece without one is not worth summarising yet.
    has_root = any(s.parent_id is None or s.flags & PARENT_IS_REMOTE for s in reversed(own.spans))
    worth_it = (has_root or own.declarations) and not run.superseded
    row = run_rows.row_of(run_rows.summary_of(key, run, own)) if worth_it else None
    return Piece(run.first_seq, run.last_seq, len(records) - len(run.superseded), len(own.spans), row)


def _restored(kind: type[Prepared], stream: bytes, *rest: Any) -> Prepared:
    return kind(pa.ipc.open_stream(stream).read_all(), *rest)
