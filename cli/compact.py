"""`spanreel compact`."""

import click

from spanreel.cli.connection import Target, target_options
from spanreel.cli.output import print_json, say
from spanreel.webui.formatting import size


@click.command()
@target_options
def command(target: Target) -> None:
    """Give disk space back, by rewriting the files of every project. The server keeps recording."""
    with target.connect() as api:
        sizes = api.send("POST", "/compact")
    if target.as_json:
        print_json(sizes)
    else:
        say(f"The data folder went from {size(sizes['bytes_before'])} to {size(sizes['bytes_after'])}.")
