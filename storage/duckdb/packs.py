"""Compresses the attributes of a large batch into packs before they reach DuckDB, and reads them back.

Attributes are nine tenths of the bytes. Packed by a worker, they are a tenth of that by the time that DuckDB
copies, logs and checkpoints them. A pack is an Arrow stream of one zstd column, in a row of `records` that
has the type `PACK`, the `seq` of its first record, its number of records in `flags`, and their bytes in
`kind`. A packed record has no `attributes` but a `slot`, its place in the pack.

A pack never changes and outlives its records, until the file is rewritten.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import ARROW

from spanreel.model.batch import Batch
from spanreel.storage.duckdb.cursors import LIVE, Cursor
from spanreel.storage.prepared import Prepared, prepare

PACK = 255
MOST_RECORDS = 512
FUNCTIONS = ("unpacked", "found_in_pack")
ATTRIBUTES = "coalesce(attributes, unpacked(seq - slot, slot))"
"""Any record's attributes, in SQL."""
PLACE = "seq - coalesce(slot, 0)"
"""A row's `seq`, or that of its pack."""
BYTES = f"CASE WHEN type = {PACK} THEN kind ELSE coalesce(strlen(attributes), 0) END"
"""Summed over a pack and its records, the size of their attributes."""

_SMALLEST_BYTES = 64 * 1024
"""DuckDB compresses small batches better, since it takes many together."""
_USUAL_BYTES = 2**20
_LARGEST_RECORD_BYTES = 128 * 1024
"""A query unpacks 2,048 records at a time, outside DuckDB's limit on memory."""
_FETCHED_AT_ONCE = 64
_TEXTS = pa.schema([("attributes", pa.string())])
_OPTIONS = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class Packed(Prepared):
    """Its table has the columns `slot` and `pack` too, and ends with the rows of its packs."""

    def plain(self) -> pa.Table:
        records = self.table.filter(self.table["pack"].is_null())
        texts = pa.chunked_array(map(_unpack, self.table["pack"].drop_null()), pa.string())
        return _with_attributes(records, texts).drop_columns(["slot", "pack"])


def prepare_packed(batch: Batch, smallest_bytes: int = _SMALLEST_BYTES) -> Prepared:
    prepared = prepare(batch)
    table = prepared.table
    texts = table["attributes"].chunk(0)
    sizes = pc.binary_length(texts).to_pylist()
    if sum(sizes) < smallest_bytes or max(sizes) > _LARGEST_RECORD_BYTES:
        return prepared
    cuts = _cuts(sizes)
    firsts, counts = zip(*cuts, strict=True)
    packs = {
        "seq": pa.array(firsts, pa.int64()),
        "type": pa.array([PACK] * len(firsts), pa.uint8()),
        "kind": pa.array([sum(sizes[first : first + count]) for first, count in cuts], pa.int64()),
        "flags": pa.array(counts, pa.int64()),
        "pack": pa.array(map(_pack, map(texts.slice, firsts, counts)), pa.binary()),
    }
    slots = pa.concat_arrays([pa.arange(0, count) for count in counts])
    records = _with_attributes(table, pa.nulls(len(sizes), pa.string())).append_column("slot", slots)
    whole = pa.concat_tables([records, pa.table(packs)], promote_options="default").combine_chunks()
    return Packed(whole, prepared.origins, prepared.pieces)


def with_pack_columns(table: pa.Table) -> pa.Table:
    """A table of either kind, as `records` takes it."""
    if "pack" in table.column_names:
        return table
    slots, packs = (pa.nulls(table.num_rows, kind) for kind in (pa.int64(), pa.binary()))
    return table.append_column("slot", slots).append_column("pack", packs)


def _with_attributes(table: pa.Table, texts: Any) -> pa.Table:
    return table.set_column(table.schema.get_field_index("attributes"), "attributes", texts)


def _cuts(sizes: list[int]) -> list[tuple[int, int]]:
    """The first record and the number of records of each pack. None is left over to be tiny."""
    parts = max(-(-len(sizes) // MOST_RECORDS), round(sum(sizes) / _USUAL_BYTES))
    count = -(-len(sizes) // parts)
    return [(first, min(count, len(sizes) - first)) for first in range(0, len(sizes), count)]


def _pack(texts: pa.Array) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, _TEXTS, options=_OPTIONS) as stream:
        stream.write_batch(pa.record_batch([texts], schema=_TEXTS))
    return bytes(sink.getvalue())


def _unpack(pack: pa.BinaryScalar) -> pa.Array:
    return pa.ipc.open_stream(pack.as_buffer(), options=_READ_OPTIONS).read_next_batch().column(0)


def hits(records: str, patterns: str, *, with_texts: bool) -> str:
    """A SELECT of each packed record that matches a JSON list of patterns: its pack's `seq`, and a `hit`."""
    return f"""SELECT seq, unnest(found_in_pack(pack, {patterns}, {with_texts})) AS hit
        FROM {records} WHERE type = {PACK}"""


def add_functions(root: Cursor) -> None:
    """A join would unpack for every query. A function does so only for the rows whose attributes count."""

    def unpacked(firsts: pa.ChunkedArray, slots: pa.ChunkedArray) -> pa.ChunkedArray:
        with root.cursor() as cursor:
            return pa.chunked_array(_texts(cursor, firsts, slots.combine_chunks()), pa.string())

    root.create_function("unpacked", unpacked, ["BIGINT", "BIGINT"], "VARCHAR", type=ARROW)
    gives = "STRUCT(slot BIGINT, text VARCHAR)[]"
    root.create_function("found_in_pack", _found_in_packs, ["BLOB", "VARCHAR", "BOOLEAN"], gives, type=ARROW)


def _found_in_packs(packs: pa.ChunkedArray, patterns: pa.ChunkedArray, with_texts: pa.ChunkedArray) -> Any:
    first, *rest = msgspec.json.decode(patterns[0].as_py())
    found, ends = [], [0]
    for pack in packs:
        texts = _unpack(pack)
        slots = pc.indices_nonzero(pc.match_substring_regex(texts, first))
        for pattern in rest if len(slots) else ():
            slots = slots.filter(pc.match_substring_regex(texts.take(slots), pattern))
        kept = texts.take(slots) if with_texts[0].as_py() else pa.nulls(len(slots), pa.string())
        found.append(pa.StructArray.from_arrays([slots, kept], ["slot", "text"]))
        ends.append(ends[-1] + len(slots))
    return pa.ListArray.from_arrays(ends, pa.concat_arrays(found))


def _texts(cursor: Cursor, firsts: pa.ChunkedArray, slots: pa.Array) -> Iterator[pa.Array]:
    runs = pc.run_end_encode(firsts.combine_chunks())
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
            yield _unpack(packs[first]).take(slots[start:end])
            start = end
