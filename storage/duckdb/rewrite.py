"""Copies the live tables into a fresh file while ingest goes on, for compaction and for backups."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spanreel.storage.duckdb import pack_sql, packs
from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement
from spanreel.storage.duckdb.summaries import Journal, Summaries, delete_records
from spanreel.storage.duckdb.writer import Writer

_STEP_BYTES = 64 * 2**20
"""A checkpoint follows each step, so no row group of the copy is larger, however large its rows are."""
_MEASURED_AT_ONCE = 1_000_000
_RECORD_BYTES = f"{pack_sql.BYTES} + strlen(concat(outline, detail, name)) + 100"
_RUN_BYTES = "strlen(concat(summary, search_text, user_text, response_text)) + 500"
_LAST_ROUND_SECONDS = 0.5
"""Writers wait for the last round, which copies what arrived during the one before. That must be brief."""
_MOST_ROUNDS = 20


class Rewrite:
    """The caller keeps deletions and other rewrites out for as long as this runs."""

    def __init__(self, database: Database, summaries: Summaries, writer: Writer) -> None:
        self._database, self._summaries, self._writer = database, summaries, writer
        self._copied_seq = 0

    def compact(self) -> None:
        with self._database.copying() as copy, self._caught_up():
            # The copy lacks the origins that no record refers to any more.
            self._writer.known_origins.clear()
            copy.replace(self._finish)

    def back_up(self, path: Path) -> None:
        with self._database.copying(path), self._caught_up():
            self._finish()

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        """Copies nearly everything, then holds writers back for the block."""
        summaries = self._summaries
        with summaries.lock:
            # This deletes the records that later copies have replaced.
            summaries.settle(everything=True)
            summaries.journal = Journal()
        try:
            for within in self._steps("runs", "last_seq", "last_seq", _RUN_BYTES, 0, summaries.committed_seq):
                self._database.rows(f"INSERT INTO fresh.runs SELECT * FROM runs WHERE {within}")
            for _ in range(_MOST_ROUNDS):
                began = time.monotonic()
                self._round()
                if time.monotonic() - began < _LAST_ROUND_SECONDS:
                    break
            with summaries.lock, self._writer.commits.paused():
                yield
        finally:
            with summaries.lock:
                summaries.journal = None

    def _steps(self, table: str, seq: str, place: str, size: str, after: int, upto: int) -> Iterator[str]:
        """Conditions that cut a range of `seq` into steps of about equal size.

        Rows with one `place`, which is their `seq` or a little less, stay together.
        """

        def between(first: int, last: int) -> str:
            near = f"{seq} BETWEEN {first} AND {last + packs.MOST_RECORDS}"
            return f"{near} AND {place} BETWEEN {first} AND {last}"

        while after < upto:
            end = min(after + _MEASURED_AT_ONCE, upto)
            steps = self._database.rows(
                f"""SELECT min(place), max(place), sum(bytes) FROM (
                    SELECT *, sum(bytes) OVER (ORDER BY place) // {_STEP_BYTES} AS step FROM (
                        SELECT {place} AS place, {size} AS bytes FROM {table} WHERE {between(after + 1, end)}
                    )
                ) GROUP BY step ORDER BY step"""
            )
            for first, last, total in steps:
                yield between(first, last)
                if total > _STEP_BYTES / 8:
                    self._database.rows("CHECKPOINT fresh")
            after = end

    def _copy_records(self, within: str) -> None:
        """A pack that has lost a record stays behind, and its other records are copied unpacked."""
        broken = self._database.rows(
            f"""SELECT {pack_sql.PLACE} FROM records WHERE {within} GROUP BY 1
            HAVING count(slot) < max(flags) FILTER (type = {packs.PACK})"""
        )
        opened = f"{pack_sql.PLACE} IN {(*(seq for (seq,) in broken), -1)}"
        self._database.rows(
            f"""INSERT INTO fresh.records SELECT * REPLACE (
                CASE WHEN {opened} THEN {pack_sql.ATTRIBUTES} ELSE attributes END AS attributes,
                CASE WHEN NOT {opened} THEN slot END AS slot
            ) FROM records WHERE {within} AND NOT (type = {packs.PACK} AND {opened});
            INSERT INTO fresh.origins SELECT * FROM origins ANTI JOIN fresh.origins USING (origin)
            WHERE origin IN (SELECT origin FROM records WHERE {within})"""
        )

    def _round(self) -> None:
        with self._summaries.lock:
            journal, self._summaries.journal = self._summaries.journal, Journal()
            upto = self._summaries.committed_seq
        assert journal is not None
        for within in self._steps("records", "seq", pack_sql.PLACE, _RECORD_BYTES, self._copied_seq, upto):
            self._copy_records(within)
        self._copied_seq = upto
        sql = DuckDBStatement()
        changed = sql.one_of("run_hash", list(journal.run_hashes))
        with self._database.transaction() as cursor:
            delete_records(cursor, "fresh.records", journal.superseded)
            cursor.execute(f"DELETE FROM fresh.runs WHERE {changed}", sql.parameters)
            cursor.execute(f"INSERT INTO fresh.runs SELECT * FROM runs WHERE {changed}", sql.parameters)

    def _finish(self) -> None:
        self._round()
        self._database.rows(
            """INSERT INTO fresh.stale_runs SELECT * FROM stale_runs;
            INSERT INTO fresh.large_rows SELECT * FROM large_rows;
            INSERT INTO fresh.erased_runs SELECT DISTINCT key_hash, true FROM erased_runs"""
        )
