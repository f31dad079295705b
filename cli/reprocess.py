"""`spanreel reprocess`."""

import click

from spanreel.cli.connection import Target, target_options
from spanreel.cli.output import print_json, progress, say
from spanreel.model.errors import BadInput
from spanreel.webui.formatting import plural


@click.command()
@target_options
def command(target: Target) -> None:
    """Derive facts, tags and cost again from the stored spans, in every project.

    Use it after an upgrade or a change of prices. A running server uses the prices that it started with.
    """
    if click.get_current_context().get_parameter_source("project") is click.core.ParameterSource.COMMANDLINE:
        raise BadInput("This reaches every project. Leave --project out.")
    done = 0
    with target.connect() as api, progress("Reprocessing") as show:
        for step in api.steps("POST", "/reprocess"):
            show(done := step["done"], step["total"])
    if target.as_json:
        print_json({"runs": done})
    else:
        say(f"Reprocessed {plural(done, 'run')}.")
