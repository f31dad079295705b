"""Copies the live tables into a fresh file while ingest goes on, for compaction and for backups."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spanreel.storage.duckdb.database import Database
from spanreel.storage.duckdb.dialect import DuckDBStatement
from spanreel.storage.duckdb.summaries import Journal, Summaries, delete_by_seq
from spanreel.storage.duckdb.writer import Writer

_STEP_RECORDS = 131_072
_LAST_ROUND_RECORDS = 20_000
"""Writers wait for the last round, so earlier ones go on until no more than this is left."""
_MOST_ROUNDS = 50


class Rewrite:
    """The caller keeps deletions and other rewrites out for as long as this runs."""

    def __init__(self, database: Database, summaries: Summaries, writer: Writer) -> None:
        self._database, self._summaries, self._writer = database, summaries, writer
        self._copied_seq = 0

    def compact(self) -> None:
        with self._database.copying() as copy, self._caught_up():
            copy.replace(self._finish)
            self._writer.known_origins.clear()

    def back_up(self, path: Path) -> None:
        with self._database.copying(path), self._caught_up():
            self._finish()

    @contextmanager
    def _caught_up(self) -> Iterator[None]:
        """Copies nearly everything, then holds writers back for the block."""
        summaries = self._summaries
        with summaries.lock:
            summaries.journal = Journal()
        try:
            self._database.rows("INSERT INTO fresh.runs SELECT * FROM runs")
            for _ in range(_MOST_ROUNDS):
                self._round()
                if summaries.committed_seq - self._copied_seq < _LAST_ROUND_RECORDS:
                    break
            with self._writer.commits.paused(), summaries.lock:
                yield
        finally:
            with summaries.lock:
                summaries.journal = None

    def _round(self) -> None:
        with self._summaries.lock:
            journal, self._summaries.journal = self._summaries.journal, Journal()
            upto = self._summaries.committed_seq
        assert journal is not None
        while self._copied_seq < upto:
            end = min(self._copied_seq + _STEP_RECORDS, upto)
            within = f"seq > {self._copied_seq} AND seq <= {end}"
            self._database.rows(
                f"""INSERT INTO fresh.records SELECT * FROM records WHERE {within};
                INSERT INTO fresh.origins SELECT * FROM origins ANTI JOIN fresh.origins USING (origin)
                WHERE origin IN (SELECT origin FROM records WHERE {within})"""
            )
            self._copied_seq = end
        sql = DuckDBStatement()
        changed = sql.one_of("run_hash", list(journal.run_hashes))
        with self._database.transaction() as cursor:
            delete_by_seq(cursor, "fresh.records", "seq", journal.superseded)
            cursor.execute(f"DELETE FROM fresh.runs WHERE {changed}", sql.parameters)
            cursor.execute(f"INSERT INTO fresh.runs SELECT * FROM runs WHERE {changed}", sql.parameters)

    def _finish(self) -> None:
        self._round()
        self._database.rows(
            """INSERT INTO fresh.stale_runs SELECT * FROM stale_runs;
            INSERT INTO fresh.erased_runs SELECT DISTINCT key_hash, true FROM erased_runs"""
        )
