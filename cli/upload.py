"""Turns the files of one import into one request body, a little at a time."""

import tarfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import click

from spanreel.model.errors import BadInput

_READ_BYTES = 2**20


class Upload:
    """Several files travel as a tar archive, so that a run whose spans are in two of them stays one run."""

    def __init__(self, paths: Sequence[Path], show: Callable[[int, int | None], None]) -> None:
        self._show = show
        self._sent = 0
        # Sizes are fixed now, since a collector may still be writing to a file.
        self._sizes = {path: path.stat().st_size if path.is_file() else None for path in paths}
        sizes = [size for size in self._sizes.values() if size is not None]
        self._total = sum(sizes) if len(sizes) == len(self._sizes) else None
        if self._total is None and len(self._sizes) > 1:
            raise BadInput(
                "A pipe or standard input can only be imported on its own. Save it to a file first."
            )

    def __iter__(self) -> Iterator[bytes]:
        if len(self._sizes) == 1:
            yield from self._content(*next(iter(self._sizes.items())))
            return
        for path, size in self._sizes.items():
            member = tarfile.TarInfo(click.format_filename(path))
            member.size = size or 0
            yield member.tobuf()
            yield from self._content(path, size)
            yield bytes(-member.size % tarfile.BLOCKSIZE)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _content(self, path: Path, size: int | None) -> Iterator[bytes]:
        try:
            with click.open_file(path, "rb") as file:
                yield from self._pieces(file, size)
        except OSError as error:
            raise BadInput(f"Can't read {path}: {error.strerror or error}.") from None

    def _pieces(self, file: IO[bytes], left: int | None) -> Iterator[bytes]:
        while piece := file.read(_READ_BYTES if left is None else min(left, _READ_BYTES)):
            left = None if left is None else left - len(piece)
            self._sent += len(piece)
            self._show(self._sent, self._total)
            yield piece
        if left:
            raise OSError("it got shorter while it was being read")
