"""Writes a `RunFilter` as a condition on the `runs` table."""

import json
import time

import re2
from msgspec.json import encode

from spanreel.model.facts import PICOS_PER_MICRO
from spanreel.model.query import RunFilter
from spanreel.model.run import INCOMPLETE_AFTER_NS, NOT_FAILED
from spanreel.model.withholding import is_safe_attribute
from spanreel.storage.dialect import Statement
from spanreel.storage.record_rows import DECLARATION, SPAN, digest
from spanreel.storage.run_rows import twin_digest

_ONE_OF = {
    "ids": "id",
    "names": "name",
    "failure_tags": "failure_tag",
    "agents": "agent_name",
    "tasks": "task_id",
    "fingerprints": "task_fingerprint",
    "sessions": "session_key",
    "copies_of": "copy_of",
}
_ANY_ITEM = {
    "labels": ("labels", "item", "true"),
    "tools": ("tools", "item.name", "true"),
    "failed_tools": ("tools", "item.name", "item.failures > 0"),
}
_FLAGS = {"pinned": "pinned", "unpriced": "unpriced_calls > 0", "is_copy": "copy_of IS NOT NULL"}
# Costs are compared as they are shown: rounded.
_MICROS = f"floor((cost_picos + {PICOS_PER_MICRO // 2}) / {PICOS_PER_MICRO})"
_BOUNDS = {
    "since_ns": "start_ns >=",
    "until_ns": "start_ns <",
    "min_cost_micros": f"{_MICROS} >=",
    "max_cost_micros": f"{_MICROS} <=",
    "min_duration_ms": "duration_ms >=",
    "max_duration_ms": "duration_ms <=",
}


def shown_status() -> str:
    """`Run.status_at`, in SQL."""
    quiet_since = time.time_ns() - INCOMPLETE_AFTER_NS
    return f"CASE WHEN status = 'running' AND last_heard_ns < {quiet_since} THEN 'incomplete' ELSE status END"


def failed() -> str:
    return f"{shown_status()} NOT IN {NOT_FAILED!r}"


def condition(sql: Statement, where: RunFilter) -> str:
    terms = ["true"]
    if where.projects is not None:
        terms.append(sql.one_of("project_id", list(where.projects)))
    if where.ids:
        terms.append(sql.one_of("run_hash", [digest(run_id) for run_id in where.ids]))
    for name, column in _ONE_OF.items():
        if values := getattr(where, name):
            terms.append(sql.one_of(column, list(values)))
    for name, (column, item, also) in _ANY_ITEM.items():
        if values := getattr(where, name):
            terms.append(sql.any_item(column, f"{_equals_any(sql, item, values)} AND {also}"))
    for name, test in _FLAGS.items():
        if (wanted := getattr(where, name)) is not None:
            terms.append(test if wanted else f"NOT ({test})")
    for name, comparison in _BOUNDS.items():
        if (bound := getattr(where, name)) is not None:
            terms.append(f"{comparison} {sql.bind(bound)}")
    if where.persons:
        known_as = (f"project_id = {sql.bind(p)} AND person_id = {sql.bind(id)}" for p, id in where.aliases)
        terms.append(f"({' OR '.join([sql.one_of('person_id', list(where.persons)), *known_as])})")
    if where.named_persons:
        others = sql.json_text("summary", "other_person_ids")
        listed = " OR ".join(
            sql.contains(others, sql.bind(encode(id).decode())) for id in where.named_persons
        )
        has_others = sql.contains("summary", sql.bind('"other_person_ids":'))
        terms.append(f"({sql.one_of('person_id', list(where.named_persons))} OR {has_others} AND ({listed}))")
    if where.twins:
        reports = f"SELECT run_hash, {sql.each('twins')} AS twin FROM {sql.runs}"
        wanted_twins = sql.one_of("twin", [twin_digest(*twin) for twin in where.twins])
        terms.append(f"run_hash IN (SELECT run_hash FROM ({reports}) WHERE {wanted_twins})")
    if where.models:
        used = sql.any_item("models", _equals_any(sql, "item", where.models))
        terms.append(f"({_equals_any(sql, 'model', where.models)} OR {used})")
    if where.statuses:
        named = _equals_any(sql, shown_status(), where.statuses)
        terms.append(f"({named} OR {failed()})" if "failed" in where.statuses else named)
    if where.text:
        terms.append(_text(sql, where))
    for key, value in where.attributes:
        holders = f"SELECT project_id, run_id FROM ({attribute_values(sql, where, key)})"
        terms.append(f"(project_id, id) IN ({holders} WHERE value = {sql.bind(value)})")
    return " AND ".join(terms)


