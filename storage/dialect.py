"""The few pieces of SQL that engines spell differently."""

import re
from abc import ABC, abstractmethod
from typing import Any


class Statement(ABC):
    """Collects the parameters of one statement while its text is put together.

    Values are only ever bound, never written into the text.
    """

    runs = "runs"
    """The table expressions to read from, with one row for each run and each record."""
    records = "records"

    def __init__(self) -> None:
        self.parameters: dict[str, Any] = {}

    def used_in(self, text: str) -> dict[str, Any]:
        """The parameters, named `p0`, `p1` and so on, that ended up in the text."""
        return {name: self.parameters[name] for name in re.findall(r"(?<=[${])p\d+", text)}

    @abstractmethod
    def bind(self, value: str | int | float) -> str:
        """A placeholder for the value."""

    @abstractmethod
    def one_of(self, expression: str, values: list[str] | list[int]) -> str:
        """Whether the expression equals any of the values, of which there may be none or thousands."""

    @abstractmethod
    def contains(self, text: str, part: str) -> str: ...

    @abstractmethod
    def matches(self, text: str, pattern: str) -> str:
        """Whether an RE2 pattern occurs in the text."""

    @abstractmethod
    def any_item(self, items: str, condition: str) -> str:
        """Whether the condition holds for some `item` of a list."""

    @abstractmethod
    def each(self, items: str) -> str:
        """In a select list, one row for each item."""

    @abstractmethod
    def json_text(self, document: str, *path: str | int) -> str:
        """The value at a path: a string as it is, any other value as JSON, and NULL when there is none."""

    @abstractmethod
    def value_at_least(self, value: str, order: str) -> str:
        """Aggregate: the value, NULL or not, of the row where `order` is least."""

    @abstractmethod
    def percentiles(self, value: str) -> str:
        """Aggregate: a list of the 50th, 95th and 99th percentiles."""
