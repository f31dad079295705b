"""Describes a file by its size and hash."""

import hashlib
import mimetypes
import os
from pathlib import Path
from time import time_ns

from spanreel.model.batch import Artifact
from spanreel.model.values import Attributes
from spanreel.sdk import _values
from spanreel.sdk._delivery import log


def describe_file(
    path: str | os.PathLike[str], content: bytes | str | None, mime_type: str | None, attributes: Attributes
) -> Artifact:
    """A file that can't be read is still listed, without size and hash."""
    name = _values.text(path)
    artifact = Artifact("", "", os.urandom(12).hex(), name, attributes=attributes, created_ns=time_ns())
    try:
        artifact.mime_type = _values.text(mime_type) if mime_type else mimetypes.guess_type(name)[0]
        artifact.size, artifact.sha256 = _measure_file(Path(path)) if content is None else _measure(content)
    except (OSError, TypeError, ValueError) as error:
        log.warning("Spanreel could not hash the artifact %r: %s", name, error)
    return artifact


def _measure(content: bytes | str) -> tuple[int, str]:
    data = memoryview(content.encode() if isinstance(content, str) else content)
    return data.nbytes, hashlib.sha256(data).hexdigest()


def _measure_file(path: Path) -> tuple[int, str]:
    # Reading a pipe or a device might never end.
    if not path.is_file():
        raise OSError("there is no regular file at that path")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return file.tell(), digest
