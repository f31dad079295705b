"""Keeps an import's batches in a file without a name, in the form that the exporters take."""

import os
import pickle
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain

_IN_MEMORY_BYTES = 8 * 2**20


class Contents(NamedTuple):
    """Enough of a batch to tell whether it can be stored as it was encoded."""

    records: int
    keys: set[RunKey]
    links: set[RunKey]
    marked: set[RunKey]
    """The runs that have a declaration only to say that they were imported."""
    projects_without_content: Collection[str]


class Extent(NamedTuple):
    offset: int
    length: int


class Entry(NamedTuple):
    contents: Contents
    encoded: Extent


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(folder))  # noqa: SIM115
        self._extents: list[list[Extent]] = []
        self.records = 0

    def __len__(self) -> int:
        return len(self._extents)

    def close(self) -> None:
        self._file.close()

    def add(self, contents: Contents, encoded: bytes) -> None:
        file = self._file
        try:
            parts = pickle.dumps(contents), encoded
            self._extents.append([Extent(file.seek(0, os.SEEK_END), file.write(part)) for part in parts])
            file.flush()
        except OSError as error:
            raise TryAgain(f"The data folder can't hold the import: {error.strerror}. Make room.") from None
        self.records += contents.records

    def entries(self, first: int = 0) -> Iterator[Entry]:
        for contents, encoded in self._extents[first:]:
            yield Entry(pickle.loads(self.read(contents)), encoded)

    def read(self, extent: Extent) -> bytes:
        self._file.seek(extent.offset)
        return self._file.read(extent.length)
