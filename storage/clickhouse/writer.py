"""Appends batches to `records`, in groups, and refuses what must not be stored."""

import time
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import RunKey
from spanreel.model.component import Meter
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.clickhouse.summaries import Summaries
from spanreel.storage.group_commit import GroupCommit
from spanreel.storage.prepared import Prepared, Write
from spanreel.storage.record_rows import SPAN, digest, key_digest


class Writer:
    def __init__(
        self, database: Database, summaries: Summaries, max_spans_per_run: int, meter: Meter
    ) -> None:
        self._database, self._summaries, self._meter = database, summaries, meter
        self._sql = ClickHouseStatement(database.name)
        self._max_spans = max_spans_per_run
        self._next_seq = 0
        self.commits = GroupCommit(self._commit)
        meter.gauge("commit_queue_depth", lambda: self.commits.depth)

    def commit(self, prepared: Prepared) -> None:
        self._summaries.hold_back()
        write = Write(prepared)
        self.commits.submit(write)
        if write.refusal:
            raise write.refusal

    def _commit(self, group: list[Write]) -> None:
        started = time.perf_counter()
        keys = {key for write in group for key in write.prepared.pieces}
        erased, most_spans = self._look_up(keys)
        for write in group:
            if not erased.isdisjoint(write.prepared.pieces):
                write.prepared = write.prepared.without(erased)
            for key, piece in write.prepared.pieces.items():
                most_spans[key] += piece.spans
        if crowded := {key for key, count in most_spans.items() if count > self._max_spans}:
            for write in group:
                self._enforce_limit(write, crowded & write.prepared.pieces.keys())
                self._append([write.prepared])
        else:
            self._append([write.prepared for write in group])
        self._meter.observe("commit", time.perf_counter() - started)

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
            FROM {db}.directory WHERE {one_of("run_hash", list(run_hashes.values()))}""",
            prompt=True,
        )
        self._next_seq = max(self._next_seq, now_ns, last_seq + 1)
        stored = dict.fromkeys(run_hashes.values(), 0)
        for run_hash, count in zip(hashes, spans, strict=True):
            stored[run_hash] += count
        buried = set(tombstones)
        erased = {key for key in keys if key_hashes[key] in buried}
        return erased, {key: stored[run_hashes[key]] for key in keys}

    def _enforce_limit(self, write: Write, keys: set[RunKey]) -> None:
        sql, over = self._sql, set()
        for key in keys:
            if ids := list(write.prepared.span_ids(key)):
                [(others,)] = self._database.rows(
                    f"""SELECT uniqExact(id) FROM {sql.record_copies}
                    WHERE {sql.of_runs([key])} AND type = {SPAN} AND NOT {sql.one_of("id", ids)}"""
                )
                if others + len(ids) > self._max_spans:
                    over.add(key)
        if over:
            write.refuse(over, self._max_spans)

    def _append(self, group: list[Prepared]) -> None:
        placed, tables = [], []
        for prepared in group:
            if prepared.pieces:
                base, table = self._next_seq, prepared.table
                placed.append((prepared, base))
                tables.append(table.set_column(0, "seq", pc.add(table["seq"], base)))
                self._next_seq += prepared.seq_count
        if tables:
            origins = {k: v for prepared in group for k, v in prepared.origins.items()}
            rows = with_origins(pa.concat_tables(tables).combine_chunks(), origins)
            self._database.insert("records", rows, prompt=True)
            self._summaries.note(placed)


def with_origins(table: pa.Table, origins: Mapping[int, bytes | str]) -> pa.Table:
    """Each origin rides on the first row that has it, so that no collector need remember what is stored."""
    texts: list[bytes | str] = [b""] * table.num_rows
    firsts = pc.index_in(pa.array(list(origins), pa.int64()), value_set=table["origin"]).to_pylist()
    for row, encoded in zip(firsts, origins.values(), strict=True):
        if row is not None:
            texts[row] = encoded
    return table.append_column("origin_text", pa.array(texts, pa.binary()))
