"""How ClickHouse spells the SQL that differs between engines."""

from collections.abc import Collection
from hashlib import sha256

from spanreel.model.batch import RunKey
from spanreel.storage.dialect import Statement
from spanreel.storage.record_rows import digest

_TYPES = {"integer": "toInt64", "float": "toFloat64", "boolean": "toBool"}


class ClickHouseStatement(Statement):
    copy_order = "ORDER BY revision"

    def __init__(self, database: str) -> None:
        super().__init__()
        self.runs = f"(SELECT * FROM {database}.summaries FINAL WHERE live) AS summary_rows"
        self.records = f"(SELECT * FROM {database}.records FINAL) AS record_rows"
        self.origins = f"(SELECT * FROM {database}.origins FINAL) AS origin_rows"
        self.record_copies = f"{database}.records"

    def near_runs(self, starts: list[int], least_seq: int) -> str:
        return self.one_of("start_ns", starts)

    def bind(self, value: str | int | float) -> str:
        # The server's own parameters travel in the URL, which has no room for a long list.
        return f"x'{value.encode(errors='replace').hex()}'" if isinstance(value, str) else f"({value!r})"

    def one_of(self, expression: str, values: list[str] | list[int]) -> str:
        if not values:
            return "false"
        if isinstance(values[0], int):
            # One string is much quicker to parse than a literal for each number.
            return f"{expression} IN CAST('[{','.join(map('{:d}'.format, values))}]', 'Array(Int64)')"
        return f"{expression} IN ({', '.join(map(self.bind, values))})"

    def of_runs(self, keys: Collection[RunKey], id_column: str = "run_id") -> str:
        """Whether a row belongs to these runs. The server keeps a deletion's text, so it holds no id."""
        digests = [sha256(f"{p.encode().hex()}:{id}".encode()).hexdigest()[:24] for p, id in keys]
        key = f"concat(lower(hex(project_id)), ':', {id_column})"
        exact = self.one_of(f"left(lower(hex(SHA256({key}))), 24)", digests)
        return f"{self.one_of('run_hash', [digest(id) for _, id in keys])} AND {exact}"

    def contains(self, text: str, part: str) -> str:
        return f"position({text}, {part}) > 0"

    def first_characters(self, text: str, count: int) -> str:
        return f"leftUTF8({text}, {count:d})"

    def matches(self, text: str, pattern: str) -> str:
        return f"match({text}, {pattern})"

    def any_item(self, items: str, condition: str) -> str:
        return f"arrayExists(item -> ifNull({condition}, 0), {items})"

    def each(self, items: str) -> str:
        return f"arrayJoin({items})"

    def json_text(self, document: str, *path: str | int) -> str:
        at = self._at(document, path)
        other = f"nullIf(nullIf(JSONExtractRaw({at}), ''), 'null')"
        return f"if(JSONType({at}) = 'String', JSONExtractString({at}), {other})"

    def json_value(self, document: str, *path: str | int) -> str:
        return f"nullIf(JSONExtractRaw({self._at(document, path)}), '')" if path else document

    def json_items(self, document: str, key: str) -> str:
        return f"JSONExtractArrayRaw({self._at(document, (key,))})"

    def _at(self, document: str, path: tuple[str | int, ...]) -> str:
        steps = (str(step + 1) if isinstance(step, int) else self.bind(step) for step in path)
        return ", ".join([f"ifNull({document}, '')", *steps])

    def cast(self, value: str, kind: str) -> str:
        return f"{_TYPES[kind]}({value})"

    def timestamp(self, nanoseconds: str) -> str:
        return f"fromUnixTimestamp64Micro(intDiv({nanoseconds}, 1000), 'UTC')"

    def value_at_least(self, value: str, order: str) -> str:
        # An aggregate skips NULL, but not a tuple that holds one.
        return f"tupleElement(argMin(tuple({value}), {order}), 1)"

    def percentiles(self, value: str) -> str:
        # A hair under each level, since at an exact boundary ClickHouse takes the upper value.
        return f"quantilesExact(0.499999999999, 0.949999999999, 0.989999999999)({value})"
