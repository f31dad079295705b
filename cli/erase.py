"""`spanreel erase`."""

import click

from spanreel.cli.connection import Target, segment, target_options
from spanreel.cli.output import print_fields, print_json, say
from spanreel.model.errors import BadInput

_FOUND = ("runs", "spans", "sessions")
_COUNTS = (*_FOUND, "annotations", "aliases", "replays", "drive_attempts")


@click.command()
@click.option("--person", required=True, help="The person's id, or any of their aliases.")
@click.option("--all-projects", is_flag=True, help="Erase them in every project.")
@click.option("--dry-run", is_flag=True, help="Count their runs and change nothing.")
@target_options
def command(target: Target, person: str, all_projects: bool, dry_run: bool) -> None:
    """Erase everything that belongs to a person, for good.

    That is their runs and sessions, imported copies, annotations, aliases, replay content, and the runs that
    replays of their words caused. The files are then rewritten, while the server keeps recording.
    """
    if not person:
        raise BadInput("--person is empty. Give the person's id.")
    source = click.get_current_context().get_parameter_source("project")
    if all_projects and source is click.core.ParameterSource.COMMANDLINE:
        raise BadInput("Give --project or --all-projects, not both.")
    scope = {"project_id": None, "all_projects": True} if all_projects else {}
    with target.connect() as api:
        erased = api.send("DELETE", f"/persons/{segment(person)}", dry_run=dry_run, **scope)
    if target.as_json:
        print_json(erased)
        return
    say("Nothing was changed. This would be erased:" if dry_run else "Erased:")
    counts = [(name.replace("_", " "), f"{erased[name]:,}") for name in (_FOUND if dry_run else _COUNTS)]
    print_fields([("projects", ", ".join(erased["projects"])), *counts], "  ")
    say("Not reached:")
    for place in erased["unreached"]:
        say(f"  {place}")
