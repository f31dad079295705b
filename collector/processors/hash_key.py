"""The key that ids and attributes are hashed with: configured, or kept in the data folder."""

import os
import secrets
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from spanreel.model.component import Context, Processor
from spanreel.model.errors import ConfigError

KEY_FILE = "hash.key"

HashKey = Annotated[str, Meta(min_length=16)]


def load_hash_key(configured: str | None, data_dir: Path) -> bytes:
    """The configured key, else that of the data folder, which is made on first use."""
    if configured:
        return configured.encode(errors="surrogateescape")
    path = data_dir / KEY_FILE
    try:
        if not path.exists():
            _create_key(path)
        key = path.read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"Can't use {path}: {error.strerror}. Mend that, or set hash_key.") from None
    if not key:
        raise ConfigError(f"{path} is empty. Restore it, or delete it to hash ids with a new key.")
    return key


def keyed_replica(processor: Processor, key: bytes) -> Callable[[Context], Processor]:
    """Hands the key on as it was loaded, so that workers hash alike whatever becomes of the file."""
    return partial(type(processor), replace(processor.config, hash_key=key.decode(errors="surrogateescape")))


def _create_key(path: Path) -> None:
    """The file appears whole or not at all, and is on disk before any id is hashed with it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(secrets.token_hex(32).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
