"""The `redaction` processor: masks secrets, hashes the ids that hold one, and drops hidden reasoning."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from spanreel.model.batch import Batch, Record
from spanreel.model.component import Context, Processor
from spanreel.model.conventions.reader import FactReader
from spanreel.model.conventions.reasoning import REASONING_HINT, drop_reasoning
from spanreel.model.errors import ConfigError
from spanreel.model.redactor import Redactor
from spanreel.model.settings import Settings

KEY_FILE = "hash.key"

HashKey = Annotated[str, Meta(min_length=16)]


def load_hash_key(configured: str | None, data_dir: Path) -> bytes:
    """The configured key, else that of the data folder, which is made on first use."""
    if configured:
        return configured.encode()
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


class RedactionProcessor(Processor):
    class Config(Settings, frozen=True):
        email: bool = False
        phone: bool = False
        patterns: dict[str, str] = field(default_factory=dict)
        """RE2 patterns by rule name."""
        allow: tuple[str, ...] = ()
        """RE2 patterns for what must never be masked."""
        disable: tuple[str, ...] = ()
        """Names of built-in rules."""
        keep_reasoning: bool = False
        hash_key: HashKey | None = None
        """By default a random one in the data folder. Collectors that share a store need the same."""

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        self._reader = FactReader(context.conventions)
        self.redactor = Redactor(
            email=config.email,
            phone=config.phone,
            patterns=config.patterns,
            allow=config.allow,
            disable=config.disable,
            identity_names=context.conventions.session_attributes + context.conventions.person_attributes,
            hint=None if config.keep_reasoning else REASONING_HINT,
        )

    def start(self) -> None:
        self.redactor.hash_key = load_hash_key(self.config.hash_key, self.context.data_dir)

    def process(self, batch: Batch) -> Batch:
        for rule, count in self.redactor.batch(batch, self._inspect).items():
            self.context.meter.count("redactions", count, rule=rule)
        return batch

    def stored_identity(self, identity: str) -> str:
        return self.redactor.identity(identity)

    def _inspect(self, record: Record) -> list[str]:
        if not self.config.keep_reasoning:
            drop_reasoning(record)
        return self._reader.identities(record)
