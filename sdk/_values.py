"""Copies any Python value into a strict JSON one, so that recording it can't fail or change later."""

import dataclasses
import datetime
import decimal
import enum
import os
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

from spanreel.model.values import Attributes, Value, from_bytes, from_double

MAX_DEPTH = 48
"""Leaves room, within the server's 64 levels, for the request around a value."""
MAX_ITEMS = 1_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")


def text(value: object) -> str:
    """`str(value)` as valid Unicode, even when the value's own code raises."""
    if type(value) is str and value.isascii():
        return value
    try:
        # str.__str__ gives an exact str for a subclass, such as a member of a string enum.
        return _SURROGATE.sub("\ufffd", str.__str__(value if isinstance(value, str) else str(value)))
    except Exception:
        return _unreadable(value)


def attributes(given: dict[Any, Any]) -> Attributes:
    copy = {}
    for key, value in given.copy().items():
        kind = type(value)
        plain = (kind is str and value.isascii()) or (kind is int and -(2**63) <= value < 2**63)
        copy[key if type(key) is str and key.isascii() else text(key)] = value if plain else snapshot(value)
    return copy


def snapshot(value: object) -> Value:
    if value is None or type(value) is bool:
        return value
    if type(value) is float:
        return from_double(value)
    return _Copier().copy(value)


def _unreadable(value: object) -> str:
    return f"[unreadable {type(value).__name__}]"


_SCALARS: tuple[tuple[Any, Callable[[Any], Value]], ...] = (
    (str, text),
    (int, lambda number: int(number) if -(2**63) <= number < 2**63 else str(number)),
    (float, lambda number: from_double(float(number))),
    (bytes | bytearray | memoryview, lambda data: from_bytes(bytes(data))),
    (datetime.date | datetime.time, lambda moment: text(moment.isoformat())),
    (decimal.Decimal | uuid.UUID | datetime.timedelta | os.PathLike, text),
)


class _Copier:
    __slots__ = ("_ancestors", "_items")

    def __init__(self) -> None:
        self._ancestors: set[int] = set()
        self._items = 0

    def copy(self, value: Any) -> Value:
        self._items += 1
        kind = type(value)
        if self._items > MAX_ITEMS:
            return "[too many items]"
        if kind is str:
            return text(value)
        if value is None or kind is bool:
            return value
        if id(value) in self._ancestors:
            return "[circular reference]"
        if len(self._ancestors) >= MAX_DEPTH:
            return "[nested too deeply]"
        self._ancestors.add(id(value))
        try:
            return self._convert(value, kind)
        except Exception:
            return _unreadable(value)
        finally:
            self._ancestors.discard(id(value))

    def _until_full(self, items: Iterable[Any]) -> Iterator[Any]:
        """The item that passes the limit becomes the marker, and stands for all that follow."""
        for item in items:
            yield item
            if self._items > MAX_ITEMS:
                return

    def _convert(self, value: Any, kind: type) -> Value:
        if kind is dict:
            return {text(key): self.copy(item) for key, item in self._until_full(value.copy().items())}
        if kind is list:
            return [self.copy(item) for item in self._until_full(value)]
        if isinstance(value, enum.Enum):
            return self.copy(value.value)
        for kinds, convert in _SCALARS:
            if issubclass(kind, kinds):
                return convert(value)
        if issubclass(kind, Mapping):
            return self._convert(dict(value), dict)
        if issubclass(kind, list | tuple | Set | deque):
            return self._convert(list(value), list)
        if dataclasses.is_dataclass(kind):
            # A field kept out of the repr is often a credential.
            shown = {
                field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.repr
            }
            return self._convert(shown, dict)
        # pydantic models, then NumPy's numbers and arrays.
        for method in ("model_dump", "tolist"):
            if hasattr(kind, method):
                return self.copy(getattr(value, method)())
        # An iterator is shown and never read, since reading would use it up.
        return text(repr(value))
