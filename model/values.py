"""Attribute values. They are strict JSON throughout, with a one-key object for what JSON lacks."""

import base64
import binascii
import math
from typing import Any

Value = Any
"""None, bool, int, finite float, str without lone surrogates, or a list or str-keyed dict of those."""

Attributes = dict[str, Value]

BYTES_KEY = "$bytes"
DOUBLE_KEY = "$double"
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def from_bytes(data: bytes) -> Value:
    return {BYTES_KEY: base64.b64encode(data).decode()}


def from_double(number: float) -> Value:
    if math.isfinite(number):
        return number
    return {DOUBLE_KEY: "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"}


def unwrap(value: dict[str, Value]) -> bytes | float | None:
    """The bytes or non-finite double that an object stands for, or None for an ordinary object."""
    if len(value) != 1:
        return None
    [(key, text)] = value.items()
    if not isinstance(text, str):
        return None
    if key == DOUBLE_KEY:
        return _NON_FINITE.get(text)
    if key == BYTES_KEY:
        try:
            return binascii.a2b_base64(text, strict_mode=True)
        except ValueError:
            return None
    return None
