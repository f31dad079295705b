"""`spanreel copy`."""

from pathlib import Path

import click

from spanreel.cli.data_folder import DataFolder
from spanreel.cli.output import progress, say
from spanreel.webui.formatting import plural
lazy from spanreel.cli.wiring import Assembly
lazy from spanreel.collector.config import load_config
lazy from spanreel.service.copy import check_copy, copy_store


@click.command()
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    envvar="SPANREEL_CONFIG",
    required=True,
    help="A YAML file whose pipeline exports to clickhouse.",
)
@click.option(
    "--data-dir", type=click.Path(path_type=Path), envvar="SPANREEL_DATA_DIR", help="The folder to copy from."
)
def command(config_file: Path, data_dir: Path | None) -> None:
    """Copy a DuckDB store into ClickHouse.

    Stop the folder's server first. The store stays where it is. Run this again to go on after an
    interruption, or to add what has arrived since.
    """

    folder = DataFolder(data_dir)
    assembly = Assembly(load_config(config_file), folder, keys=False)
    exporter = check_copy(folder.path, assembly.collector.store_exporter)
    with folder.owned(), progress("Copying") as show:
        steps = copy_store(folder.path, exporter)
        before, total = next(steps)
        show(before, total)
        for step in steps:
            show(*step)
    already = f" {before:,} were there already." if before else ""
    say(f"Copied {plural(total - before, 'record')}.{already}")
