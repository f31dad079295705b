"""The reads that every SQL engine answers the same way, over `records`, `origins` and `runs`."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from spanreel.model.batch import Batch, RunKey
from spanreel.model.query import (
    OPENING_CHARACTERS,
    Grouping,
    Page,
    Position,
    RunFilter,
    SessionHead,
    ToolTotals,
    Totals,
)
from spanreel.model.run import Run
from spanreel.storage import filters
from spanreel.storage.dialect import Statement
from spanreel.storage.record_rows import (
    EVENT,
    OUTLINE_COLUMNS,
    SPAN,
    WHOLE_COLUMNS,
    RunRecords,
    decode_origin,
    digest,
    from_rows,
    outline_of,
)
from spanreel.storage.run_rows import TEXTS, decode_run, summary_of
from spanreel.storage.store import Store
from spanreel.storage.totals import Totaller

_SORT_COLUMNS = {
    "start": "start_ns",
    "cost": "cost_picos",
    "duration": "duration_ms",
    "tokens": "total_tokens",
    "spans": "span_count",
}
_ORIGIN = WHOLE_COLUMNS.index("origin")


class SqlStore(Store):
    @abstractmethod
    def statement(self) -> Statement: ...

    @abstractmethod
    def rows(self, sql: Statement, text: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def settle(self) -> None:
        """Brings the `runs` table up to date with every write that has returned."""

    def narrow(self, keys: Collection[RunKey]) -> str:
        """A condition on `records` that keeps all of these runs and lets the engine skip most of the rest."""
        return "true"

    def read_records(
        self,
        keys: Collection[RunKey],
        *,
        payloads: bool,
        span_id: str | None = None,
        narrow: str | None = None,
    ) -> dict[RunKey, RunRecords]:
        sql = self.statement()
        terms = [narrow or self.narrow(keys), sql.one_of("run_hash", [digest(id) for _, id in keys])]
        if span_id is not None:
            wanted = sql.bind(span_id)
            terms.append(f"(type = {SPAN} AND id = {wanted} OR type = {EVENT} AND parent_id = {wanted})")
        source = f"FROM {sql.record_copies} WHERE {' AND '.join(terms)} {sql.copy_order}"
        if payloads:
            rows = self.whole_rows(sql, WHOLE_COLUMNS, source)
        else:
            rows = self.rows(sql, f"SELECT {', '.join(OUTLINE_COLUMNS)} {source}")
        rows.sort(key=lambda row: row[0])
        runs = from_rows(rows, self.origins({row[_ORIGIN] for row in rows}) if payloads else {})
        return {key: runs[key] for key in keys if key in runs}

    def whole_rows(self, sql: Statement, columns: Sequence[str], source: str) -> list[tuple[Any, ...]]:
        """Columns of `records`, `attributes` among them, in any order of rows. `source` starts at FROM."""
        return self.rows(sql, f"SELECT {', '.join(columns)} {source}")

    def origins(self, digests: set[int]) -> dict[int, Any]:
        sql = self.statement()
        text = f"SELECT origin, encoded FROM {sql.origins} WHERE {sql.one_of('origin', list(digests))}"
        return {number: decode_origin(encoded) for number, encoded in self.rows(sql, text)}

    def load(self, key: RunKey, *, payloads: bool = True) -> tuple[Run, Batch] | None:
        return self._load([key], payloads).get(key)

    def load_many(self, keys: Collection[RunKey]) -> dict[RunKey, tuple[Run, Batch]]:
        return self._load(keys, True)

    def _load(self, keys: Collection[RunKey], payloads: bool) -> dict[RunKey, tuple[Run, Batch]]:
        """A run always agrees with the records that come with it."""
        loaded = {}
        for key, records in self.read_records(keys, payloads=payloads).items():
            batch = records.batch()
            loaded[key] = self.current_summary(key, records) or summary_of(key, records, batch), batch
        return loaded

    def current_summary(self, key: RunKey, records: RunRecords) -> Run | None:
        """The stored summary of exactly these records, if it is quicker to fetch than to make."""
        return None

    def load_span(self, key: RunKey, span_id: str) -> Batch:
        records = self.read_records([key], payloads=True, span_id=span_id).get(key)
        return records.batch() if records else Batch()

    def find(self, where: RunFilter, page: Page) -> tuple[list[Run], Position | None]:
        self.settle()
        return self.page_of(where, page)

    def page_of(self, where: RunFilter, page: Page) -> tuple[list[Run], Position | None]:
        sql = self.statement()
        order = (_SORT_COLUMNS[page.sort], "id", "project_id")
        condition = f"{filters.condition(sql, where)} AND {_after(sql, order, page.after, page.descending)}"
        found = self.rows(
            sql,
            f"""SELECT {", ".join(order)}, run_hash, last_seq, start_ns FROM {sql.runs} WHERE {condition}
            ORDER BY {_order_by(order, page.descending)} LIMIT {page.limit + 1:d}""",
        )
        shown = found[: page.limit]
        if not shown:
            return [], None
        # Summaries are large, so they are fetched only once the page is chosen.
        near = sql.near_runs([row[5] for row in shown], min(row[4] for row in shown))
        by_key = self._summaries_of([row[3] for row in shown], near, page)
        if moved := [row[3] for row in shown if row[1:3] not in by_key]:
            by_key |= self._summaries_of(moved, "true", page)
        runs = [by_key[row[1:3]] for row in shown if row[1:3] in by_key]
        return runs, Position(*shown[-1][:3]) if len(found) > page.limit else None

    def _summaries_of(self, run_hashes: list[int], near: str, page: Page) -> dict[tuple[Any, ...], Run]:
        sql = self.statement()
        wanted = sql.one_of("run_hash", run_hashes)
        texts = [sql.first_characters(name, OPENING_CHARACTERS) if page.openings else name for name in TEXTS]
        rows = self.rows(
            sql,
            f"SELECT id, project_id, summary, {', '.join(texts)} FROM {sql.runs} WHERE {near} AND {wanted}",
        )
        return {row[:2]: decode_run(*row[2:]) for row in rows}

    def keys(self, where: RunFilter) -> list[RunKey]:
        self.settle()
        sql = self.statement()
        condition = filters.condition(sql, where)
        return self.rows(
            sql, f"SELECT project_id, id FROM {sql.runs} WHERE {condition} ORDER BY start_ns, id"
        )

    def totals(self, where: RunFilter, groupings: Sequence[Grouping]) -> list[list[Totals]]:
        self.settle()
        return Totaller(self.statement, self.rows, where).totals(groupings, self.may_have_twins())

    def may_have_twins(self) -> bool:
        """False promises that no two runs report one call, which saves totals a third of their time."""
        return True

    def tool_totals(self, where: RunFilter, limit: int) -> list[ToolTotals]:
        self.settle()
        sql = self.statement()
        uses = f"SELECT {sql.each('tools')} AS t FROM {sql.runs} WHERE {filters.condition(sql, where)}"
        text = f"""SELECT t.name, sum(t.calls), sum(t.failures) FROM ({uses})
            GROUP BY t.name ORDER BY 3 DESC, 2 DESC, 1 LIMIT {limit:d}"""
        return [ToolTotals(*row) for row in self.rows(sql, text)]

    def sessions(self, where: RunFilter, limit: int, after: Position | None = None) -> list[SessionHead]:
        self.settle()
        sql = self.statement()
        order = ("latest", "session_key", "project_id")
        text = f"""SELECT project_id, session_key, max(start_ns) AS latest FROM {sql.runs}
            WHERE session_key IS NOT NULL AND copy_of IS NULL AND {filters.condition(sql, where)}
            GROUP BY project_id, session_key HAVING {_after(sql, order, after, True)}
            ORDER BY {_order_by(order, True)} LIMIT {limit:d}"""
        return [SessionHead(*row) for row in self.rows(sql, text)]

    def projects(self) -> list[str]:
        self.settle()
        sql = self.statement()
        return [row[0] for row in self.rows(sql, f"SELECT DISTINCT project_id FROM {sql.runs} ORDER BY 1")]


def rederived_outlines(run: RunRecords, derive: Callable[[Batch], None]) -> list[tuple[int, bytes]]:
    """Derives a run's facts again, in place. Returns the `seq` and outline of each record that changed."""
    before = [(seq, record, outline_of(record)) for seq, record in run.latest.values()]
    derive(run.batch())
    return [(seq, new) for seq, record, old in before if (new := outline_of(record)) != old]


def _order_by(columns: tuple[str, ...], descending: bool) -> str:
    return ", ".join(f"{column} {'DESC' if descending else 'ASC'}" for column in columns)


def _after(sql: Statement, columns: tuple[str, str, str], position: Position | None, descending: bool) -> str:
    if position is None:
        return "true"
    value, id, project_id = map(sql.bind, (position.value, position.id, position.project_id))
    past = "<" if descending else ">"
    first, second, third = columns
    tie = f"({second}, {third}) {past} ({id}, {project_id})"
    return f"{first} {past}= {value} AND ({first} {past} {value} OR {tie})"
