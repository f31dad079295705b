"""The trace store on ClickHouse, which any number of collectors can share."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Meter
from spanreel.model.errors import BadInput, ConfigError, TryAgain
from spanreel.model.query import Page, Position, RunFilter, Table
from spanreel.model.run import Run
from spanreel.model.settings import Limits
from spanreel.storage.clickhouse.address import Address, TableEngine
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.clickhouse.directory import Directory, arrived_with
from spanreel.storage.clickhouse.policies import SharedPolicies
from spanreel.storage.clickhouse.removal import Removal
from spanreel.storage.clickhouse.schema import migrations
from spanreel.storage.clickhouse.summaries import Summaries
from spanreel.storage.clickhouse.user_sql import UserSql
from spanreel.storage.clickhouse.writer import Writer
from spanreel.storage.dialect import Statement
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import SCHEMA, RunRecords, digest, table_of
from spanreel.storage.sql_store import SqlStore, rederived_outlines

log = logging.getLogger(__name__)

_STEP_RECORDS = 16_384
_STEP_RUNS = 10_000
_RECENT_RUNS = 20_000
_OUTLINE = SCHEMA.names.index("outline")


class ClickHouseStore(SqlStore):
    def __init__(
        self,
        address: Address,
        limits: Limits = Limits(),
        meter: Meter = Meter(),
        table_engine: TableEngine | None = None,
        cluster_name: str = "",
        requests_in_progress: Callable[[], int] = int,
    ) -> None:
        """An engine that can't be reached stops no start: every call raises `TryAgain` until it can."""
        on_cluster = f"ON CLUSTER '{cluster_name}'" if cluster_name else ""
        steps = migrations(f"`{address.database}`", on_cluster, table_engine or TableEngine())
        self.database = Database(address, steps, on_cluster)
        try:
            self.database.open()
        except TryAgain as error:
            log.warning("%s Until then, senders are told to retry.", error)
        except ConfigError:
            self.database.close()
            raise
        self.policies = SharedPolicies(self.database)
        self._directory = Directory(self.database)
        self.removal = Removal(self.database, self._directory)
        self._summaries = Summaries(self.database, self._directory, self.removal, self._outlines)
        self._writer = Writer(
            self.database, self._summaries, limits.max_spans_per_run, meter, requests_in_progress
        )
        self._user_sql = UserSql(self.database)

    def close(self) -> None:
        self._writer.commits.close()
        self.database.close()
        self._summaries.close()

    def statement(self) -> ClickHouseStatement:
        return ClickHouseStatement(self.database.name)

    def rows(self, sql: Statement, text: str) -> list[tuple[Any, ...]]:
        return self.database.rows(text)

    def settle(self) -> None:
        self._summaries.settle(everything=True)

    def narrow(self, keys: Collection[RunKey]) -> str:
        return arrived_with(self._directory.entries(keys).values())

    def _outlines(self, keys: Collection[RunKey], narrow: str) -> dict[RunKey, RunRecords]:
        return self.read_records(keys, payloads=False, narrow=narrow)

    def commit(self, *prepared: Prepared) -> None:
        self._writer.commit(*prepared)

    def locate(self, run_ids: Collection[str]) -> list[RunKey]:
        wanted = set(run_ids)
        found = self._directory.by_hash(map(digest, wanted))
        return sorted(key for key, entry in found.items() if key[1] in wanted and entry.records)

    def page_of(self, where: RunFilter, page: Page) -> tuple[list[Run], Position | None]:
        """The latest runs are looked for among the table's last rows first, which spares reading the rest."""
        if page.sort == "start" and page.descending:
            bounds = (page.after.value if page.after else None, where.until_ns)
            ends = [end for end in bounds if end is not None]
            earlier = f"start_ns <= {self.statement().bind(min(ends))}" if ends else "true"
            for (since_ns,) in self.database.rows(
                f"""SELECT start_ns FROM {self.database.name}.summaries WHERE {earlier}
                ORDER BY start_ns DESC LIMIT 1 OFFSET {_RECENT_RUNS}"""
            ):
                if since_ns > (where.since_ns or 0):
                    runs, after = super().page_of(replace(where, since_ns=since_ns), page)
                    if after:
                        return runs, after
        return super().page_of(where, page)

    def query(
        self,
        sql: str,
        *,
        projects: Collection[str] | None,
        hidden_projects: Collection[str],
        max_rows: int,
        timeout_seconds: float,
    ) -> Table:
        self.settle()
        return self._user_sql.run(sql, projects, hidden_projects, max_rows, timeout_seconds)

    def every_run(self) -> Iterator[tuple[RunKey, int]]:
        """Each run with its number of records. Runs may come and go meanwhile."""
        after = "true"
        while rows := self.database.rows(
            f"""SELECT run_hash FROM {self.database.name}.directory WHERE {after}
            ORDER BY run_hash LIMIT {_STEP_RUNS}"""
        ):
            entries = self._directory.by_hash(run_hash for (run_hash,) in rows)
            yield from ((key, entry.records) for key, entry in entries.items())
            after = f"run_hash > {rows[-1][0]}"

    def rederive(self, derive: Callable[[Batch], None]) -> Iterator[tuple[int, int]]:
        self.settle()
        [(total,)] = self.database.rows(f"SELECT count(*) FROM {self.statement().runs}")
        yield 0, total
        step: list[RunKey] = []
        done = records = 0
        for done, (key, size) in enumerate(self.every_run(), 1):
            step.append(key)
            records += size
            if records >= _STEP_RECORDS:
                self._rederive(step, derive)
                step, records = [], 0
                yield done, max(done, total)
        self._rederive(step, derive)
        yield done, done

    def _rederive(self, keys: list[RunKey], derive: Callable[[Batch], None]) -> None:
        """Stores records again under the same `seq`, so that a copy which arrives meanwhile still wins."""
        runs = self.read_records(keys, payloads=True)
        outlines: dict[tuple[RunKey, int], bytes | None] = {}
        for key, run in runs.items():
            # A run gets a new summary only with a new row, so its last is stored again in any case.
            outlines[key, run.last_seq] = None
            outlines.update(((key, seq), outline) for seq, outline in rederived_outlines(run, derive))
        sql = self.statement()
        wanted = f"{sql.of_runs(runs)} AND {sql.one_of('seq', [seq for _, seq in outlines])}"
        rows, added = [], dict.fromkeys(runs, 0)
        for *row, revision in self.database.rows(
            f"SELECT {', '.join(SCHEMA.names)}, revision FROM {sql.records} WHERE {wanted}"
        ):
            if (place := ((row[3], row[4]), row[0])) in outlines:
                row[_OUTLINE] = outlines[place] or row[_OUTLINE].encode()
                rows.append((*row, max(revision + 1, time.time_ns())))
                added[place[0]] += 1
        self.database.insert("records", table_of(rows, SCHEMA.append(pa.field("revision", pa.int64()))))
        entries = self._directory.entries(runs)
        # A run that has no other rows than these was deleted a moment ago.
        self.delete([key for key, entry in entries.items() if entry.records <= added[key]], forever=False)
        self.settle()

    def delete(self, keys: Collection[RunKey], *, forever: bool) -> int:
        return self.removal.delete(keys, forever=forever)

    def erased(self, keys: Collection[RunKey]) -> set[RunKey]:
        return self._directory.erased(keys)

    def holds_erased_bytes(self) -> bool:
        return bool(self.removal.unpurged())

    def size_bytes(self) -> int:
        """Deleted rows count as gone, though their bytes wait for a merge."""
        db, sql = self.database.name, self.statement()
        kept = ", ".join(
            f"'{table}', (SELECT count() FROM {db}.{table})"
            for table in ("records", "summaries", "directory")
        )
        [(size,)] = self.database.rows(
            f"""WITH map({kept}) AS kept
            SELECT toInt64(sum(size * if(mapContains(kept, table), least(kept[table] / held, 1), 1))) FROM (
                SELECT table, sum(bytes_on_disk) AS size, greatest(sum(rows), 1) AS held FROM system.parts
                WHERE active AND database = {sql.bind(self.database.address.database)} GROUP BY table
            )"""
        )
        return int(size or 0)

    def compact(self) -> None:
        self.settle()
        self.removal.compact()

    def backup(self, folder: Path) -> None:
        raise BadInput(
            "The traces are in ClickHouse, which makes its own backups: run BACKUP DATABASE "
            f"{self.database.address.database} there. See docs/scaling.md."
        )
