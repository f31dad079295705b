"""`spanreel keys`."""

import json
import secrets
from typing import get_args

import click

from spanreel.collector.access import digest
from spanreel.model.access import KeyScope


@click.group()
def command() -> None:
    """Make API keys."""


@command.command()
@click.option("--name", default="key", show_default=True, help="Shown as the author of annotations.")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    type=click.Choice(get_args(KeyScope)),
    default=("traces:write",),
    show_default=True,
    help="Repeat for several.",
)
@click.option("--project", "projects", multiple=True, help="Repeat for several. Without it, every project.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def new(name: str, scopes: tuple[str, ...], projects: tuple[str, ...], as_json: bool) -> None:
    """Make a key, and print the lines that give it to a server. Only its digest is ever stored."""
    key = f"spanreel_{secrets.token_urlsafe(32)}"
    entry = {"name": name, "sha256": digest(key), "scopes": scopes} | (
        {"projects": projects} if projects else {}
    )
    if as_json:
        click.echo(json.dumps({"key": key, **entry}))
        return
    fields = "\n      ".join(f"{field}: {json.dumps(value)}" for field, value in entry.items())
    click.echo(f"Your key, which is shown only now:\n\n  {key}\n")
    click.echo(f"Add this to the server's config, and restart it:\n\nauth:\n  keys:\n    - {fields}")
