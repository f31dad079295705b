"""Keeps an import's batches in a file without a name, and gives them back with each run in one piece."""

import os
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from spanreel.model.batch import Batch, LooseEvent, Resource, RunKey, Scope, Span
from spanreel.model.errors import TryAgain

_IN_MEMORY_BYTES = 8 * 2**20
_SHELF_RUNS = 256
_BATCH_RECORDS = 4096
_BATCH_BYTES = 8 * 2**20
_NO_ORIGIN = Resource(), Scope()


class _Fragment(Struct, array_like=True):
    """What one batch had for one shelf. Resources and scopes are written once, and come back shared."""

    batch: Batch
    origins: list[tuple[Resource, Scope]]
    origin_of: list[int]
    """For each span, and then each loose event."""


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Fragment).decode


class Spool:
    """Runs are put on shelves in the order that they first appear.

    A run that reaches the store in one batch is summarised once, however widely the file had spread it.
    """

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._shelf_of: dict[RunKey, int] = {}
        self._shelves: dict[int, array[int]] = {}
        """The offset and length of each of a shelf's fragments."""
        self.records = 0

    def close(self) -> None:
        self._file.close()

    def add(self, batch: Batch) -> None:
        """Takes the batch over."""
        shelf_of = self._shelf_of
        parts: dict[int, Batch] = {}
        for record in batch:
            shelf = shelf_of.setdefault((record.project_id, record.run_id), len(shelf_of) // _SHELF_RUNS)
            if shelf not in parts:
                parts[shelf] = Batch()
            parts[shelf].add(record)
        try:
            for shelf, part in parts.items():
                offset = self._file.seek(0, os.SEEK_END)
                length = self._file.write(_encode(_packed(part)))
                self._shelves.setdefault(shelf, array("q")).extend((offset, length))
            self._file.flush()
        except OSError as error:
            raise TryAgain(f"The data folder can't hold the import: {error.strerror}. Make room.") from None
        self.records += len(batch)

    def batches(self) -> Iterator[tuple[int, Batch]]:
        """Each with its shelf. Batches of different shelves have no run in common."""
        return ((shelf, batch) for shelf in self._shelves for batch in self._batches_on(shelf))

    def batches_with(self, key: RunKey) -> Iterator[Batch]:
        return self._batches_on(self._shelf_of[key])

    def _batches_on(self, shelf: int) -> Iterator[Batch]:
        places = self._shelves[shelf]
        batch, size = Batch(), 0
        for offset, length in zip(places[::2], places[1::2], strict=True):
            self._file.seek(offset)
            extend(batch, _unpacked(_decode(self._file.read(length))))
            size += length
            if len(batch) >= _BATCH_RECORDS or size >= _BATCH_BYTES:
                yield batch
                batch, size = Batch(), 0
        if batch:
            yield batch


def extend(batch: Batch, more: Batch) -> None:
    for name in Batch.__struct_fields__:
        getattr(batch, name).extend(getattr(more, name))


def _with_origins(batch: Batch) -> list[Span | LooseEvent]:
    return [*batch.spans, *batch.events]


def _packed(batch: Batch) -> _Fragment:
    fragment = _Fragment(batch, [], [])
    places: dict[tuple[int, int], int] = {}
    for record in _with_origins(batch):
        place = places.setdefault((id(record.resource), id(record.scope)), len(places))
        if place == len(fragment.origins):
            fragment.origins.append((record.resource, record.scope))
        fragment.origin_of.append(place)
        record.resource, record.scope = _NO_ORIGIN
    return fragment


def _unpacked(fragment: _Fragment) -> Batch:
    for record, place in zip(_with_origins(fragment.batch), fragment.origin_of, strict=True):
        record.resource, record.scope = fragment.origins[place]
    return fragment.batch
