"""`spanreel config`."""

from pathlib import Path

import click

from spanreel.cli.data_folder import DataFolder
from spanreel.collector.config import load_config
from spanreel.model.printable import printable
lazy from spanreel.cli.wiring import Assembly


@click.group()
def command() -> None:
    """Check a configuration file."""


@command.command()
@click.argument("file", required=False, type=click.Path(path_type=Path), envvar="SPANREEL_CONFIG")
def check(file: Path | None) -> None:
    """Check FILE as a start would, and show what it sets up. Nothing is opened."""

    config = load_config(file)
    assembly = Assembly(config, DataFolder(None))
    lines = [f"{file or 'The default configuration'} is valid."]
    for name, pipeline in config.service.pipelines.items():
        stages = (pipeline.receivers, pipeline.processors, pipeline.exporters)
        lines.append(f"  {name}: {' -> '.join(', '.join(stage) for stage in stages if stage)}")
    lines += [f"  {label} on {endpoint}" for label, endpoint in assembly.endpoints().items()]
    lines += [f"Note: {note}" for note in assembly.collector.notes()]
    click.echo(printable("\n".join(lines)))
