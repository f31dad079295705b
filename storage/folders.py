"""Makes folders, and changes to the names in them, survive a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_private_folder(folder: Path) -> None:
    """Missing parents are made private too. A folder that exists keeps its permissions."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
            sync_folder(each.parent)
