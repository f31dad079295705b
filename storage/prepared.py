"""All the work on a batch that needs no store, so that it can be done in parallel, in any process."""

import time
from collections.abc import Collection
from typing import Any

import pyarrow as pa
from msgspec import Struct

from spanreel.model.batch import PARENT_IS_REMOTE, Batch, RunKey
from spanreel.model.errors import PartlyRefused
from spanreel.storage import record_rows, run_rows
from spanreel.storage.record_rows import SPAN, RunRecords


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

    def plain(self) -> pa.Table:
        """The table in `record_rows.SCHEMA`, whatever an engine has made of it."""
        return self.table

    def without(self, keys: Collection[RunKey]) -> "Prepared":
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
    runs: dict[RunKey, RunRecords] = {}
    for seq, record in enumerate(batch):
        key = record.project_id, record.run_id
        run = runs.get(key)
        if run is None:
            run = runs[key] = RunRecords(seq, seq, now_ns, now_ns)
        run.add(seq, now_ns, record)
    pieces = {key: _piece(key, run) for key, run in runs.items()}
    return Prepared(*record_rows.to_table(batch, now_ns), pieces)


def _piece(key: RunKey, run: RunRecords) -> Piece:
    records = run.batch()
    # A root is mostly the last span to arrive, so a piece without one is not worth summarising yet.
    has_root = any(s.parent_id is None or s.flags & PARENT_IS_REMOTE for s in reversed(records.spans))
    worth_it = (has_root or records.declarations) and not run.superseded
    row = run_rows.row_of(run_rows.summary_of(key, run, records)) if worth_it else None
    return Piece(run.first_seq, run.last_seq, len(run.latest), len(records.spans), row)
