"""Times in trace.v1: nanoseconds since 1970, or ISO 8601 text."""

import re
from datetime import UTC, datetime, timedelta

from spanreel.model.batch import MAX_TIME_NS
from spanreel.model.errors import BadInput

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DIGITS = re.compile(r"[0-9]{1,19}")
_BELOW_MICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]{1,3})")


class BadTime(BadInput):
    """Raised where the field is known, and located by the caller, which knows the record."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"`{path}` is not a time from 1970 to 2262. Give nanoseconds since 1970, "
            "or ISO 8601 text such as 2027-01-01T09:30:00Z."
        )
        self.path = path

    def within(self, outer: str) -> BadTime:
        return BadTime(f"{outer}.{self.path}")


def read_time(exact: float | str | None, text: float | str | None, field: str, text_field: str) -> int | None:
    """The time in a pair of fields such as `start_ns` and `start_at`. The first wins."""
    if type(exact) is int and 0 <= exact <= MAX_TIME_NS:
        return exact
    value, name = (text, text_field) if exact is None else (exact, field)
    if value is None:
        return None
    try:
        time_ns = _from_iso(value) if isinstance(value, str) and not _DIGITS.fullmatch(value) else int(value)
    except ValueError, OverflowError:
        raise BadTime(name) from None
    if not 0 <= time_ns <= MAX_TIME_NS:
        raise BadTime(name)
    return time_ns


def _from_iso(text: str) -> int:
    moment = datetime.fromisoformat(text)
    # Agent Loop Guard writes UTC without an offset.
    micros = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND
    nanos = _BELOW_MICROSECONDS.search(text)
    return micros * 1000 + (int(nanos[1].ljust(3, "0")) if nanos else 0)


def iso(time_ns: int | None) -> str | None:
    """The time in UTC, to the microsecond."""
    return None if time_ns is None else (_EPOCH + _MICROSECOND * (time_ns // 1000)).isoformat()
