"""Keeps an import's batches in a file without a name, both encoded for the exporters and as they are."""

import os
import pickle
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from spanreel.model.batch import Batch, LooseEvent, Resource, RunKey, Scope, Span
from spanreel.model.errors import TryAgain

_IN_MEMORY_BYTES = 8 * 2**20
_NO_ORIGIN = Resource(), Scope()


class Contents(NamedTuple):
    """Enough of a batch to tell whether it can be stored as it was encoded."""

    records: int
    keys: set[RunKey]
    links: set[RunKey]
    marked: set[RunKey]
    """The runs to which the encoded form adds a declaration that says they were imported."""
    projects_without_content: Collection[str]


class Extent(NamedTuple):
    offset: int
    length: int


class Entry(NamedTuple):
    contents: Contents
    encoded: Extent
    packed: Extent


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._extents: list[list[Extent]] = []
        self.records = 0

    def __len__(self) -> int:
        return len(self._extents)

    def close(self) -> None:
        self._file.close()

    def add(self, contents: Contents, encoded: bytes, packed: bytes) -> None:
        file = self._file
        try:
            parts = pickle.dumps(contents), encoded, packed
            self._extents.append([Extent(file.seek(0, os.SEEK_END), file.write(part)) for part in parts])
            file.flush()
        except OSError as error:
            raise TryAgain(f"The data folder can't hold the import: {error.strerror}. Make room.") from None
        self.records += contents.records

    def entries(self, first: int = 0) -> Iterator[Entry]:
        for contents, encoded, packed in self._extents[first:]:
            yield Entry(pickle.loads(self.read(contents)), encoded, packed)

    def read(self, extent: Extent) -> bytes:
        self._file.seek(extent.offset)
        return self._file.read(extent.length)


class _Packed(Struct, array_like=True):
    """Resources and scopes are written once, and come back shared."""

    batch: Batch
    origins: list[tuple[Resource, Scope]]
    origin_of: list[int]
    """For each span, and then each loose event."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Packed).decode


def _with_origins(batch: Batch) -> list[Span | LooseEvent]:
    return [*batch.spans, *batch.events]


def pack(batch: Batch) -> bytes:
    """Takes the batch over."""
    packed = _Packed(batch, [], [])
    places: dict[tuple[int, int], int] = {}
    for record in _with_origins(batch):
        place = places.setdefault((id(record.resource), id(record.scope)), len(places))
        if place == len(packed.origins):
            packed.origins.append((record.resource, record.scope))
        packed.origin_of.append(place)
        record.resource, record.scope = _NO_ORIGIN
    return _encode(packed)


def unpack(data: bytes) -> Batch:
    packed = _decode(data)
    for record, place in zip(_with_origins(packed.batch), packed.origin_of, strict=True):
        record.resource, record.scope = packed.origins[place]
    return packed.batch
