"""Where a ClickHouse engine is, and how its tables are to be made."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from spanreel.model.errors import ConfigError
from spanreel.model.settings import Settings

DEFAULT_DATABASE = "spanreel"

_PORTS = {"http": 8123, "https": 8443}
_FORM = (
    "url must be https://USER:PASSWORD@HOST:PORT/DATABASE (or http://), or chdb:FOLDER. "
    "In a password, write / ? # [ ] and % as %2F %3F %23 %5B %5D and %25."
)


class TableEngine(Settings, frozen=True):
    name: Literal["MergeTree", "ReplicatedMergeTree"] = "MergeTree"
    params: str = ""
    """For a replicated engine: its path in Keeper and the replica's name, as SQL."""


ClusterName = Annotated[str, Meta(pattern=r"^[\w{}.-]*$")]


@dataclass(frozen=True, kw_only=True)
class Address:
    database: str = DEFAULT_DATABASE
    folder: Path | None = None
    """Set for the in-process engine, which needs none of the rest."""
    scheme: str = ""
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = field(default="", repr=False)
    ca_file: str | None = None

    def __str__(self) -> str:
        return f"chdb:{self.folder}" if self.folder else f"{self.scheme}://{self.host}:{self.port}"


def parse_address(url: str, data_dir: Path, ca_file: str | None = None) -> Address:
    """A relative folder is inside the data folder. No error quotes the URL, which holds a password."""
    url = url.strip()
    if url.startswith("chdb:"):
        folder = url.removeprefix("chdb:")
        if not folder or "?" in folder:
            raise ConfigError("url: name a folder after chdb:, with no ? in it, such as chdb:clickhouse.")
        return Address(folder=data_dir / Path(folder).expanduser())
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ConfigError(_FORM) from None
    if parts.scheme not in _PORTS or not parts.hostname or parts.query or parts.fragment or "@" in parts.path:
        raise ConfigError(_FORM)
    database = unquote(parts.path.strip("/")) or DEFAULT_DATABASE
    if not re.fullmatch(r"[A-Za-z0-9_-]+", database):
        raise ConfigError("url: the database's name may hold only letters, digits, _ and -.")
    return Address(
        database=database,
        scheme=parts.scheme,
        host=f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
        port=port or _PORTS[parts.scheme],
        user=unquote(parts.username or "default"),
        password=unquote(parts.password or ""),
        ca_file=ca_file,
    )
