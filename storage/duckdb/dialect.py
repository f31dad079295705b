"""How DuckDB spells the SQL that differs between engines, and how Arrow tables reach it."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from msgspec.json import encode

from spanreel.storage.dialect import MATCHED_COLUMNS, Statement
from spanreel.storage.duckdb import pack_sql
from spanreel.storage.duckdb.database import Cursor

_MOST_LISTED = 64
"""A longer IN list takes longer to plan than a join to run."""
_TYPES = {"integer": "BIGINT", "float": "DOUBLE", "boolean": "BOOLEAN"}


class DuckDBStatement(Statement):
    attributes = pack_sql.ATTRIBUTES

    def records_matching(self, patterns: Sequence[str], key: str | None = None) -> str:
        value = "NULL" if key is None else self.json_text("hit.text", key)
        hits = pack_sql.hits(self.records, self.bind(encode(patterns).decode()), with_texts=key is not None)
        return f"""{super().records_matching(patterns, key)}
            UNION ALL SELECT {MATCHED_COLUMNS}, value FROM {self.records}
            JOIN (SELECT seq + hit.slot AS seq, {value} AS value FROM ({hits})) USING (seq)
            WHERE slot IS NOT NULL"""

    def bind(self, value: str | int | float) -> str:
        name = f"p{len(self.parameters)}"
        self.parameters[name] = value
        return f"${name}"

    def one_of(self, expression: str, values: list[str] | list[int]) -> str:
        if not values:
            return "false"
        if isinstance(values[0], int) and len(values) == 1:
            return f"{expression} = {values[0]:d}"
        if isinstance(values[0], str) and len(values) <= _MOST_LISTED:
            return f"{expression} IN ({', '.join(map(self.bind, values))})"
        # A join is applied inside the scan, before wide columns are read, and an IN list only after it.
        # One JSON text binds far faster than a Python list.
        kind = "BIGINT" if isinstance(values[0], int) else "VARCHAR"
        listed = f"""from_json({self.bind(encode(values).decode())}, '["{kind}"]')"""
        return f"{expression} IN (SELECT unnest({listed}))"

    def contains(self, text: str, part: str) -> str:
        return f"contains({text}, {part})"

    def first_characters(self, text: str, count: int) -> str:
        return f"left({text}, {count:d})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {pattern})"

    def any_item(self, items: str, condition: str) -> str:
        return f"length(list_filter({items}, lambda item: {condition})) > 0"

    def each(self, items: str) -> str:
        return f"unnest({items})"

    def json_text(self, document: str, *path: str | int) -> str:
        return f"json_extract_string({document}, {self._pointer(path)})"

    def json_value(self, document: str, *path: str | int) -> str:
        return f"json_extract({document}, {self._pointer(path)})" if path else f"{document}::JSON"

    def json_items(self, document: str, key: str) -> str:
        return f"json_extract({document}, {self.bind(f'$.{key}[*]')})"

    def _pointer(self, path: tuple[str | int, ...]) -> str:
        return self.bind("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path))

    def cast(self, value: str, kind: str) -> str:
        return f"CAST({value} AS {_TYPES[kind]})"

    def timestamp(self, nanoseconds: str) -> str:
        return f"make_timestamp({nanoseconds} // 1000)"

    def value_at_least(self, value: str, order: str) -> str:
        return f"arg_min_null({value}, {order})"

    def percentiles(self, value: str) -> str:
        return f"quantile_disc({value}, [0.5, 0.95, 0.99])"


class _Stream:
    """Given a bare Arrow stream, DuckDB skips pyarrow's dataset layer, which is slow to load and to call."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.table.__arrow_c_stream__()


def execute_with(cursor: Cursor, text: str, table: pa.Table) -> None:
    """Runs a statement that reads the table as `incoming`."""
    cursor.register("incoming", _Stream(table))
    try:
        cursor.execute(text)
    finally:
        cursor.unregister("incoming")


_inserts: WeakKeyDictionary[Cursor, dict[str, tuple[_Stream, Any]]] = WeakKeyDictionary()


def insert(cursor: Cursor, name: str, table: pa.Table) -> None:
    """A cursor registers a stream and parses the statement only once: that is half a small insert's cost."""
    ready = _inserts.setdefault(cursor, {})
    if name not in ready:
        stream = _Stream(table)
        cursor.register(f"incoming_{name}", stream)
        # The limit keeps the plan on one thread, which spares the rows a copy.
        text = f"INSERT INTO {name} SELECT * FROM incoming_{name} LIMIT {2**40}"
        ready[name] = stream, cursor.extract_statements(text)[0]
    stream, statement = ready[name]
    stream.table = table
    try:
        cursor.execute(statement)
    finally:
        stream.table = None
