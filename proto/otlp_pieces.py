"""Cuts an OTLP/JSON document that is too large to hold into small requests."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from spanreel.model.errors import LimitExceeded
from spanreel.proto.json_stream import JsonStream

PIECE_BYTES = 4 * 2**20
_STEPS = 16
"""How many it takes to fill a piece with small items."""

_LISTS = (
    ("resourcespans", "resourcelogs", "resourcemetrics", "batches"),
    ("scopespans", "scopelogs", "scopemetrics", "instrumentationlibraryspans"),
    ("spans", "logrecords", "metrics"),
)
"""The arrays of a request, a resource's group and a scope's group, as `_plain` spells them."""
_OWNERS = ((), ("resource",), ("scope", "instrumentationlibrary"))

LATE_SCHEMA_URL = "A `schemaUrl` that follows a very long list of spans was not kept for most of them."


class Piece(NamedTuple):
    line: int
    text: bytes


def opens_otlp(head: bytes) -> bool:
    """Whether an object's first key is one of OTLP's."""
    first = head.partition(b'"')[2].partition(b'"')[0]
    return head.startswith(b"{") and _plain(first.decode(errors="replace")) in _LISTS[0]


class Cutter:
    """A group's other fields go into each of its pieces.

    Some writers put them after the list, so pieces wait for the group's end while they fit in `max_waiting`.
    """

    def __init__(self, stream: JsonStream, max_waiting: int, notices: set[str]) -> None:
        self._stream, self._max_waiting, self._notices = stream, max_waiting, notices

    def pieces(self, depth: int = 0) -> Iterator[Piece]:
        """The next value, an object, as several whose lists add up to its own."""
        stream = self._stream
        fields: list[bytes] = []
        waiting: list[Piece] = []
        size, sent = 0, False
        for key in stream.members():
            name = json.dumps(key).encode()
            if _plain(key) not in _LISTS[depth] or stream.peek() != b"[":
                if sent:
                    self._too_late(_plain(key), depth)
                text = stream.value()
                fields += [b"%s:%s" % (name, text)] if depth else []
                continue
            for line, items in self._items(depth):
                waiting.append(Piece(line, b"%s:[%s]" % (name, items)))
                size += len(items)
                if sent or not depth or size > self._max_waiting:
                    yield from _completed(waiting, fields)
                    sent = True
        yield from _completed(waiting, fields)

    def _too_late(self, key: str, depth: int) -> None:
        if key in _OWNERS[depth]:
            raise LimitExceeded(
                f"Line {self._stream.line}: a resource or scope comes after more than {self._max_waiting:,} "
                "bytes of its spans. Put it before them, or raise limits.max_request_bytes."
            )
        if key == "schemaurl":
            self._notices.add(LATE_SCHEMA_URL)

    def _items(self, depth: int) -> Iterator[Piece]:
        """The items of the next value, an array, a few at a time and with commas between them."""
        stream = self._stream
        items: list[bytes] = []
        line = size = 0
        for _ in stream.items():
            is_object = stream.peek() == b"{"
            divisible = is_object and depth + 1 < len(_LISTS)
            line = line if items else stream.line
            item = stream.several(PIECE_BYTES // _STEPS) if is_object else None
            item = item or (stream.value_within(PIECE_BYTES) if divisible else stream.value())
            if item is not None:
                items.append(item)
                size += len(item)
            if items and (item is None or size >= PIECE_BYTES):
                yield Piece(line, b",".join(items))
                items, size = [], 0
            if item is None:
                yield from self.pieces(depth + 1)
        if items:
            yield Piece(line, b",".join(items))


def _completed(waiting: list[Piece], fields: list[bytes]) -> Iterator[Piece]:
    while waiting:
        line, member = waiting.pop(0)
        yield Piece(line, b"{%s}" % b",".join([member, *fields]))


def _plain(key: str) -> str:
    return key.replace("_", "").lower()
