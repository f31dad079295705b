"""Copies a DuckDB store's rows into ClickHouse as they are, from wherever an earlier copy stopped."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import pyarrow as pa

from spanreel.storage.clickhouse.store import ClickHouseStore
from spanreel.storage.clickhouse.writer import with_origins
from spanreel.storage.duckdb import pack_sql, packs
from spanreel.storage.record_rows import SCHEMA, key_digest, table_of
from spanreel.storage.sql_store import SqlStore

_STEP_RECORDS = 16_384
_STEP_BYTES = 128 * 1024 * 1024
_MOST_CHECKPOINTS = 10_000
_IS_RECORD = f"type <> {packs.PACK}"


def copy_records(source: SqlStore, target: ClickHouseStore) -> Iterator[tuple[int, int]]:
    """Yields the records done and the total.

    Rows keep their `seq`, which is below any that a collector gives. So copying one twice is harmless, and
    never undoes what reached ClickHouse directly.
    """
    source.settle()  # It drops replaced copies, which must not happen between two reads.
    _copy_tombstones(source, target)
    after = _resume_point(source, target)
    [(done, total)] = _rows(
        source, f"SELECT count(CASE WHEN seq <= {after} THEN 1 END), count(*) FROM records WHERE {_IS_RECORD}"
    )
    yield done, total
    while last := _end_of_step(source, after):
        within = f"seq > {after} AND seq <= {last} AND {_IS_RECORD}"
        rows = source.whole_rows(source.statement(), SCHEMA.names, f"FROM records WHERE {within}")
        rows.sort(key=itemgetter(0))
        erased = target.erased({row[3:5] for row in rows})
        kept = table_of([row for row in rows if row[3:5] not in erased], SCHEMA)
        used = f"origin IN (SELECT origin FROM records WHERE {within})"
        origins = dict(_rows(source, f"SELECT origin, encoded FROM origins WHERE {used}"))
        target.database.insert("records", with_origins(kept, origins))
        target.settle()
        target.database.insert("copied", pa.table({"seq": [last], "received_ns": [rows[-1][1]]}))
        after, done = last, done + len(rows)
        yield done, total


def _rows(source: SqlStore, text: str) -> list[tuple[Any, ...]]:
    return source.rows(source.statement(), text)


def _end_of_step(source: SqlStore, after: int) -> int | None:
    [(first,)] = _rows(source, f"SELECT min(seq) FROM records WHERE seq > {after} AND {_IS_RECORD}")
    if first is None:
        return None
    [(last,)] = _rows(
        source,
        f"""SELECT max(seq) FROM (
            SELECT seq, sum(size) OVER (ORDER BY seq) - size AS before FROM (
                SELECT seq, strlen(concat({pack_sql.ATTRIBUTES}, detail)) AS size FROM records
                WHERE seq >= {first} AND seq < {first + _STEP_RECORDS} AND {_IS_RECORD}
            )
        ) WHERE before < {_STEP_BYTES}""",
    )
    return int(last)


def _resume_point(source: SqlStore, target: ClickHouseStore) -> int:
    """A checkpoint counts only if this store has that very record, so another store's are passed over."""
    checkpoints = set(
        target.database.rows(
            f"""SELECT seq, received_ns FROM {target.database.name}.copied
            ORDER BY seq DESC LIMIT {_MOST_CHECKPOINTS}"""
        )
    )
    sql = source.statement()
    among = sql.one_of("seq", [seq for seq, _ in checkpoints])
    held = source.rows(sql, f"SELECT seq, received_ns FROM records WHERE {among}")
    return int(max((seq for seq, _ in checkpoints.intersection(held)), default=0))


def _copy_tombstones(source: SqlStore, target: ClickHouseStore) -> None:
    """A run that was erased after an earlier copy took it is erased from ClickHouse too."""
    new = {key_hash for (key_hash,) in _rows(source, "SELECT key_hash FROM erased_runs")}
    among = target.statement().one_of("key_hash", list(new))
    text = f"SELECT key_hash FROM {target.database.name}.erased_runs WHERE {among}"
    if new := new.difference(key_hash for (key_hash,) in target.database.rows(text)):
        if held := [key for key, _ in target.every_run() if key_digest(key) in new]:
            # Without `forever` first: a tombstone would make the next copy think that this was done.
            target.delete(held, forever=False)
            target.compact()
        target.removal.add_tombstones(list(new))
