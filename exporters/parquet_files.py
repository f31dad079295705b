"""Writes Parquet files to a folder or a pyarrow filesystem, where each appears whole or not at all."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem, LocalFileSystem

from spanreel.exporters.parquet_rows import REPEATING
from spanreel.model.errors import ConfigError
from spanreel.storage.folders import make_private_folder, sync_folder

_STAGING = ".staging"
"""Beside the partitions and hidden, and its files don't end in `.parquet`, so no reader's glob finds them."""
_ROW_GROUP_ROWS = 32_768
_NO_STATISTICS = ("attributes", "resource", "scope", "detail")
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", re.S)


class Destination:
    def __init__(self, location: str) -> None:
        """Opens nothing: even making a remote filesystem may take the network."""
        self._location = location = location.strip()
        self._filesystem: FileSystem | None = None
        self._root = ""
        self.local: Path | None = None
        uri = _URI.fullmatch(location)
        if not uri:
            self.local = Path(os.path.expanduser(location)).absolute()
        elif uri[1].lower() == "file":
            try:
                self.local = Path(LocalFileSystem.from_uri(location)[1])
            except pa.ArrowException:
                raise ConfigError("path is not a file URI. Write file:///folder, or just /folder.") from None

    def check(self) -> None:
        """A local folder that can't be written is a mistake. A remote one may only be down."""
        if self.local:
            make_private_folder(self.local / _STAGING)
            if not os.access(self.local / _STAGING, os.W_OK):
                raise PermissionError(0, "Permission denied")

    def cause(self, error: Exception) -> str:
        """A URI may hold credentials, and pyarrow's messages may quote it."""
        text = getattr(error, "strerror", None) or str(error)
        before, _, query = self._location.partition("://")[2].partition("?")
        for secret in (query, *before.rpartition("@")[0].split(":")):
            if secret:
                text = text.replace(secret, "[REDACTED]").replace(unquote(secret), "[REDACTED]")
        return text[:300].rstrip(".")

    def write(self, folder: str, name: str, table: pa.Table) -> None:
        """Returns once the file is durable. It replaces one of the same name."""
        sink = pa.BufferOutputStream()
        pq.write_table(
            table,
            sink,
            row_group_size=_ROW_GROUP_ROWS,
            compression="zstd",
            use_dictionary=REPEATING,
            write_statistics=[column for column in table.column_names if column not in _NO_STATISTICS],
        )
        if self.local:
            _write_local(
                self.local / _STAGING / f"{name}.tmp",
                self.local / folder / f"{name}.parquet",
                sink.getvalue(),
            )
        else:
            self._write_remote(folder, name, sink.getvalue())

    def _write_remote(self, folder: str, name: str, data: pa.Buffer) -> None:
        if self._filesystem is None:
            self._filesystem, self._root = open_filesystem(self._location)
        files, root = self._filesystem, self._root.rstrip("/") + "/" if self._root else ""
        draft, target = f"{root}{_STAGING}/{name}.tmp", f"{root}{folder}/{name}.parquet"
        files.create_dir(root + _STAGING)
        with files.open_output_stream(draft, compression=None) as stream:
            stream.write(data)
        files.create_dir(root + folder)
        try:
            files.move(draft, target)
        except NotImplementedError:
            # Azure's flat containers have no move, and there a copy appears all at once.
            files.copy_file(draft, target)
            files.delete_file(draft)


def open_filesystem(uri: str) -> tuple[FileSystem, str]:
    filesystem, root = FileSystem.from_uri(uri)
    return filesystem, root


def _write_local(draft: Path, target: Path, data: pa.Buffer) -> None:
    """pyarrow's local filesystem can neither sync a file nor make it private."""
    make_private_folder(draft.parent)
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        make_private_folder(target.parent)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)
