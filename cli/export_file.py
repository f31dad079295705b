"""Saves an export, for `replay export` and `sessions export`."""

import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from spanreel.cli.connection import Target
from spanreel.cli.output import inert_json, note, write
from spanreel.model.errors import BadInput


def export_options[Command: Callable[..., None]](command: Command) -> Command:
    path = click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path)
    click.option("-o", "--output", type=path, help="The file to write. Without it, standard output.")(command)
    formats = click.Choice(("json", "jsonl", "otel"))
    help = "trace.v1 as one document or as lines, or OTLP/JSON."
    return click.option("--format", type=formats, default="json", show_default=True, help=help)(command)


def export(target: Target, path: str, format: str, output: Path | None) -> None:
    with target.connect() as api, api.stream("GET", path, {"format": format}) as response:
        if output is None or str(output) == "-":
            for piece in (
                map(inert_json, response.iter_text()) if sys.stdout.isatty() else response.iter_bytes()
            ):
                write(piece)
            return
        try:
            _save(response.iter_bytes(), output)
        except OSError as error:
            raise BadInput(f"Can't write {output}: {error.strerror}. Check --output.") from None
    note(f"Wrote {output}.")


def _save(pieces: Iterable[bytes], output: Path) -> None:
    """A download that fails leaves no part of a file, and spares the file that was there."""
    if output.exists() and not output.is_file():
        with output.open("wb") as device:
            device.writelines(pieces)
        return
    output = output.resolve()
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".spanreel-") as folder:
        draft = Path(folder, output.name)
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(pieces)
        draft.replace(output)
