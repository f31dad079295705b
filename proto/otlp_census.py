"""Counts what a protobuf request holds, a piece at a time, so that a flood is refused in little memory."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

from spanreel.proto.crowding import can_be_crowded, check_counts, check_records
from spanreel.proto.json_text import too_deep
from spanreel.proto.otlp_descriptors import end_to_end, message_fields, parse

_PIECE_BYTES = 1 << 20
_LEVELS_A_MAP = 3
_ENVELOPE_LEVELS = 10
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _SIZED = 0, 2

_RECORDS = {
    **dict.fromkeys(("ResourceSpans", "ResourceLogs", "ResourceMetrics"), "resources"),
    **dict.fromkeys(("ScopeSpans", "ScopeLogs", "ScopeMetrics"), "scopes"),
    "Span": "spans",
    "LogRecord": "log records",
    "Metric": "metrics",
    "Event": "events",
    "Link": "links",
}
_HOLD_RECORDS = ("resources", "scopes")


def check_protobuf(body: bytes, message: str, max_records: int, max_nesting: int) -> None:
    """Raises `LimitExceeded` for too many records of one kind, or too many objects or values."""
    if len(body) > 2 * max_records or can_be_crowded(len(body)):
        _Census(len(body), max_records, max_nesting).take(body, message)


@cache
def _counted(message: str) -> list[tuple[str, str, str]]:
    """For each field that holds messages: its name in the view, their type, and what each counts as."""
    fields = []
    for number, inner, repeated in message_fields(message):
        name = inner.rpartition(".")[2]
        is_object = (repeated and name != "AnyValue") or name in ("ArrayValue", "KeyValueList")
        kind = _RECORDS.get(name) or ("objects" if is_object else "values" if repeated else "")
        fields.append((f"field{number}", inner, kind))
    return fields


class _Census:
    def __init__(self, size: int, max_records: int, max_nesting: int) -> None:
        self._size, self._max_records, self._max_nesting = size, max_records, max_nesting
        self._counts: Counter[str] = Counter()

    def take(self, body: bytes, message: str) -> None:
        """Messages of one type, end to end, read as one that has the fields of them all."""
        whole = can_be_crowded(self._size)
        pending = [(body, message, 0)]
        while pending:
            data, message, depth = pending.pop()
            if depth > _LEVELS_A_MAP * self._max_nesting + _ENVELOPE_LEVELS:
                raise too_deep(self._max_nesting)
            for piece in self._pieces(data) if whole and len(data) > _PIECE_BYTES else (data,):
                view = parse("views.Fields", piece)
                for field, inner, kind in _counted(message):
                    parts: Any = getattr(view, field)
                    self._add(kind, len(parts))
                    if parts and (whole or kind in _HOLD_RECORDS):
                        pending.append((end_to_end(parts), inner, depth + 1))

    def _add(self, kind: str, count: int) -> None:
        counts = self._counts
        counts[kind] += count
        if kind == "objects":
            # An attribute, which is two objects in JSON, is one here.
            check_counts(self._size // 2, counts[kind], 0)
        elif kind in ("values", "fields"):
            check_counts(self._size, 0, counts[kind])
        elif kind:
            check_records(counts[kind], self._max_records, kind)

    def _pieces(self, data: bytes) -> Iterator[bytes]:
        """Cuts between fields. What is malformed stays in a piece, for the parser to refuse."""
        start = position = fields = 0
        while start < len(data):
            enough = min(start + _PIECE_BYTES, len(data) - 1)
            while position < enough:
                if data[position] & 0x87 == _SIZED and (size := data[position + 1]) < 0x80:
                    position += 2 + size
                else:
                    position = _after_field(data, position)
                fields += 1
            position = max(position, start + 1)
            yield data[start:position]
            self._add("fields", fields)
            start, fields = position, 0


def _after_field(data: bytes, position: int) -> int:
    tag, position = _varint(data, position)
    if tag & 7 not in (_VARINT, _SIZED):
        return position + _FIXED_SIZES.get(tag & 7, 0)
    number, position = _varint(data, position)
    return position + number if tag & 7 == _SIZED else position


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            break
    return number, position + shift // 7
