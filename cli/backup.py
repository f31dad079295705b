"""`spanreel backup`."""

import os
import shutil
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

import click

from spanreel.cli.connection import Target, target_options
from spanreel.cli.data_folder import DataFolder
from spanreel.cli.output import note, print_json, say, write
from spanreel.model.errors import BadInput
from spanreel.webui.formatting import size

_CONTROL_FILE = "control.duckdb"
"""Every backup and every data folder that was ever opened has one."""


@click.command()
@click.argument("file", required=False, type=click.Path(allow_dash=True, readable=False, path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(allow_dash=True, readable=False, path_type=Path), help="Same as FILE."
)
@click.option(
    "--restore",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Unpack this backup into --data-dir, which must hold no data.",
)
@target_options
def command(target: Target, file: Path | None, output: Path | None, restore: Path | None) -> None:
    """Copy the data of every project into the tar archive FILE, while the server runs.

    FILE may be a folder, or - for standard output. By default it is spanreel-DATE-TIME.tar.
    Agents' credentials are left out.
    """
    given = click.get_current_context().get_parameter_source
    named = {name for name in ("project", "url") if given(name) is click.core.ParameterSource.COMMANDLINE}
    if "project" in named:
        raise BadInput("A backup holds every project. Leave --project out.")
    if sum(path is not None for path in (file, output, restore)) > 1:
        raise BadInput("Give only one of FILE, --output and --restore.")
    if restore and "url" in named:
        raise BadInput("A restore works on a folder, with no server. Give --data-dir and no --url.")
    if restore:
        _restore(restore, DataFolder(target.data_dir), target.as_json)
    else:
        _back_up(target, file or output or Path())


def _back_up(target: Target, path: Path) -> None:
    piped = str(path) == "-"
    if piped and sys.stdout.isatty():
        raise BadInput("A backup is not text. Redirect it, or name a file.")
    if not piped and path.is_dir():
        path /= time.strftime("spanreel-%Y%m%d-%H%M%S.tar", time.gmtime())
    if not piped and path.exists() and not (path.is_file() and _is_backup(path)):
        raise BadInput(f"{path} exists and is no backup, so it was left alone. Choose another name.")
    with target.connect() as api, api.stream("POST", "/backup") as response:
        if piped:
            for chunk in response.iter_bytes():
                write(chunk)
            return
        try:
            _save(response.iter_bytes(), path)
        except OSError as error:
            raise BadInput(f"Can't write {path}: {error.strerror}. Choose another place.") from None
    if target.as_json:
        print_json({"path": str(path), "bytes": path.stat().st_size})
    else:
        say(f"Wrote {path} ({size(path.stat().st_size)}). It holds people's words, so keep it private.")


def _is_backup(path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            return any(os.path.normpath(member.name) == _CONTROL_FILE for member in archive)
    except OSError, EOFError, tarfile.TarError, zlib.error:
        return False


def _save(chunks: Iterable[bytes], path: Path) -> None:
    """The last backup is replaced only by a whole one that is on the disk."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spanreel-") as staging:
        draft = Path(staging, path.name)
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def _restore(path: Path, folder: DataFolder, as_json: bool) -> None:
    with folder.owned():
        if any(folder.path.glob("*.duckdb*")):
            raise BadInput(f"{folder.path} already holds data. Move it aside, or choose another --data-dir.")
        staging = folder.path / "backup-staging-restore"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _unpack(path, staging)
            for unpacked in sorted(staging.iterdir(), key=lambda each: each.suffix == ".duckdb"):
                unpacked.replace(folder.path / unpacked.name)
        except OSError as error:
            raise BadInput(f"Can't restore into {folder.path}: {error.strerror or error}.") from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    if as_json:
        print_json({"data_dir": str(folder.path)})
    else:
        say(f"Restored into {folder.path}.")
    note("Set agents' credentials again, and repeat any erasure made since the backup.")


def _unpack(path: Path, staging: Path) -> None:
    refusal = BadInput(f"{path} is not a whole Spanreel backup. Make one with `spanreel backup`.")
    try:
        with tarfile.open(path) as archive:
            members = archive.getmembers()
            # `tarfile` takes a file that was cut between two members for a whole one.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise refusal
            archive.extractall(staging, members, filter="data")
    except EOFError, tarfile.TarError, zlib.error:
        raise refusal from None
    if not (staging / _CONTROL_FILE).is_file():
        raise refusal
    for unpacked in filter(Path.is_file, staging.rglob("*")):
        unpacked.chmod(0o600)
        with unpacked.open("rb+") as file:
            os.fsync(file.fileno())
