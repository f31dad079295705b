"""The `file` exporter: OTLP/JSON, one request a line, as the OpenTelemetry Collector writes it."""

import glob
import logging
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import FileIO
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock, Timeout
from msgspec import Meta

from spanreel.exporters.findings import ENCODERS, by_signal, with_findings
from spanreel.exporters.queueing import Megabytes
from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Context, TwoStepExporter
from spanreel.model.errors import ConfigError, TryAgain
from spanreel.model.settings import MIB, Positive, Settings
from spanreel.storage.folders import make_private_folder, sync_folder
from spanreel.storage.group_commit import GroupCommit

log = logging.getLogger(__name__)

_STAMP = "%Y-%m-%dT%H-%M-%S.%f"
_OPENING = b'{"resource'
_BLOCK_BYTES = 256 * 1024


class Rotation(Settings, frozen=True):
    max_megabytes: Megabytes = 100
    max_backups: Positive | None = 100
    """None keeps them all."""


class FileConfig(Settings, frozen=True):
    path: Annotated[str, Meta(pattern=r"^[^\x00]+$")]
    rotation: Rotation = Rotation()


def lines_of(batch: Batch) -> bytes:
    parts = by_signal(with_findings(batch))
    return b"".join(
        [text for signal, part in parts.items() for text in (ENCODERS[signal](part, "json"), b"\n")]
    )


class FileExporter(TwoStepExporter):
    """The file is opened for each commit, so another program may move it away between two."""

    Config = FileConfig

    def __init__(self, config: FileConfig, context: Context) -> None:
        super().__init__(config, context)
        self._path = Path(os.path.expanduser(config.path)).absolute()
        if config.path.endswith(("/", os.sep)) or os.path.isdir(self._path):
            raise ConfigError("path is a folder. Name a file in it, such as traces.jsonl.")
        if os.path.exists(self._path) and not self._path.is_file():
            raise ConfigError("path is not a regular file, so it can't be made durable. Name another.")
        self._group = GroupCommit(self._commit)
        self._lock: FileLock | None = None

    def serve(self) -> None:
        try:
            with self._group.paused():
                self._append([])
        except OSError as error:
            raise ConfigError(f"exporters.{self.context.id}: {self._fault(error)}") from None

    def close(self) -> None:
        with self._group.paused():
            if self._lock:
                self._lock.release()
                self._lock = None

    def encoder(self) -> Callable[[Batch], bytes]:
        return lines_of

    def deliver(self, encoded: bytes) -> None:
        self._group.submit(encoded)

    def erase(self, keys: Collection[RunKey]) -> str | None:
        return f"the files that the exporter {self.context.id} has written"

    def _commit(self, texts: list[bytes]) -> None:
        try:
            self._append(texts)
        except OSError as error:
            log.warning("Exporter %s: %s", self.context.id, self._fault(error))
            raise TryAgain(f"The exporter {self.context.id} can't write its file. Try again.") from None

    def _fault(self, error: OSError) -> str:
        if isinstance(error, Timeout):
            return f"Another exporter is writing {self._path}. Give each a path of its own."
        return f"Can't write {self._path}: {error.strerror}. Make room, or choose another path."

    def _append(self, texts: list[bytes]) -> None:
        path, limit = self._path, self.config.rotation.max_megabytes * MIB
        if is_new := not path.exists():
            make_private_folder(path.parent)
        if not self._lock:
            lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0, mode=0o600, thread_local=False)
            lock.acquire()
            self._lock = lock
        waiting = texts[::-1]
        while True:
            with FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                size = whole = _mend(file)
                try:
                    while waiting and (not size or size + len(waiting[-1]) <= limit):
                        size += _write(file, waiting.pop())
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(whole)
                    raise
            if is_new:
                sync_folder(path.parent)
            if not waiting:
                return
            self._rotate()
            is_new = True

    def _rotate(self) -> None:
        path, backups = self._path, self._backups()
        # A clock that was set back must not make the newest file look like the oldest.
        now = datetime.now(UTC).replace(tzinfo=None)
        stamp = max([now, *(time + timedelta(microseconds=1) for time in backups)])
        backups[stamp] = path.rename(path.with_name(f"{path.stem}-{stamp:{_STAMP}}{path.suffix}"))
        kept = self.config.rotation.max_backups
        for time in sorted(backups)[:-kept] if kept else ():
            backups[time].unlink(missing_ok=True)
            log.info("Exporter %s deleted %s, past rotation.max_backups.", self.context.id, backups[time])

    def _backups(self) -> dict[datetime, Path]:
        """Only files with a name that `_rotate` gives."""
        stem, suffix, found = self._path.stem, self._path.suffix, {}
        for path in self._path.parent.glob(f"{glob.escape(stem)}-*{glob.escape(suffix)}"):
            with suppress(ValueError):
                found[datetime.strptime(path.name[len(stem) + 1 :].removesuffix(suffix), _STAMP)] = path
        return found


def _write(file: FileIO, text: bytes) -> int:
    rest = memoryview(text)
    while rest:
        rest = rest[file.write(rest) :]
    return len(text)


def _mend(file: FileIO) -> int:
    """Makes the file end in a whole line, and returns its size. What was cut off was never acknowledged."""
    size = start = file.seek(0, os.SEEK_END)
    step = 1
    while start:
        begin = file.seek(max(start - step, 0))
        newline = file.read(start - begin).rfind(b"\n")
        start, step = begin + newline + 1, _BLOCK_BYTES
        if newline >= 0:
            break
    if start == size:
        return size
    file.seek(start)
    if _is_torn(file.readall()):
        return file.truncate(start)
    return size + _write(file, b"\n")


def _is_torn(line: bytes) -> bool:
    """A power cut may leave zeros. A last line that someone else wrote, or that is whole, is kept."""
    if not _OPENING.startswith(line[: len(_OPENING)].partition(b"\0")[0]):
        return False
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError, RecursionError:
        return True
    return False
