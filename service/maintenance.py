"""Work on the data folder as a whole: rewriting its files, and backing them up."""

import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from spanreel.collector.processors.hash_key import KEY_FILE
from spanreel.model.access import Caller
from spanreel.model.errors import TryAgain
from spanreel.service.backend import Backend

ERASURE_NOTE = "erasure-{}.unfinished"
"""In the data folder from the start of an erasure until the files have been rewritten."""

_STAGING = "backup-staging-"
_CHUNK_BYTES = 2**20


class Compaction(Struct):
    """The size of the files in the data folder."""

    bytes_before: int
    bytes_after: int


def compact(backend: Backend, caller: Caller) -> Compaction:
    caller.require_everything()
    with backend.control.upkeep:
        before = _folder_bytes(backend.data_dir)
        purge(backend)
        return Compaction(before, _folder_bytes(backend.data_dir))


def purge(backend: Backend) -> None:
    """Rewrites both stores, which leaves no byte of anything that was deleted."""
    with backend.control.upkeep:
        started = time.perf_counter()
        remove_staging(backend)
        backend.control.compact()
        if backend.has_store:
            backend.store.compact()
        for note in backend.data_dir.glob(ERASURE_NOTE.format("*")):
            note.unlink()
        backend.meter.observe("compaction", time.perf_counter() - started)


def needs_purge(backend: Backend) -> bool:
    noted = any(backend.data_dir.glob(ERASURE_NOTE.format("*")))
    return noted or (backend.has_store and backend.store.holds_erased_bytes())


def remove_staging(backend: Backend) -> None:
    """A backup that was killed leaves a copy of the data behind."""
    with backend.control.upkeep:
        for folder in backend.data_dir.glob(f"{_STAGING}*"):
            shutil.rmtree(folder, ignore_errors=True)


def _folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


class Backup:
    """A tar archive of the data as it was when this was made. Close it when done.

    Agents' credentials and the cookie key stay out, so that a backup opens no door to any live system.
    """

    def __init__(self, backend: Backend, caller: Caller) -> None:
        caller.require_everything()
        self._members: list[tuple[bytes, BinaryIO, int]] = []
        with backend.control.upkeep, ExitStack() as self._open_files:
            try:
                # The copies lose their names at once, so no erasure can find old text in the data folder.
                with tempfile.TemporaryDirectory("", _STAGING, backend.data_dir, True) as staging:
                    self._copy(backend, Path(staging))
            except OSError as error:
                raise TryAgain(f"Can't copy the data: {error.strerror}. Free some space.") from None
            self._open_files = self._open_files.pop_all()
        self.size = sum(len(header) + size + len(_padding(size)) for header, _, size in self._members)
        self.size += 2 * tarfile.BLOCKSIZE

    def _copy(self, backend: Backend, staging: Path) -> None:
        if backend.has_store:
            backend.store.backup(staging)
        # With the note of an import that is under way, a restored server takes its half back.
        for path in (backend.data_dir / KEY_FILE, *backend.data_dir.glob("*.unfinished")):
            with suppress(FileNotFoundError):
                shutil.copy(path, staging)
        backend.control.backup(staging)
        for path in sorted(filter(Path.is_file, staging.rglob("*"))):
            file = self._open_files.enter_context(path.open("rb"))
            member = tarfile.TarInfo(path.relative_to(staging).as_posix())
            member.size, member.mode, member.mtime = os.fstat(file.fileno()).st_size, 0o600, int(time.time())
            self._members.append((member.tobuf(), file, member.size))

    def __iter__(self) -> Iterator[bytes]:
        # `tarfile` can only push a whole member into a file, and an answer has to be pulled.
        for header, file, size in self._members:
            yield header
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
            yield _padding(size)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def close(self) -> None:
        self._open_files.close()


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
