"""Keeps `summaries` in step with `records`, among collectors that share no lock.

Every insert leaves a row in `pending` for each of its runs. Any collector may summarise such a run, and then
cancels the rows that it saw before it began. A summary's version comes from the run's directory entry, read
before its records. That only grows, so a summary that is stored late never replaces one that covers more.

Summaries are sorted by start time, which a further record can change. So a start must first be claimed in the
directory, and a summary is stored with a dead row under every other start that was claimed. Mostly the
insert of a run's root has claimed it. A separate claim is pending work too, until its collector has seen that
the run did not grow meanwhile, for then every summary that covers more knows of the claim.
"""

import logging
import secrets
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain
from spanreel.storage import run_rows
from spanreel.storage.clickhouse.database import SMALL, Database
from spanreel.storage.clickhouse.directory import Directory, Entry, arrived_with
from spanreel.storage.clickhouse.removal import Removal
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import RunRecords, digest, table_of

log = logging.getLogger(__name__)

_ROUND_RECORDS = 32_768
_ROUNDS_BEHIND = 3
"""When this many rounds are waiting, writers wait too, which bounds memory and the work left to a read."""
_PATIENCE_SECONDS = 3
_IDLE_SECONDS = 1.0
_ORPHAN_SECONDS = 15
"""Until then, a run is left to the collectors that wrote it, which mostly have its summary at hand."""
_SMALL_RUN = 128
_QUIET_SECONDS_PER_RECORD = 0.001
_MOST_TRIES = 3

_NUMBER = pa.int64()
_PENDING = pa.schema([(name, _NUMBER) for name in ("run_hash", "mark", "records", "due")])
_CLAIMS = pa.schema(
    [
        *((name, pa.string()) for name in ("project_id", "run_id")),
        *((name, _NUMBER) for name in ("run_hash", "first_ns", "last_ns", "last_seq", "mark")),
        ("starts", pa.list_(_NUMBER)),
    ]
)
_ROWS = run_rows.SCHEMA.append(pa.field("covers", _NUMBER)).append(pa.field("live", pa.bool_()))
_START = run_rows.SCHEMA.names.index("start_ns")
_DEAD_KEEPS = {_ROWS.names.index(name) for name in ("last_seq", "run_hash", "project_id", "id", "covers")}

Row = tuple[Any, ...]
ReadOutlines = Callable[[Collection[RunKey], str], dict[RunKey, RunRecords]]


class _Work(NamedTuple):
    """What is pending for the runs that have one id."""

    marks: list[int]
    records: int
    quiet_seconds: int


class _Written(NamedTuple):
    """The last piece of a run that this collector wrote. `row` is its summary, if the run has no more."""

    last_seq: int
    records: int
    row: Row | None


