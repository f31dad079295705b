"""Runs a user's SELECT over the documented views, and nothing else.

The server parses the statement, and only what is listed here gets through. That holds whatever rights the
collector's own ClickHouse user has.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError, InternalError, NotSupportedError

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.query import Table
from spanreel.model.settings import MIB
from spanreel.storage.cells import MAX_RESULT_BYTES, cell
from spanreel.storage.clickhouse.database import Database
from spanreel.storage.clickhouse.dialect import ClickHouseStatement
from spanreel.storage.views import VIEW_NAMES, Views, refusal, too_slow

_MAX_QUERY_BYTES = 256 * 1024
_MAX_MEMORY_BYTES = 4 * 1024**3
_NODES = {
    *("SelectWithUnionQuery", "SelectIntersectExceptQuery", "SelectQuery", "Subquery", "WithElement"),
    *("TablesInSelectQuery", "TablesInSelectQueryElement", "TableExpression", "TableIdentifier", "TableJoin"),
    *("ArrayJoin", "ExpressionList", "Function", "Identifier", "Literal", "Asterisk", "QualifiedAsterisk"),
    *("OrderByElement", "WindowDefinition", "WindowListElement"),
    *("ColumnsTransformerList", "ColumnsExceptTransformer"),
}
_TABLE_FUNCTIONS = {"numbers"}
_CATEGORIES = (
    *("Aggregate Functions", "Window Functions", "Arithmetic", "Arrays", "Bit", "Comparison", "Conditional"),
    *("Dates and Times", "Distance", "Encoding", "Hash", "IP Address", "JSON", "Logical", "Map", "Null"),
    *("Mathematical", "Rounding", "String", "String Replacement", "String Search", "String Splitting"),
    *("Tuple", "Type Conversion", "URL", "UUID"),
)
_ALSO_ALLOWED = {
    *("lambda", "exists", "grouping", "untuple", "casewithexpression", "transform", "totypename", "bar"),
    *("formatreadablesize", "formatreadablequantity", "formatreadabletimedelta", "rand", "randcanonical"),
}
_COMBINATORS = re.compile("(if|array|map|foreach|distinct|ordefault|ornull|argmin|argmax)+$")
_MEMBERSHIP = re.compile("(global)?(not)?(null)?in(ignoreset)?")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`""", re.DOTALL)
_CTE_NAME = re.compile(r"\b(\w+)(?: ?\([^()]*\))? AS (?:MATERIALIZED )?\(", re.ASCII)
_AFTER_NAME = re.compile(r" \((?:alias|children) ")


@dataclass
class _Node:
    kind: str
    name: str
    children: list[_Node] = field(default_factory=list)


