"""Sums over runs, by any grouping, with a call that two runs report counted once."""

from collections.abc import Callable, Sequence
from typing import Any

from spanreel.model.query import Grouping, RunFilter, Totals
from spanreel.storage import filters
from spanreel.storage.dialect import Statement
from spanreel.storage.run_rows import USAGE

Rows = Callable[[Statement, str], list[tuple[Any, ...]]]

_COLUMNS = {
    "person": "person_id",
    "failure_tag": "failure_tag",
    "agent": "agent_name",
    "task": "task_id",
    "session": "session_key",
    "project": "project_id",
}
_PER_RUN = {"spans": "span_count", "tool_calls": "tool_calls", "unmetered_calls": "unmetered_calls"}


class Totaller:
    def __init__(self, statement: Callable[[], Statement], rows: Rows, where: RunFilter) -> None:
        self._statement, self._rows, self._where = statement, rows, where

    def totals(self, groupings: Sequence[Grouping], may_have_twins: bool) -> list[list[Totals]]:
        sql = self._statement()
        has_twins = may_have_twins and bool(self._rows(sql, f"{self._twins(sql)} LIMIT 1"))
        return [self._groups(grouping, has_twins) for grouping in groupings]

    def _groups(self, grouping: Grouping, has_twins: bool) -> list[Totals]:
        by_model = "model" in grouping.by
        # The costliest groups are known only once all the usage is in.
        groups = self._over_runs(grouping, limit=None if has_twins or by_model else grouping.limit)
        corrections = [self._over_calls] * by_model + [self._twins_once] * has_twins
        for correct in corrections:
            for row in correct(grouping.by):
                group = tuple(row[: len(grouping.by)])
                _add(groups.setdefault(group, Totals(group=group)), USAGE, row[len(group) :])
        ranked = sorted(groups.values(), key=lambda t: (-t.cost_picos, -t.runs, str(t.group)))
        return ranked[: grouping.limit]

    def _over_runs(self, grouping: Grouping, limit: int | None) -> dict[tuple[Any, ...], Totals]:
        sql = self._statement()
        by_model = "model" in grouping.by
        sums = _PER_RUN | ({} if by_model else {name: name for name in USAGE})
        used = "CASE WHEN length(models) > 0 THEN models ELSE [model] END"
        columns = [f"{filters.failed()} AS failed", "duration_ms", *sums.values()]
        picked = self._picked(sql, grouping.by, [*columns, *[f"{sql.each(used)} AS used"] * by_model])
        keys = _keys(grouping.by, "used")
        measures = ["count(*)", "sum(CASE WHEN failed THEN 1 ELSE 0 END)"]
        measures += [f"sum({column})" for column in sums.values()]
        percentiles = [sql.percentiles("duration_ms")] * grouping.percentiles
        text = f"SELECT {', '.join(keys + measures + percentiles)} FROM ({picked}) {_group_by(keys)}"
        if limit is not None:
            text += f" ORDER BY {', '.join(['sum(cost_picos) DESC', 'count(*) DESC', *keys])} LIMIT {limit:d}"
        groups = {}
        for row in self._rows(sql, text):
            group, amounts = tuple(row[: len(keys)]), row[len(keys) : len(keys) + len(measures)]
            totals = Totals(group=group)
            _add(totals, ("runs", "failed_runs", *sums), amounts)
            if percentiles and totals.runs:
                totals.duration_ms_percentiles = tuple(map(round, row[-1]))
            groups[group] = totals
        return groups

    def _over_calls(self, by: tuple[str, ...]) -> list[tuple[Any, ...]]:
        sql = self._statement()
        keys = _keys(by, "c.model")
        calls = self._picked(sql, by, [f"{sql.each('calls')} AS c"])
        sums = [f"sum(c.{name})" for name in USAGE]
        return self._rows(sql, f"SELECT {', '.join(keys + sums)} FROM ({calls}) {_group_by(keys)}")

    def _twins_once(self, by: tuple[str, ...]) -> list[tuple[Any, ...]]:
        """Takes every report of a twice-reported call away, and adds the call back once.

        It gets the shortest report's usage, and goes to the run that says best whose it was.
        """
        sql = self._statement()
        keys = _keys(by, "c.model")
        names = [f"k{index}" for index in range(len(by))]
        owner = "(copy_of IS NOT NULL, person_id IS NULL, session_key IS NULL, id) AS owner"
        calls = self._picked(sql, by, [owner, f"{sql.each('calls')} AS c"])
        reports = f"({calls}) WHERE c.twin IN ({self._twins(sql)})"
        away = [f"{key} AS {name}" for key, name in zip(keys, names, strict=True)]
        away += [f"-c.{name} AS u_{name}" for name in USAGE]
        back = [sql.value_at_least(key, "owner") for key in keys]
        back += [sql.value_at_least(f"c.{name}", "(c.duration_ns, owner)") for name in USAGE]
        changes = f"""
            SELECT {", ".join(away)} FROM {reports}
            UNION ALL SELECT {", ".join(back)} FROM {reports} GROUP BY c.twin
        """
        sums = [f"sum(u_{name})" for name in USAGE]
        return self._rows(sql, f"SELECT {', '.join(names + sums)} FROM ({changes}) {_group_by(names)}")

    def _twins(self, sql: Statement) -> str:
        twins = self._picked(sql, (), [f"{sql.each('twins')} AS twin"])
        return f"SELECT twin FROM ({twins}) GROUP BY twin HAVING count(*) > 1"

    def _picked(self, sql: Statement, by: tuple[str, ...], columns: list[str]) -> str:
        """The matching runs, with the value of each dimension but `model` as `g0`, `g1` and so on."""
        source = sql.runs
        for index, dimension in enumerate(by):
            kind, _, argument = dimension.partition(":")
            if kind == "attr":
                source += f""" LEFT JOIN (
                    SELECT project_id AS project{index}, run_id AS run{index},
                        {sql.value_at_least("value", "rank")} AS value{index}
                    FROM ({filters.attribute_values(sql, self._where, argument)}) GROUP BY project_id, run_id
                ) AS a{index} ON project{index} = project_id AND run{index} = id"""
                value = f"value{index}"
            elif kind == "time":
                value = f"start_ns - start_ns % {int(argument)}"
            elif kind == "model":
                continue
            else:
                value = filters.shown_status() if kind == "status" else _COLUMNS[kind]
            columns = [*columns, f"{value} AS g{index}"]
        return f"SELECT {', '.join(columns)} FROM {source} WHERE {filters.condition(sql, self._where)}"


def _add(totals: Totals, names: Sequence[str], amounts: Sequence[float | None]) -> None:
    for name, amount in zip(names, amounts, strict=True):
        setattr(totals, name, getattr(totals, name) + round(amount or 0))


def _keys(by: tuple[str, ...], model: str) -> list[str]:
    return [model if dimension == "model" else f"g{index}" for index, dimension in enumerate(by)]


def _group_by(keys: list[str]) -> str:
    return f"GROUP BY {', '.join(keys)}" if keys else ""
