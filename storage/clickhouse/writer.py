"""Appends batches to `records`, in groups, and refuses what must not be stored."""

from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import RunKey
from spanreel.model.component import Meter
from spanreel.storage.clickhouse.database import SMALL, Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.clickhouse.summaries import Summaries, start_of
from spanreel.storage.gathering import Gathering
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import SPAN, digest, key_digest
from spanreel.storage.writer import GroupWriter

_SMALL_RUN = 64
"""A wrong claim costs a dead row with each later summary, so a run with this many spans makes no more."""


class Writer(GroupWriter):
    gathering = Gathering(enough_records=8192, enough_behind=5, lull_seconds=0.15, longest_seconds=0.5)

    def __init__(
        self,
        database: Database,
        summaries: Summaries,
        max_spans_per_run: int,
        meter: Meter,
        requests_in_progress: Callable[[], int],
    ) -> None:
        super().__init__(max_spans_per_run, meter, requests_in_progress)
        self._database, self._summaries = database, summaries
        self._sql = ClickHouseStatement(database.name)
        self._next_seq = 0
        self._small_runs: dict[RunKey, int] = {}
        """The hash of each run in this group that may claim a start with its records."""

    def commit(self, *prepared: Prepared) -> None:
        self._summaries.hold_back()
        super().commit(*prepared)

    def _look_up(self, keys: set[RunKey]) -> tuple[set[RunKey], dict[RunKey, int]]:
        """The erased runs, and at most how many spans each run has. It also sets the next `seq`.

        That comes from the engine's clock, which all collectors share. It is also past every record that
        these runs have, so a copy that is sent after another was acknowledged wins whatever that clock does.
        """
        db, one_of = self._database.name, self._sql.one_of
        run_hashes, key_hashes = {k: digest(k[1]) for k in keys}, {k: key_digest(k) for k in keys}
        [(now_ns, tombstones, hashes, spans, last_seq)] = self._database.rows(
            f"""SELECT toUnixTimestamp64Nano(now64(9)), (
                SELECT groupArray(key_hash) FROM {db}.erased_runs
                WHERE {one_of("key_hash", list(key_hashes.values()))}
            ) AS tombstones, groupArray(run_hash), groupArray(spans), max(last_seq)
            FROM {db}.directory WHERE {one_of("run_hash", list(run_hashes.values()))} {SMALL}""",
            prompt=True,
        )
        self._next_seq = max(self._next_seq, now_ns, last_seq + 1)
        stored = dict.fromkeys(run_hashes.values(), 0)
        for run_hash, count in zip(hashes, spans, strict=True):
            stored[run_hash] += count
        self._small_runs = {key: at for key, at in run_hashes.items() if stored[at] < _SMALL_RUN}
        buried = set(tombstones)
        erased = {key for key in keys if key_hashes[key] in buried}
        return erased, {key: stored[run_hashes[key]] for key in keys}

    def _other_spans(self, key: RunKey, ids: list[str]) -> int:
        sql = self._sql
        [(others,)] = self._database.rows(
            f"""SELECT uniqExact(id) FROM {sql.record_copies}
            WHERE {sql.of_runs([key])} AND type = {SPAN} AND NOT {sql.one_of("id", ids)}"""
        )
        return int(others)

    def _append(self, group: list[Prepared]) -> None:
        placed, tables = [], []
        for prepared in group:
            base, table = self._next_seq, prepared.plain()
            placed.append((prepared, base))
            tables.append(table.set_column(0, "seq", pc.add(table["seq"], base)))
            self._next_seq += prepared.seq_count
        origins = {k: v for prepared in group for k, v in prepared.origins.items()}
        rows = with_origins(pa.concat_tables(tables).combine_chunks(), origins)
        claims = self._claims(group, rows["run_hash"])
        self._database.insert("records", rows.append_column("claim", claims), prompt=True)
        self._summaries.note(placed)

    def _claims(self, group: list[Prepared], run_hashes: pa.ChunkedArray) -> pa.ChunkedArray:
        """For each row, the start under which its run's summary will probably be stored, or 0."""
        starts = {
            self._small_runs[key]: start_of(piece.row)
            for prepared in group
            for key, piece in prepared.pieces.items()
            if piece.row and key in self._small_runs
        }
        places = pc.index_in(run_hashes, value_set=pa.array(starts, pa.int64()))
        return pc.take(pa.array(starts.values(), pa.int64()), places).fill_null(0)


def with_origins(table: pa.Table, origins: Mapping[int, bytes | str]) -> pa.Table:
    """Each origin rides on the first row that has it, so that no collector need remember what is stored."""
    texts: list[bytes | str] = [b""] * table.num_rows
    firsts = pc.index_in(pa.array(list(origins), pa.int64()), value_set=table["origin"]).to_pylist()
    for row, encoded in zip(firsts, origins.values(), strict=True):
        if row is not None:
            texts[row] = encoded
    return table.append_column("origin_text", pa.array(texts, pa.binary()))
