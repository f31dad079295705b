"""The data folder: private to its user, owned by one process, and the place to find that process."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from platformdirs import user_data_path

from spanreel.model.errors import ConfigError

log = logging.getLogger(__name__)


class Owner(msgspec.Struct):
    """The process that has the folder open."""

    pid: int
    url: str | None = None
    """None while it is starting, and when it is a command and no server."""


class FolderInUse(ConfigError):
    pass


class DataFolder:
    def __init__(self, path: Path | None) -> None:
        self.path = (path or user_data_path("spanreel", appauthor=False)).expanduser().absolute()
        self._owner_file = self.path / "server.json"
        self._config_file = self.path / "config-path"
        self._lock_file = self.path / "lock"

    @contextmanager
    def owned(self) -> Iterator[None]:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
            # A server keeps the folder. A command, or one that only looks for the owner, soon lets go.
            served = (first := self._written_owner()) and first.url
            lock = FileLock(self._lock_file, timeout=0.2 if served else 5, mode=0o600, thread_local=False)
            lock.acquire()
        except Timeout:
            owner = self._written_owner()
            who = f"Spanreel at {owner.url}" if owner and owner.url else "another Spanreel command"
            process = f" (process {owner.pid})" if owner else ""
            raise FolderInUse(
                f"The data folder {self.path} is in use by {who}{process}. "
                "Stop it, or choose another folder with --data-dir."
            ) from None
        except OSError as error:
            raise ConfigError(
                f"Can't use the data folder {self.path}: {error.strerror}. Choose another with --data-dir."
            ) from None
        try:
            self.announce(None)
            yield
        finally:
            self._owner_file.unlink(missing_ok=True)
            lock.release()

    def announce(self, url: str | None) -> None:
        """A full disk must not keep the server from starting: it can still be read, and recovers later."""
        try:
            self._write(self._owner_file, msgspec.json.encode(Owner(os.getpid(), url)))
        except ConfigError as error:
            self._owner_file.unlink(missing_ok=True)
            if url:
                log.warning("%s Until the next start, commands need --url %s.", error, url)

    def owner(self) -> Owner | None:
        """The file outlives a process that was killed, so the lock decides whether there is one."""
        if not self._owner_file.exists():
            return None
        try:
            with FileLock(self._lock_file, timeout=0, mode=0o600):
                return None
        except Timeout:
            return self._written_owner()

    def _written_owner(self) -> Owner | None:
        try:
            return msgspec.json.decode(self._owner_file.read_bytes(), type=Owner)
        except OSError, msgspec.DecodeError:
            return None

    def remember_config(self, path: Path | None) -> None:
        """A command that opens the folder by itself then redacts and prices as the server does."""
        if path is None:
            self._config_file.unlink(missing_ok=True)
        elif self.remembered_config() != path.absolute():
            self._write(self._config_file, os.fsencode(path.absolute()))

    def remembered_config(self) -> Path | None:
        return Path(os.fsdecode(self._config_file.read_bytes())) if self._config_file.exists() else None

    def cookie_secret(self) -> bytes:
        path = self.path / "cookie.key"
        if not path.exists() or not path.stat().st_size:
            self._write(path, secrets.token_bytes(32))
        return path.read_bytes()

    def _write(self, path: Path, content: bytes) -> None:
        draft = path.with_suffix(".new")
        try:
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise ConfigError(f"Can't write {path}: {error.strerror}. Free some space there.") from None
