"""Reads the `directory` table, which finds a run by its id and says how much was ever written to it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from spanreel.model.batch import RunKey
from spanreel.storage.clickhouse.database import SMALL, Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.record_rows import digest, key_digest


class Entry(NamedTuple):
    first_ns: int
    last_ns: int
    """When its records arrived."""
    last_seq: int
    records: int
    spans: int
    """Both count every copy, so they only grow."""
    starts: list[int]
    """Every start time under which a summary of it may be stored."""
    run_hash: int


class Directory:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sql = ClickHouseStatement(database.name)

    def by_hash(self, run_hashes: Iterable[int]) -> dict[RunKey, Entry]:
        rows = self._database.rows(
            f"""SELECT toString(project_id), run_id, min(first_ns), max(last_ns), max(last_seq), sum(records),
                sum(spans), groupUniqArrayArray(starts), run_hash
            FROM {self._database.name}.directory WHERE {self._sql.one_of("run_hash", list(run_hashes))}
            GROUP BY run_hash, project_id, run_id {SMALL}"""
        )
        return {row[:2]: Entry(*row[2:]) for row in rows}

    def entries(self, keys: Collection[RunKey]) -> dict[RunKey, Entry]:
        found = self.by_hash({digest(run_id) for _, run_id in keys}) if keys else {}
        return {key: found[key] for key in keys if key in found}

    def deleted_since(self, entries: Mapping[RunKey, Entry]) -> set[RunKey]:
        """The runs that were deleted after these entries were read, whether or not they came again."""
        since_ns = min(entry.last_ns for entry in entries.values())
        doubtful = self._unseen(entries, f"last_ns >= {since_ns}")  # It spares reading the old parts.
        return self._unseen({key: entries[key] for key in doubtful}, "true") if doubtful else doubtful

    def _unseen(self, entries: Mapping[RunKey, Entry], narrow: str) -> set[RunKey]:
        wanted = self._sql.one_of("run_hash", [entry.run_hash for entry in entries.values()])
        rows = self._database.rows(
            f"""SELECT toString(project_id), run_id, first_ns FROM {self._database.name}.directory
            WHERE {narrow} AND records > 0 AND {wanted} {SMALL}"""
        )
        seen = (row[:2] for row in rows if (entry := entries.get(row[:2])) and row[2] <= entry.last_ns)
        return entries.keys() - seen

    def erased(self, keys: Collection[RunKey]) -> set[RunKey]:
        by_digest = {key_digest(key): key for key in keys}
        wanted = self._sql.one_of("key_hash", list(by_digest))
        text = f"SELECT key_hash FROM {self._database.name}.erased_runs WHERE {wanted} {SMALL}"
        return {by_digest[key_hash] for (key_hash,) in self._database.rows(text, prompt=True)}


def arrived_with(entries: Collection[Entry]) -> str:
    """A condition on `records` that keeps all of these runs, and lets the engine skip the other parts."""
    if not entries:
        return "false"
    return f"received_ns BETWEEN {min(e.first_ns for e in entries)} AND {max(e.last_ns for e in entries)}"