class UserSql:
    def __init__(self, database: Database) -> None:
        self._database = database

    def run(
        self,
        sql: str,
        projects: Collection[str] | None,
        hidden_projects: Collection[str],
        max_rows: int,
        timeout_seconds: float,
    ) -> Table:
        statement = ClickHouseStatement(self._database.name)
        checked = self._checked(statement, sql)
        views = Views(statement, projects, hidden_projects).by_name()
        # Inside view() none of the user's aliases is seen, so none can stand in for a column.
        named = ", ".join(f"{name} AS (SELECT * FROM view({text}))" for name, text in views.items())
        # The setting max_result_bytes counts a repeated value once, though each row of the answer has it.
        whole = f"""WITH {named} SELECT * FROM (SELECT * FROM ({checked}) LIMIT {max_rows + 1:d})
            QUALIFY NOT throwIf(sum(byteSize(*)) OVER (ROWS UNBOUNDED PRECEDING) > {MAX_RESULT_BYTES})"""
        limits = f"""SETTINGS max_execution_time = {timeout_seconds!r}, readonly = 2,
            max_memory_usage = {_MAX_MEMORY_BYTES},
            query_plan_enable_multithreading_after_window_functions = 0"""
        with self._client(timeout_seconds) as client:
            result = client.query(f"{whole} {limits}", tz_mode="naive_utc")
            columns, rows = list(result.column_names), result.result_rows
            if not columns:  # An answer with no rows comes without the names.
                empty = client.raw_query(f"{whole} LIMIT 0 {limits}", fmt="JSONCompactEachRowWithNames")
                columns = json.loads(empty)
        return Table(columns, [[*map(cell, row)] for row in rows[:max_rows]], len(rows) > max_rows)

    @contextmanager
    def _client(self, timeout_seconds: float = 0) -> Iterator[Client]:
        """What the server finds wrong with a statement is the user's to mend."""
        with self._database.client() as client:
            try:
                yield client
            except InternalError, NotSupportedError, ValueError, OverflowError:
                raise BadInput("The answer holds a value that can't be shown. Wrap it in toString.") from None
            except DatabaseError as error:
                if error.name in (None, "TOO_MANY_SIMULTANEOUS_QUERIES", "AUTHENTICATION_FAILED"):
                    raise
                raise _explained(error, timeout_seconds) from None

    def _checked(self, statement: ClickHouseStatement, sql: str) -> str:
        """The one statement as the server writes it, with no comment and no semicolon."""
        if len(sql.encode(errors="replace")) > _MAX_QUERY_BYTES:
            raise LimitExceeded(f"The query is longer than {_MAX_QUERY_BYTES // 1024} KiB. Shorten it.")
        with self._client() as client:
            written = client.raw_query(f"SELECT formatQuerySingleLine({statement.bind(sql)})", fmt="RawBLOB")
        text = written.decode(errors="replace")
        if not re.match(r"\(*(SELECT|WITH) ", text):
            raise refusal("Only one SELECT statement is allowed")
        # The tree comes as lines of text, in which a name could pass for further nodes.
        for quoted in _QUOTED.findall(text):
            if quoted[0] == "`" and ("\\" in quoted or _AFTER_NAME.search(quoted)):
                raise refusal("A name may hold no backslash, backtick, control character or '(alias'")
        ctes = set(_CTE_NAME.findall(_QUOTED.sub("?", text))).difference(VIEW_NAMES)
        for name in ctes:
            self._require_unused(name)
        with self._client() as client:
            tree = client.raw_query(f"EXPLAIN AST {text}", fmt="TabSeparatedRaw").decode(errors="replace")
        for node in _nodes(tree.removesuffix("\n").split("\n")):
            self._check(node, {*VIEW_NAMES, *ctes})
        return text

    def _require_unused(self, name: str) -> None:
        """Outside its scope a CTE's name must mean nothing at all: no table, and no file."""
        with self._client() as client:
            if client.command(f"EXISTS TABLE `{name}`"):
                raise BadInput(f"{name!r} can't be the name of a CTE. Use another word.")

    def _check(self, node: _Node, tables: set[str]) -> None:
        if node.kind not in _NODES:
            raise refusal("Only one plain SELECT is allowed, with no SETTINGS, FORMAT, COLUMNS or APPLY")
        if node.kind == "TableIdentifier" and node.name not in tables:
            raise refusal(f"There is no view {node.name!r}")
        for child in node.children:
            if child.kind != "Function":
                continue
            if node.kind != "TableExpression":
                self._check_function(child)
            elif child.name not in _TABLE_FUNCTIONS:
                raise refusal("The only table function is numbers")

    def _check_function(self, node: _Node) -> None:
        name = node.name.lower()
        allowed, aggregates, known = self._functions
        combined = name not in known and any(
            name[:at] in aggregates and _COMBINATORS.fullmatch(name, at) for at in range(len(name))
        )
        if name not in allowed and not combined:
            raise refusal(f"The function {node.name} is unknown or not allowed")
        arguments = node.children[0].children if node.children else []
        # After IN a bare name may be a table, and before an array it may be a function.
        if _MEMBERSHIP.fullmatch(name) and any(other.kind == "Identifier" for other in arguments[1:]):
            raise refusal("IN takes a list or a subquery. For an array, use has(array, value)")
        if name == "exists" and any(other.kind != "Subquery" for other in arguments):
            raise refusal("EXISTS takes a subquery")
        if name.startswith(("array", "map")) and len(arguments) > 1 and arguments[0].kind == "Identifier":
            passed = arguments[0].name.lower()
            if (passed in known and passed not in allowed) or _MEMBERSHIP.fullmatch(passed):
                raise refusal(f"The function {arguments[0].name} is not allowed")

    @cached_property
    def _functions(self) -> tuple[set[str], set[str], set[str]]:
        """The names of those that only compute, of the aggregates, and of all."""
        rows = self._database.rows(
            "SELECT lower(name), lower(alias_to), categories, is_aggregate FROM system.functions"
        )
        allowed = _ALSO_ALLOWED | {row[0] for row in rows if row[2] in _CATEGORIES}
        allowed |= {name for name, alias_to, *_ in rows if alias_to in allowed}
        return allowed, {row[0] for row in rows if row[3]}, {row[0] for row in rows}


def _nodes(lines: list[str]) -> list[_Node]:
    """Every node of a tree that is printed with one space for each level."""
    nodes: list[_Node] = []
    path: list[_Node] = []
    for line in lines:
        label = line.lstrip(" ")
        kind, _, name = _AFTER_NAME.split(label, 1)[0].partition(" ")
        nodes.append(node := _Node(kind, name))
        del path[len(line) - len(label) :]
        if path:
            path[-1].children.append(node)
        path.append(node)
    return nodes


def _explained(error: DatabaseError, timeout_seconds: float) -> BadInput:
    if error.name in ("TIMEOUT_EXCEEDED", "TOO_SLOW"):
        return too_slow(timeout_seconds)
    if error.name == "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO":
        return LimitExceeded(f"The answer is larger than {MAX_RESULT_BYTES // MIB} MiB. Narrow the query.")
    if error.name in ("TOO_MANY_ROWS_OR_BYTES", "MEMORY_LIMIT_EXCEEDED"):
        return LimitExceeded("The query needs too much memory. Narrow it.")
    # What follows the cause repeats the statement, views and all.
    text = str(error).partition("DB::Exception: ")[2]
    cause = re.split(r"(?i)[.:,]? (?:in scope|in query|while |expected one of)|\.? \([A-Z_]+\)", text)[0]
    return BadInput(f"The query has a mistake: {cause[:300]} ({error.name}).")
