"""Turns the result of a user's SQL into strict JSON values, within limits."""

import datetime
from bisect import bisect_right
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
        most = min(chunk.num_rows, max_rows - len(table.rows))
        part = chunk.slice(0, _rows_within(chunk, most, MAX_RESULT_BYTES - size))
        size += part.nbytes
        table.rows += map(list, zip(*map(_cells, part.columns), strict=True))
        if part.num_rows < chunk.num_rows:
            return Table(table.columns, table.rows, truncated=True)
    return table


def _rows_within(chunk: pa.RecordBatch, most: int, size: int) -> int:
    return bisect_right(range(1, most + 1), size, key=lambda rows: chunk.slice(0, rows).nbytes)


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
