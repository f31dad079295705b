"""The views that users' SQL reads, on every engine. docs/sql.md describes their columns."""

from collections.abc import Collection

from spanreel.model.batch import GENERATED_ROOT_ID
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.facts import PICOS_PER_MICRO
from spanreel.storage import filters
from spanreel.storage.dialect import Statement
from spanreel.storage.record_rows import EVENT, SPAN

VIEW_NAMES = ("runs", "spans", "events", "sessions", "calls")

_TOKENS = ("input", "output", "cache_read", "cache_write", "reasoning")
_COUNTS = ("llm_calls", *(f"{name}_tokens" for name in _TOKENS), "unpriced_calls")


def refusal(reason: str) -> BadInput:
    return BadInput(f"{reason}. SQL here reads the views {', '.join(VIEW_NAMES)}.")


def too_slow(seconds: float) -> LimitExceeded:
    return LimitExceeded(f"The query took more than {seconds:g} s (limits.sql_timeout_seconds). Narrow it.")


class Views:
    """Each view is a SELECT that names no other, so that nothing in a user's query can stand in for one."""

    def __init__(
        self, sql: Statement, projects: Collection[str] | None, hidden_projects: Collection[str]
    ) -> None:
        self._sql, self._hidden = sql, list(hidden_projects)
        self._allowed = "true" if projects is None else sql.one_of("project_id", list(projects))
        self._runs = f"{sql.runs} WHERE {self._allowed}"
        self._records = f"{sql.records} WHERE {self._allowed}"

    def by_name(self) -> dict[str, str]:
        return {name: getattr(self, name)() for name in VIEW_NAMES}

    def runs(self) -> str:
        sql, content = self._sql, self._content
        return f"""
            SELECT project_id, id, name, {filters.shown_status()} AS status,
                {sql.cast(filters.failed(), "boolean")} AS failed,
                failure_tag, task_id, task_fingerprint, agent_name, model, session_key, person_id,
                {sql.timestamp("start_ns")} AS start_at, start_ns, duration_ms, span_count, event_count,
                tool_calls, {", ".join(_COUNTS)}, total_tokens, unmetered_calls,
                {self._rounded(f"cost_picos / {PICOS_PER_MICRO}")} AS total_cost_micros,
                pinned, copy_of, labels,
                {content("user_text")} AS user_text,
                {content("response_text")} AS response_text,
                {content(sql.json_value("summary", "attributes"))} AS attributes
            FROM {self._runs}"""

    def spans(self) -> str:
        sql, content = self._sql, self._content
        text, root_id = sql.json_text, f"'{GENERATED_ROOT_ID}'"
        duration = "CASE WHEN end_ns IS NOT NULL THEN greatest(end_ns - start_ns, 0) / 1e6 END"
        # Each column: what it is for a stored span, and for a generated root.
        columns = {
            "project_id": ("project_id", "project_id"),
            "run_id": ("run_id", "id"),
            "id": ("id", root_id),
            "parent_span_id": ("coalesce(parent_id, root_id)", "NULL"),
            "name": ("name", "'agent.run'"),
            "status": ("CASE WHEN status = 'unset' THEN 'ok' ELSE status END", "status"),
            "role": (f"coalesce({text('outline', 'role')}, 'other')", "'agent'"),
            "model": (f"coalesce({text('outline', 'model')}, {text('outline', 'request_model')})", "NULL"),
            "tool_name": (text("outline", "tool_name"), "NULL"),
            "start_at": (sql.timestamp("start_ns"), sql.timestamp("start_ns")),
            "start_ns": ("start_ns", "start_ns"),
            "end_ns": ("end_ns", "end_ns"),
            "duration_ms": (duration, sql.cast("duration_ms", "float")),
            **{
                f"reported_{name}_tokens": (sql.cast(text("outline", "usage", name), "integer"), "NULL")
                for name in _TOKENS
            },
            "status_message": (content(text("detail", "status_message")), "NULL"),
            "attributes": (content(sql.json_value(sql.attributes)), "NULL"),
            "resource": (content(sql.json_value("encoded", 0, "attributes")), "NULL"),
            "scope": (text("encoded", 1, "name"), "NULL"),
        }
        stored, generated = (", ".join(f"{v[n]} AS {name}" for name, v in columns.items()) for n in (0, 1))
        return f"""
            SELECT {stored} FROM (SELECT * FROM {self._records} AND type = {SPAN}) AS s
            LEFT JOIN (
                SELECT project_id AS root_project, id AS root_run, {root_id} AS root_id
                FROM {self._runs} AND generated_root
            ) AS r ON project_id = root_project AND run_id = root_run
            LEFT JOIN (SELECT origin AS number, encoded FROM {sql.origins}) AS o ON origin = number
            UNION ALL SELECT {generated} FROM {self._runs} AND generated_root"""

    def events(self) -> str:
        sql = self._sql
        text, value = sql.json_text, sql.json_value
        return f"""
            SELECT project_id, run_id, span_id, name, severity, {sql.timestamp("time_ns")} AS time_at,
                time_ns, {self._content("attributes")} AS attributes, {self._content("body")} AS body
            FROM (
                SELECT project_id, run_id, parent_id AS span_id, name, status AS severity,
                    start_ns AS time_ns, {value(sql.attributes)} AS attributes,
                    {value("detail", "body")} AS body
                FROM {self._records} AND type = {EVENT}
                UNION ALL
                SELECT project_id, run_id, id, {text("e", "name")}, coalesce({text("e", "severity")}, 'info'),
                    {sql.cast(text("e", "time_ns"), "integer")}, coalesce({value("e", "attributes")}, '{{}}'),
                    {value("e", "body")}
                FROM (
                    SELECT project_id, run_id, id, {sql.each(sql.json_items("detail", "events"))} AS e
                    FROM {self._records} AND type = {SPAN} AND detail IS NOT NULL
                )
            )"""

    def calls(self) -> str:
        return f"""
            SELECT project_id, id AS run_id, session_key, person_id,
                {self._sql.timestamp("start_ns")} AS run_start_at, c.model AS model, {_named("c.{}")},
                c.cost_picos / {PICOS_PER_MICRO} AS cost_micros
            FROM ({self._counted_calls()})"""

    def sessions(self) -> str:
        sql = self._sql
        first_person = sql.value_at_least("person_id", "(person_id IS NULL, start_ns)")
        return f"""
            SELECT project_id, session_key, person_id, runs, failed_runs, start_at, last_start_at,
                {_named(sql.cast("coalesce({}, 0)", "integer"))},
                coalesce(total_cost_micros, 0) AS total_cost_micros
            FROM (
                SELECT project_id, session_key, {first_person} AS person_id, count(*) AS runs,
                    count(CASE WHEN {filters.failed()} THEN 1 END) AS failed_runs,
                    {sql.timestamp("min(start_ns)")} AS start_at,
                    {sql.timestamp("max(start_ns)")} AS last_start_at
                FROM {self._runs} AND session_key IS NOT NULL AND copy_of IS NULL
                GROUP BY project_id, session_key
            ) AS heads LEFT JOIN (
                SELECT project_id, session_key, {_named("sum(c.{})")},
                    {self._rounded(f"sum(c.cost_picos) / {PICOS_PER_MICRO}")} AS total_cost_micros
                FROM ({self._counted_calls()}) WHERE copy_of IS NULL GROUP BY project_id, session_key
            ) AS sums USING (project_id, session_key)"""

    def _counted_calls(self) -> str:
        """Every call as `c`, and only once if two runs report it."""
        columns = "project_id, id, session_key, person_id, copy_of, start_ns"
        return f"""
            SELECT {columns}, c FROM (
                SELECT {columns}, c, row_number() OVER (
                    PARTITION BY CASE WHEN c.twin = 0 THEN run_hash ELSE c.twin END
                    ORDER BY copy_of IS NOT NULL, person_id IS NULL, session_key IS NULL, c.duration_ns, id
                ) AS place
                FROM (SELECT {columns}, run_hash, {self._sql.each("calls")} AS c FROM {self._runs})
            ) WHERE c.twin = 0 OR place = 1"""

    def _content(self, value: str) -> str:
        if not self._hidden:
            return value
        return f"CASE WHEN NOT {self._sql.one_of('project_id', self._hidden)} THEN {value} END"

    def _rounded(self, amount: str) -> str:
        return self._sql.cast(f"floor({amount} + 0.5)", "integer")


def _named(template: str) -> str:
    return ", ".join(f"{template.format(name)} AS {name}" for name in _COUNTS)
