"""Runs a user's SELECT over the documented views, and nothing else.

DuckDB's own switches are database-wide and leave its file readable, so the statement is parsed, and only what
is listed here gets through.
"""

import json
import re
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any

import duckdb

from spanreel.model.errors import BadInput, TryAgain
from spanreel.model.query import Table
from spanreel.storage.cells import table_from
from spanreel.storage.duckdb.database import Cursor
from spanreel.storage.duckdb.pack_sql import FUNCTIONS
from spanreel.storage.duckdb.views import create_views
from spanreel.storage.views import VIEW_NAMES, refusal, too_slow

_QUERY_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_SOURCES = {
    "BASE_TABLE",
    "SUBQUERY",
    "JOIN",
    "TABLE_FUNCTION",
    "EXPRESSION_LIST",
    "EMPTY",
    "PIVOT",
    "SHOW_REF",
}
_TABLE_FUNCTIONS = {"unnest", "range"}
_IMPURE_FUNCTIONS = f"""
    SELECT DISTINCT function_name FROM duckdb_functions()
    WHERE has_side_effects AND function_name NOT IN ('random', 'uuid')
        OR function_type = 'macro' AND regexp_matches(macro_definition, 'duckdb_|pragma_|current_')
        OR function_name IN ('current_setting', 'getvariable', 'getenv')
        OR function_name IN {FUNCTIONS}
"""
_CATALOG_VIEW = re.compile("(duckdb|pg|pragma|sqlite)_")

_impure: set[str] = set()


def run(
    cursor: Cursor,
    sql: str,
    projects: Collection[str] | None,
    hidden_projects: Collection[str],
    max_rows: int,
    timeout_seconds: float,
) -> Table:
    """`cursor` is thrown away afterwards."""
    _check(cursor, sql)
    create_views(cursor, projects, hidden_projects)
    cursor.execute("SET SESSION python_enable_replacements = false; SET SESSION TimeZone = 'UTC'")
    cursor.execute("BEGIN TRANSACTION READ ONLY")
    timer = threading.Timer(timeout_seconds, cursor.interrupt)
    began = time.monotonic()
    timer.start()
    try:
        result = cursor.sql(sql).to_arrow_reader(64)
        return table_from(result, max_rows)
    except (duckdb.Error, OSError) as error:
        if time.monotonic() - began >= timeout_seconds:
            raise too_slow(timeout_seconds) from None
        if str(error).startswith("INTERRUPT"):
            raise TryAgain("A compaction interrupted the query. Try again.") from None
        if isinstance(error, duckdb.FatalException):
            raise
        raise BadInput(str(error)) from None
    finally:
        timer.cancel()


def _check(cursor: Cursor, sql: str) -> None:
    if "\0" in sql:
        raise BadInput("The query holds a NUL character. Write chr(0) for one.")
    [(serialized,)] = cursor.execute("SELECT json_serialize_sql(?, skip_null := true)", [sql]).fetchall()
    try:
        parsed = json.loads(serialized)
    except RecursionError:
        raise BadInput("The query is nested too deeply. Simplify it.") from None
    if parsed["error"] and parsed["error_type"] == "parser":
        raise BadInput(f"The query has a mistake: {parsed['error_message']}")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise refusal("Only one SELECT statement is allowed")
    if not _impure:
        _impure.update([name for (name,) in cursor.execute(_IMPURE_FUNCTIONS).fetchall()])
    nodes = list(_objects(parsed["statements"]))
    tables = set(VIEW_NAMES)
    for node in nodes:
        for cte in node.get("cte_map", {}).get("map", ()):
            name = cte["key"].lower()
            # Outside its scope a name must mean nothing at all: no file, and no view of the catalog.
            if not name.isidentifier() or _CATALOG_VIEW.match(name):
                raise BadInput(f"{name!r} can't be the name of a CTE. Use a plain word.")
            tables.add(name)
    for node in nodes:
        _check_node(node, tables)


def _check_node(node: dict[str, Any], tables: set[str]) -> None:
    kind = node.get("type")
    path = [step.lower() for step in node.get("qualified_name", {}).get("path", ())]
    if "class" in node:
        if path and path[-1] in _impure:
            raise refusal(f"The function {path[-1]} is not allowed")
    elif isinstance(kind, str) and kind.endswith("_NODE"):
        if kind not in _QUERY_NODES:
            raise refusal("Only one SELECT statement is allowed")
    elif isinstance(kind, str) and "query_location" in node:
        if kind not in _SOURCES or (kind == "SHOW_REF" and "query" not in node):
            raise refusal("That kind of source is not allowed")
        if kind == "BASE_TABLE" and (len(path) != 1 or path[0] not in tables):
            raise refusal(f"There is no view {'.'.join(path)!r}")
        if kind == "TABLE_FUNCTION" and node["function"].get("function_name") not in _TABLE_FUNCTIONS:
            raise refusal("The only table functions are unnest and range")


def _objects(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item
