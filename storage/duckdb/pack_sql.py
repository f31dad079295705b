"""Lets DuckDB's SQL read and search packs, through two functions of ours."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import ARROW

from spanreel.storage.duckdb.cursors import LIVE, Cursor
from spanreel.storage.duckdb.packs import PACK, unpack

FUNCTIONS = ("unpacked", "found_in_pack")
ATTRIBUTES = "coalesce(attributes, unpacked(seq - slot, slot))"
"""Any record's attributes, in SQL."""
PLACE = "seq - coalesce(slot, 0)"
"""A row's `seq`, or that of its pack."""
BYTES = f"CASE WHEN type = {PACK} THEN kind ELSE coalesce(strlen(attributes), 0) END"
"""Summed over a pack and its records, the size of their attributes."""

_FETCHED_AT_ONCE = 64


def hits(records: str, patterns: str, *, with_texts: bool) -> str:
    """A SELECT of each packed record that matches a JSON list of patterns: its pack's `seq`, and a `hit`."""
    return f"""SELECT seq, unnest(found_in_pack(pack, {patterns}, {with_texts})) AS hit
        FROM {records} WHERE type = {PACK}"""


def whole_rows(
    columns: Sequence[str], source: str, parameters: object, cursor: Cursor
) -> list[tuple[Any, ...]]:
    """Unpacks beside DuckDB, which is twice as quick as through it when every text is wanted."""
    table = cursor.sql(f"SELECT {', '.join(columns)}, slot {source}", params=parameters).to_arrow_table(2048)
    values = {name: table[name].to_pylist() for name in columns}
    if table["slot"].null_count < table.num_rows:
        places = pc.indices_nonzero(table["slot"].is_valid())
        seqs, slots = (table[name].take(places).combine_chunks() for name in ("seq", "slot"))
        packs = _texts(cursor, pc.subtract(seqs, slots), slots)
        texts = chain.from_iterable(each.view(pa.binary()).to_pylist() for each in packs)
        for place, text in zip(places.to_pylist(), texts, strict=True):
            values["attributes"][place] = text
    return list(zip(*values.values(), strict=True))


def add_functions(root: Cursor) -> None:
    """A join would unpack for every query. A function does so only for the rows whose attributes count."""

    def unpacked(firsts: pa.ChunkedArray, slots: pa.ChunkedArray) -> pa.ChunkedArray:
        with root.cursor() as cursor:
            return pa.chunked_array(
                _texts(cursor, firsts.combine_chunks(), slots.combine_chunks()), pa.string()
            )

    root.create_function("unpacked", unpacked, ["BIGINT", "BIGINT"], "VARCHAR", type=ARROW)
    gives = "STRUCT(slot BIGINT, text VARCHAR)[]"
    root.create_function("found_in_pack", _found_in_packs, ["BLOB", "VARCHAR", "BOOLEAN"], gives, type=ARROW)


def _found_in_packs(packs: pa.ChunkedArray, patterns: pa.ChunkedArray, with_texts: pa.ChunkedArray) -> Any:
    first, *rest = msgspec.json.decode(patterns[0].as_py())
    found, ends = [], [0]
    for pack in packs:
        texts = unpack(pack)
        slots = pc.indices_nonzero(pc.match_substring_regex(texts, first))
        for pattern in rest if len(slots) else ():
            slots = slots.filter(pc.match_substring_regex(texts.take(slots), pattern))
        kept = texts.take(slots) if with_texts[0].as_py() else pa.nulls(len(slots), pa.string())
        found.append(pa.StructArray.from_arrays([slots, kept], ["slot", "text"]))
        ends.append(ends[-1] + len(slots))
    return pa.ListArray.from_arrays(ends, pa.concat_arrays(found))


def _texts(cursor: Cursor, firsts: pa.Array, slots: pa.Array) -> Iterator[pa.Array]:
    runs = pc.run_end_encode(firsts)
    wanted, ends = runs.values.to_pylist(), runs.run_ends.to_pylist()
    start = 0
    for at in range(0, len(wanted), _FETCHED_AT_ONCE):
        some = wanted[at : at + _FETCHED_AT_ONCE]
        found = cursor.sql(
            f"""SELECT seq, pack FROM {LIVE}.records
            WHERE seq BETWEEN {min(some)} AND {max(some)} AND type = {PACK} AND seq IN {(*some, -1)}"""
        ).to_arrow_table()
        packs = dict(zip(found["seq"].to_pylist(), found["pack"], strict=True))
        for first, end in zip(some, ends[at:], strict=False):
            yield unpack(packs[first]).take(slots[start:end])
            start = end