def readable(sql: Statement, where: RunFilter) -> str:
    """Whether a row's content may affect the answer."""
    if where.hidden_projects is None:
        return "false"
    return f"NOT {sql.one_of('project_id', list(where.hidden_projects))}" if where.hidden_projects else "true"


def attribute_values(sql: Statement, where: RunFilter, key: str) -> str:
    """Each record's value for an attribute, with a `rank` that is least for the run's own."""
    allowed = "true" if is_safe_attribute(key) else readable(sql, where)
    # Looking for the key in the text is far quicker than parsing every document.
    holders = sql.records_matching([re2.escape(encode(key).decode() + ":")], key)
    on_origin = sql.json_text("encoded", 0, "attributes", key)
    on_origins = f"SELECT origin, {on_origin} AS value FROM {sql.origins}"
    return f"""
        SELECT project_id, run_id, value, rank FROM (
            SELECT project_id, run_id, value,
                (CASE WHEN type = {DECLARATION} THEN 0 WHEN parent_id IS NULL THEN 1 ELSE 2 END,
                    start_ns, id) AS rank
            FROM ({holders}) WHERE type IN ({SPAN}, {DECLARATION})
            UNION ALL
            SELECT project_id, run_id, value, (3, start_ns, id) AS rank
            FROM {sql.records} JOIN (SELECT * FROM ({on_origins}) WHERE value IS NOT NULL) AS o USING (origin)
        ) WHERE value IS NOT NULL AND {allowed}
    """


def _equals_any(sql: Statement, expression: str, values: tuple[str, ...]) -> str:
    return f"{expression} IN ({', '.join(map(sql.bind, values))})"


def _text(sql: Statement, where: RunFilter) -> str:
    folded = sql.bind(where.text.casefold())
    in_texts = _patterns(where.text.casefold(), [where.text.casefold()])
    in_content = " OR ".join(
        [sql.contains("search_text", folded)]
        + [sql.all_match(f"coalesce({column}, '')", in_texts) for column in ("user_text", "response_text")]
    )
    if where.deep:
        patterns = _patterns(where.text, _spellings(where.text))
        elsewhere = " OR ".join(sql.all_match(column, patterns) for column in ("detail", "name"))
        in_content += f""" OR (project_id, id) IN (
            SELECT project_id, run_id FROM ({sql.records_matching(patterns)})
            UNION ALL SELECT project_id, run_id FROM {sql.records} WHERE {elsewhere}
        )"""
    return f"({sql.contains('search_names', folded)} OR ({readable(sql, where)} AND ({in_content})))"


def _patterns(text: str, spellings: list[str]) -> list[str]:
    """All of them occur wherever one of the text's spellings does, in any case."""
    # RE2 is several times quicker when a pattern starts with letters that have only ASCII cases, which
    # leaves out `k` and `s`. So the longest such part that JSON never escapes is looked for first.
    quick = max(re2.findall(r'[^"\\KSks[:cntrl:][:^ascii:]]+', text), key=len, default="")
    whole = "(?i)" + "|".join(map(re2.escape, spellings))
    if not quick or (len(spellings) == 1 and text.startswith(quick)):
        return [whole]
    return [f"(?i){re2.escape(quick)}", whole]


def _spellings(text: str) -> list[str]:
    """How the text looks in stored JSON: as a value, and inside a value that is JSON itself."""

    def escaped(value: str, ascii_only: bool = False) -> str:
        return json.dumps(value, ensure_ascii=ascii_only)[1:-1]

    cases = dict.fromkeys((text, text.lower(), text.upper(), text.title()))
    inner = [text, escaped(text), *(escaped(case, True) for case in cases if not text.isascii())]
    return list(dict.fromkeys([text, *map(escaped, inner)]))