class Summaries:
    def __init__(
        self, database: Database, directory: Directory, removal: Removal, read_outlines: ReadOutlines
    ) -> None:
        self._database, self._directory, self._removal = database, directory, removal
        self._read_outlines = read_outlines
        self._lock = threading.Lock()
        """Only saves work: two threads would summarise the same runs."""
        self._state = threading.Condition()
        self._written: dict[RunKey, _Written] = {}
        self._rounds_waiting = 0.0
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._keep_up, name="summaries", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(_PATIENCE_SECONDS)

    def note(self, placed: list[tuple[Prepared, int]]) -> None:
        """Takes in committed batches, each with its first `seq`."""
        with self._state:
            for prepared, base in placed:
                for key, piece in prepared.pieces.items():
                    first, last = base + piece.first_seq, base + piece.last_seq
                    row = piece.row and (first, last, *piece.row)
                    self._written[key] = _Written(last, piece.records, row)
                self._rounds_waiting += prepared.table.num_rows / _ROUND_RECORDS
        if self._rounds_waiting >= 1:
            self._wake.set()

    def hold_back(self) -> None:
        with self._state:
            if not self._state.wait_for(lambda: self._rounds_waiting < _ROUNDS_BEHIND, _PATIENCE_SECONDS):
                raise TryAgain("ClickHouse is not keeping up. Try again.")

    def _keep_up(self) -> None:
        while True:
            self._wake.wait(_IDLE_SECONDS)
            self._wake.clear()
            if self._closing:
                return
            try:
                self.settle(everything=False)
            except TryAgain as error:
                log.debug("Summaries wait: %s", error)
            except Exception:
                log.exception("Summaries failed.")

    def settle(self, *, everything: bool) -> None:
        with self._lock:
            with self._state:
                written, self._written, self._rounds_waiting = self._written, {}, 0
                self._state.notify_all()
            pending = self._pending()
            if not everything:
                own = {digest(run_id) for _, run_id in written}
                pending = {h: w for h, w in pending.items() if h in own or w.quiet_seconds >= _ORPHAN_SECONDS}
            for work in _rounds(pending):
                self._round(work, written, everything)

    def _pending(self) -> dict[int, _Work]:
        rows = self._database.rows(
            f"""SELECT run_hash, groupArray(mark), sum(size), toInt64(now() - max(at)) FROM (
                SELECT run_hash, mark, max(records) AS size, max(since) AS at
                FROM {self._database.name}.pending GROUP BY run_hash, mark HAVING sum(due) > 0
            ) GROUP BY run_hash ORDER BY min(at) {SMALL}"""
        )
        return {row[0]: _Work(*row[1:]) for row in rows}

    def _round(self, work: dict[int, _Work], written: dict[RunKey, _Written], everything: bool) -> None:
        entries = self._directory.by_hash(work)
        if not everything:
            waiting = {entry.run_hash for entry in entries.values() if _can_wait(entry, work[entry.run_hash])}
            entries = {key: entry for key, entry in entries.items() if entry.run_hash not in waiting}
            work = {run_hash: due for run_hash, due in work.items() if run_hash not in waiting}
        done = [(run_hash, mark) for run_hash, due in work.items() for mark in due.marks]
        # A collector that looked for the tombstone just before it was written has stored what it must not.
        if entries and (erased := self._directory.erased(entries)):
            self._removal.delete(erased, forever=True)
            entries = {key: entry for key, entry in entries.items() if key not in erased}
        for _ in range(_MOST_TRIES):
            if entries:
                entries, claims = self._summarise(entries, written)
                done += claims
        self._database.insert("pending", table_of([(*piece, 0, -1) for piece in done], _PENDING))

    def _summarise(
        self, entries: dict[RunKey, Entry], written: dict[RunKey, _Written]
    ) -> tuple[dict[RunKey, Entry], list[tuple[int, int]]]:
        """Returns the runs that grew while a start was claimed for them, and the claims that held."""
        rows = self._rows(entries, written)
        claims, stored = {}, []
        for key, row in rows.items():
            entry = entries[key]
            if row[_START] not in entry.starts:
                claims[key] = *key, row[2], *entry[:3], secrets.randbits(63), [row[_START]]
            live = row[0], entry.last_seq, *row[2:], entry.records, True
            stored.append(live)
            stored += [_dead(live, start) for start in entry.starts if start != row[_START]]
        self._database.insert("directory", table_of(list(claims.values()), _CLAIMS))
        self._database.insert("summaries", table_of(stored, _ROWS))
        deleted = self._directory.deleted_since(entries) | (entries.keys() - rows)
        self._removal.sweep({key: entries[key] for key in deleted})
        overtaken = {
            key: now
            for key, now in self._directory.entries(claims.keys() - deleted).items()
            if now.records != entries[key].records
        }
        return overtaken, [(claim[2], claim[-2]) for key, claim in claims.items() if key not in overtaken]

    def _rows(self, entries: dict[RunKey, Entry], written: dict[RunKey, _Written]) -> dict[RunKey, Row]:
        rows = {}
        for key, entry in entries.items():
            piece = written.get(key)
            if piece and piece.row and (piece.last_seq, piece.records) == (entry.last_seq, entry.records):
                rows[key] = piece.row
        if rest := {key: entry for key, entry in entries.items() if key not in rows and entry.records}:
            runs = self._read_outlines(rest, arrived_with(rest.values()))
            rows.update(zip(runs, run_rows.rows_of(runs), strict=True))
        return rows


def start_of(piece_row: Row) -> int:
    """A piece's row lacks the two columns of `seq`."""
    return int(piece_row[_START - 2])


def _can_wait(entry: Entry, work: _Work) -> bool:
    """A large run waits until it has grown by half or gone quiet, so that its pieces cost linear time."""
    summarised = entry.records - work.records
    if summarised < _SMALL_RUN or work.records >= summarised / 2:
        return False
    return work.quiet_seconds <= summarised * _QUIET_SECONDS_PER_RECORD


def _rounds(pending: dict[int, _Work]) -> Iterator[dict[int, _Work]]:
    part: dict[int, _Work] = {}
    records = 0
    for run_hash, work in pending.items():
        part[run_hash] = work
        records += work.records + 1
        if records >= 2 * _ROUND_RECORDS:
            yield part
            part, records = {}, 0
    if part:
        yield part


def _dead(row: Row, start_ns: int) -> Row:
    """It replaces the summary that is stored under another start, and holds no content."""
    cells = [cell if at in _DEAD_KEEPS else cell and type(cell)() for at, cell in enumerate(row)]
    cells[_START] = start_ns
    return tuple(cells)
