"""The one reader of untrusted JSON. Whatever it returns is a `Value`, and can be written as strict JSON."""

import gc
import json
import re

import msgspec

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.values import Value, from_double, unwrap
from spanreel.proto.crowding import check_json

# Escaped backslashes and whole pairs are matched too, so that no match starts in the middle of one.
_SURROGATE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2}|[\ud800-\udfff])", re.IGNORECASE
)


def parse_json(data: bytes | str, max_nesting: int) -> Value:
    """Raises `LimitExceeded` for more than `max_nesting` arrays and objects in each other, or `BadInput`.

    A flood of tiny objects or values is `Crowded`.
    """
    check_json(data)
    try:
        try:
            value = msgspec.json.decode(data)
        except msgspec.DecodeError, UnicodeError:
            value = _parse_leniently(data)
    except RecursionError:
        raise too_deep(max_nesting) from None
    check_nesting(value, max_nesting)
    return value


def check_nesting(value: Value, max_nesting: int) -> None:
    """An object that stands for bytes or a NaN is no level of its own."""
    level = [value]
    for _ in range(max_nesting):
        # The items of every list and dict of a level, without a Python step for each.
        level = gc.get_referents(*level)
        if not level:
            return
    if any(isinstance(item, list) or (isinstance(item, dict) and unwrap(item) is None) for item in level):
        raise too_deep(max_nesting)


def too_deep(max_nesting: int) -> LimitExceeded:
    return LimitExceeded(
        f"A value is nested more than {max_nesting} levels deep. Flatten it, or raise limits.max_nesting."
    )


def _parse_leniently(data: bytes | str) -> Value:
    text = data if isinstance(data, str) else data.decode(json.detect_encoding(data), "replace")
    try:
        return json.loads(
            _SURROGATE.sub(_replace_half_pair, text.removeprefix("\ufeff")),
            parse_int=_integer,
            parse_float=_double,
            parse_constant=_double,
        )
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise BadInput(
            f"Not valid JSON at line {error.lineno}, column {error.colno}: {cause[0].lower()}{cause[1:]}. "
            "Correct it there."
        ) from None


def _replace_half_pair(match: re.Match[str]) -> str:
    """The replacement is as long as the original, so that columns in messages stay true."""
    if match[1] is None:
        return match[0]
    return "\ufffd" if len(match[1]) == 1 else r"\ufffd"


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # Python neither reads nor writes an integer of thousands of digits.
        return digits


def _double(text: str) -> Value:
    return from_double(float(text))
