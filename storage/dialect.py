"""The few pieces of SQL that engines spell differently."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

MATCHED_COLUMNS = "project_id, run_id, type, id, parent_id, start_ns"


class Statement(ABC):
    """Collects the parameters of one statement while its text is put together.

    Values reach the text only through `bind`.
    """

    runs = "runs"
    """The table expressions to read from, with one row for each run, each record and each origin."""
    records = "records"
    origins = "origins"
    record_copies = "records"
    """It may also have copies that a later one replaced, which makes it quicker to read."""
    attributes = "attributes"
    """What to select from either for that column."""
    copy_order = ""
    """What follows a SELECT from it, if two copies may have one `seq`, so that the later comes last."""

    def __init__(self) -> None:
        self.parameters: dict[str, Any] = {}

    def all_match(self, text: str, patterns: Sequence[str]) -> str:
        """Whether every RE2 pattern occurs in the text. One is tried only if those before it were found."""
        first, *rest = patterns
        found = self.matches(text, self.bind(first))
        return f"CASE WHEN {found} THEN {self.all_match(text, rest)} ELSE false END" if rest else found

    def records_matching(self, patterns: Sequence[str], key: str | None = None) -> str:
        """A SELECT of the records whose attributes `all_match`, with the `value` of one attribute."""
        value = "NULL" if key is None else self.json_text("attributes", key)
        return f"""SELECT {MATCHED_COLUMNS}, {value} AS value
            FROM {self.records} WHERE {self.all_match("attributes", patterns)}"""

    def used_in(self, text: str) -> dict[str, Any]:
        """The parameters, named `p0`, `p1` and so on, that ended up in the text."""
        return {name: self.parameters[name] for name in re.findall(r"(?<=[${])p\d+", text)}

    def near_runs(self, starts: list[int], least_seq: int) -> str:
        """Lets the engine skip most runs but those with these starts, whose `last_seq` is at least this."""
        return f"last_seq >= {least_seq:d}"

    @abstractmethod
    def bind(self, value: str | int | float) -> str:
        """An expression for the value, which no value can break out of."""

    @abstractmethod
    def one_of(self, expression: str, values: list[str] | list[int]) -> str:
        """Whether the expression equals any of the values, of which there may be none or thousands."""

    @abstractmethod
    def contains(self, text: str, part: str) -> str: ...

    @abstractmethod
    def first_characters(self, text: str, count: int) -> str: ...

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
    def json_value(self, document: str, *path: str | int) -> str:
        """The value at a path as JSON, and NULL when there is none."""

    @abstractmethod
    def json_items(self, document: str, key: str) -> str:
        """A list of the items, as JSON, of the array under a key."""

    @abstractmethod
    def cast(self, value: str, kind: Literal["integer", "float", "boolean"]) -> str:
        """NULL stays NULL."""

    @abstractmethod
    def timestamp(self, nanoseconds: str) -> str: ...

    @abstractmethod
    def value_at_least(self, value: str, order: str) -> str:
        """Aggregate: the value, NULL or not, of the row where `order` is least."""

    @abstractmethod
    def percentiles(self, value: str) -> str:
        """Aggregate: a list of the 50th, 95th and 99th percentiles."""
