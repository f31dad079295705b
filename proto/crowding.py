"""Refuses floods of tiny things before they are decoded, when each would take a hundred times its bytes."""

from collections.abc import Iterator

from spanreel.model.errors import LimitExceeded

MAX_RECORDS = 500_000
"""Of each kind in one request, unless a run may have more spans."""

MAX_OBJECTS, BYTES_AN_OBJECT = 1_000_000, 16
MAX_VALUES, BYTES_A_VALUE = 4_000_000, 8
"""A large body may have more, in proportion to its size. Real telemetry is never denser than this."""

_PIECE_BYTES = 1 << 20


class Crowded(LimitExceeded):
    """Tells these limits from that on nesting, which the same readers enforce."""


def check_records(count: int, limit: int, kind: str) -> None:
    if count > limit:
        raise Crowded(f"The request has more than {limit:,} {kind}, the limit for one. Send smaller batches.")


def can_be_crowded(size: int) -> bool:
    """An object or a value takes two bytes at least, so ordinary requests need no count."""
    return size > 2 * MAX_OBJECTS


def check_counts(size: int, objects: int, values: int) -> None:
    for count, limit, kind in (
        (objects, max(MAX_OBJECTS, size // BYTES_AN_OBJECT), "objects, arrays and attributes"),
        (values, max(MAX_VALUES, size // BYTES_A_VALUE), "values"),
    ):
        if count > limit:
            raise Crowded(
                f"There are more than {limit:,} {kind}, the limit for a body of this size. "
                "Send smaller batches, or put bulk data in a string."
            )


def check_json(data: bytes | str) -> None:
    if not can_be_crowded(len(data)):
        return
    text = data if isinstance(data, bytes) else data.encode(errors="replace")
    try:
        # Counting what is inside strings too is quicker, and nearly always settles it.
        check_counts(len(text), text.count(b"{") + text.count(b"["), text.count(b","))
    except Crowded:
        objects = values = 0
        for piece in _outside_strings(text):
            objects += piece.count(b"{") + piece.count(b"[")
            values += piece.count(b",")
            check_counts(len(text), objects, values)


def _outside_strings(text: bytes) -> Iterator[bytes]:
    # NULs go first, for the sake of UTF-16, which has one between a backslash and its quote.
    text = text.replace(b"\0", b"").replace(b"\\\\", b"").replace(b'\\"', b"")
    inside = 0
    for start in range(0, len(text), _PIECE_BYTES):
        parts = text[start : start + _PIECE_BYTES].split(b'"')
        yield b"".join(parts[inside::2])
        inside = (inside + len(parts) - 1) % 2
