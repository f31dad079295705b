"""Agents' credentials, in a file that only its user can read and that neither store knows of."""

import os
from pathlib import Path

import msgspec

from spanreel.model.errors import ConfigError, TryAgain

FILE_NAME = "credentials.json"


class _Entry(msgspec.Struct):
    url: str
    credential: str


class Credentials:
    """Each is bound to the URL that it was given for, so no crash can leave it pointing at another."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._entries: dict[str, _Entry] = {}
        try:
            if self._path.exists():
                self._path.chmod(0o600)
                self._entries = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Entry])
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not what Spanreel wrote"
            raise ConfigError(
                f"Can't read {self._path}: {cause}. Restore it, or remove it and set the credentials again."
            ) from None

    def get(self, agent_id: str, url: str) -> str | None:
        entry = self._entries.get(agent_id)
        return entry.credential if entry and entry.url == url else None

    def set(self, agent_id: str, url: str, credential: str | None) -> None:
        """One caller at a time."""
        entries = {id: entry for id, entry in self._entries.items() if id != agent_id}
        if credential is not None:
            entries[agent_id] = _Entry(url, credential)
        if entries == self._entries:
            return
        draft = self._path.with_suffix(".new")
        try:
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(entries))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:
            raise TryAgain(f"Can't write {FILE_NAME}: {error.strerror}. Free some space.") from None
        self._entries = entries
