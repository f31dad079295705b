"""Turns the result of a user's SQL into strict JSON values, within limits."""

import datetime
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from spanreel.model.query import Table
from spanreel.model.settings import MIB
from spanreel.model.values import Value, from_bytes, from_double

MAX_RESULT_BYTES = 64 * MIB


def table_from(reader: pa.RecordBatchReader, max_rows: int) -> Table:
    table = Table(reader.schema.names, [])
    size = 0
    for chunk in reader:
        for at in range(0, chunk.num_rows, 64):
            if len(table.rows) > max_rows or size > MAX_RESULT_BYTES:
                return Table(table.columns, table.rows[:max_rows], truncated=True)
            part = chunk.slice(at, 64)
            size += part.nbytes
            table.rows += map(list, zip(*map(_cells, part.columns), strict=True))
    return Table(table.columns, table.rows[:max_rows], truncated=len(table.rows) > max_rows)


def _cells(column: pa.Array) -> Iterable[Value]:
    if pa.types.is_timestamp(column.type):
        # Python's datetime has no nanoseconds and no infinity.
        return [text and text.replace(" ", "T") for text in column.cast(pa.string()).to_pylist()]
    return map(cell, column.to_pylist())


def cell(value: Any) -> Value:
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return from_double(value)
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case bytes():
            return from_bytes(value)
        case pa.MonthDayNano():
            return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:g}S"
        case list() | tuple():
            return [cell(item) for item in value]
        case dict():
            return {str(key): cell(item) for key, item in value.items()}
        case datetime.datetime():
            return value.isoformat(timespec="microseconds")
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)
