"""Compresses the attributes of a large batch into packs before they reach DuckDB.

Attributes are nine tenths of the bytes. Packed by a worker, they are a tenth of that by the time that DuckDB
copies, logs and checkpoints them. A pack is an Arrow stream of one zstd column, in a row of `records` that
has the type `PACK`, the `seq` of its first record, its number of records in `flags`, and their bytes in
`kind`. A packed record has no `attributes` but a `slot`, its place in the pack.

A pack never changes and outlives its records, until the file is rewritten.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanreel.model.batch import Batch
from spanreel.storage.prepared import Prepared, prepare

PACK = 255
MOST_RECORDS = 512

_SMALLEST_BYTES = 64 * 1024
"""DuckDB compresses small batches better, since it takes many together."""
_USUAL_BYTES = 2**20
_LARGEST_RECORD_BYTES = 128 * 1024
"""A query unpacks 2,048 records at a time, outside DuckDB's limit on memory."""
_TEXTS = pa.schema([("attributes", pa.string())])
_OPTIONS = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class Packed(Prepared):
    """Its table has the columns `slot` and `pack` too, and ends with the rows of its packs."""

    def plain(self) -> pa.Table:
        records = self.table.filter(self.table["pack"].is_null())
        texts = pa.chunked_array(map(unpack, self.table["pack"].drop_null()), pa.string())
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
        "pack": pa.array(map(_pack, map(texts.slice, firsts, counts, strict=True)), pa.binary()),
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
    # Arrow pads a slice with the bytes that follow it, which no erasure of their record would reach.
    own = pa.concat_arrays([texts])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, _TEXTS, options=_OPTIONS) as stream:
        stream.write_batch(pa.record_batch([own], schema=_TEXTS))
    return bytes(sink.getvalue())


def unpack(pack: pa.BinaryScalar) -> pa.Array:
    return pa.ipc.open_stream(pack.as_buffer(), options=_READ_OPTIONS).read_next_batch().column(0)
