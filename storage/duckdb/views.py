"""The views that users' SQL reads. docs/sql.md describes their columns."""

from collections.abc import Collection

from spanreel.model.batch import GENERATED_ROOT_ID
from spanreel.model.facts import PICOS_PER_MICRO
from spanreel.storage import filters
from spanreel.storage.duckdb.database import LIVE, Cursor, literal
from spanreel.storage.record_rows import EVENT, SPAN

VIEW_NAMES = ("runs", "spans", "events", "sessions", "calls")

_TOKENS = ("input", "output", "cache_read", "cache_write", "reasoning")
_COUNTS = ("llm_calls", *(f"{name}_tokens" for name in _TOKENS), "unpriced_calls")


def create_views(cursor: Cursor, projects: Collection[str] | None, hidden_projects: Collection[str]) -> None:
    """Temporary views, which only this cursor sees."""
    allowed = "true" if projects is None else _among(projects)
    runs = f"(SELECT * FROM {LIVE}.runs WHERE {allowed})"
    records = f"(SELECT * FROM {LIVE}.records WHERE {allowed})"

    def content(value: str) -> str:
        return f"CASE WHEN NOT {_among(hidden_projects)} THEN {value} END" if hidden_projects else value

    def sums(template: str) -> str:
        return ", ".join(f"{template.format(name)} AS {name}" for name in _COUNTS)

    def micros(picos: str) -> str:
        return f"floor({picos} / {PICOS_PER_MICRO} + 0.5)::BIGINT"

    reported = ", ".join(f"(outline ->> '$.usage.{n}')::BIGINT AS reported_{n}_tokens" for n in _TOKENS)
    views = {
        "runs": f"""
            SELECT project_id, id, name, {filters.shown_status()} AS status, {filters.failed()} AS failed,
                failure_tag, task_id, task_fingerprint, agent_name, model, session_key, person_id,
                {_time("start_ns")} AS start_at, start_ns, duration_ms, span_count, event_count, tool_calls,
                {sums("{}")}, total_tokens, unmetered_calls, {micros("cost_picos")} AS total_cost_micros,
                pinned, copy_of, labels,
                {content("summary ->> '$.user_text'")} AS user_text,
                {content("summary ->> '$.response_text'")} AS response_text,
                {content("summary -> '$.attributes'")} AS attributes
            FROM {runs}""",
        "spans": f"""
            WITH rooted AS (SELECT project_id, id AS run_id, '{GENERATED_ROOT_ID}' AS root_id
                FROM {runs} WHERE generated_root)
            SELECT project_id, run_id, id, coalesce(parent_id, root_id) AS parent_span_id, name,
                CASE WHEN status = 'unset' THEN 'ok' ELSE status END AS status,
                coalesce(outline ->> '$.role', 'other') AS role,
                coalesce(outline ->> '$.model', outline ->> '$.request_model') AS model,
                outline ->> '$.tool_name' AS tool_name,
                {_time("start_ns")} AS start_at, start_ns, end_ns,
                CASE WHEN end_ns IS NOT NULL THEN greatest(end_ns - start_ns, 0) / 1e6 END AS duration_ms,
                {reported},
                {content("detail ->> '$.status_message'")} AS status_message,
                {content("attributes::JSON")} AS attributes,
                {content("encoded -> '$[0].attributes'")} AS resource,
                encoded ->> '$[1].name' AS scope
            FROM {records} LEFT JOIN rooted USING (project_id, run_id) LEFT JOIN {LIVE}.origins USING (origin)
            WHERE type = {SPAN}
            UNION ALL BY NAME
            SELECT project_id, id AS run_id, '{GENERATED_ROOT_ID}' AS id, 'agent.run' AS name, status,
                'agent' AS role, {_time("start_ns")} AS start_at, start_ns, end_ns,
                duration_ms::DOUBLE AS duration_ms
            FROM {runs} WHERE generated_root""",
        "events": f"""
            SELECT project_id, run_id, span_id, name, severity, {_time("time_ns")} AS time_at, time_ns,
                {content("attributes")} AS attributes, {content("body")} AS body
            FROM (
                SELECT project_id, run_id, parent_id AS span_id, name, status AS severity,
                    start_ns AS time_ns, attributes::JSON AS attributes, detail -> '$.body' AS body
                FROM {records} WHERE type = {EVENT}
                UNION ALL
                SELECT project_id, run_id, id, e ->> '$.name', coalesce(e ->> '$.severity', 'info'),
                    (e ->> '$.time_ns')::BIGINT, coalesce(e -> '$.attributes', '{{}}'), e -> '$.body'
                FROM (SELECT project_id, run_id, id, unnest(detail -> '$.events[*]') AS e
                    FROM {records} WHERE type = {SPAN} AND detail IS NOT NULL)
            )""",
        "calls": f"""
            SELECT project_id, id AS run_id, session_key, person_id, {_time("start_ns")} AS run_start_at,
                c.model AS model, {sums("c.{}")}, c.cost_picos / {PICOS_PER_MICRO} AS cost_micros
            FROM (SELECT *, unnest(calls) AS c FROM {runs})
            QUALIFY c.twin = 0 OR row_number() OVER (
                PARTITION BY CASE WHEN c.twin = 0 THEN hash(id)::HUGEINT ELSE c.twin END
                ORDER BY copy_of IS NOT NULL, person_id IS NULL, session_key IS NULL, c.duration_ns, id
            ) = 1""",
        "sessions": f"""
            SELECT project_id, session_key, person_id, runs, failed_runs, start_at, last_start_at,
                {sums("coalesce({}, 0)::BIGINT")}, coalesce(total_cost_micros, 0) AS total_cost_micros
            FROM (
                SELECT project_id, session_key, arg_min(person_id, start_ns) AS person_id, count(*) AS runs,
                    count_if(failed)::BIGINT AS failed_runs, min(start_at) AS start_at,
                    max(start_at) AS last_start_at
                FROM temp.runs WHERE session_key IS NOT NULL AND copy_of IS NULL GROUP BY ALL
            ) LEFT JOIN (
                SELECT project_id, session_key, {sums("sum({})")},
                    floor(sum(cost_micros) + 0.5)::BIGINT AS total_cost_micros
                FROM temp.calls WHERE (project_id, run_id) NOT IN
                    (SELECT project_id, id FROM temp.runs WHERE copy_of IS NOT NULL)
                GROUP BY ALL
            ) USING (project_id, session_key)""",
    }
    cursor.execute(";".join(f"CREATE TEMP VIEW {name} AS {text}" for name, text in views.items()))


def _among(projects: Collection[str]) -> str:
    return f"project_id IN ({', '.join(map(literal, projects))})" if projects else "false"


def _time(nanoseconds: str) -> str:
    return f"make_timestamp({nanoseconds} // 1000)"
