"""`spanreel policy`."""

import click

from spanreel.cli.connection import Target, segment, target_options
from spanreel.cli.figures import Document
from spanreel.cli.output import one_line, print_fields, print_json, say
from spanreel.model.batch import DEFAULT_PROJECT
from spanreel.model.errors import BadInput

_MEANINGS = {
    "store": "keeping content that arrives",
    "export": "sending recorded content to agents",
    "read": "showing content",
}


def _path(target: Target) -> str:
    return f"/projects/{segment(target.project or DEFAULT_PROJECT)}/content-policy"


def _print(target: Target, policy: Document) -> None:
    if target.as_json:
        print_json(policy)
        return
    decisions = [
        (name, f"{'allows' if policy[name] else 'denies'} {what}") for name, what in _MEANINGS.items()
    ]
    print_fields([("project", target.project or DEFAULT_PROJECT), *decisions])


@click.group()
def command() -> None:
    """Show or set a project's content policy, and join ids of one person."""


@command.command()
@target_options
def show(target: Target) -> None:
    """Show what may happen to the project's content."""
    with target.connect() as api:
        _print(target, api.get(_path(target)))


@command.command("set")
@click.option("--store/--no-store", default=None, help="Keep content that arrives.")
@click.option("--export/--no-export", default=None, help="Let replays send recorded content to agents.")
@click.option("--read/--no-read", default=None, help="Show content to those whose key allows it.")
@target_options
def set_policy(target: Target, **decisions: bool | None) -> None:
    """Change the decisions that are named. The others stay."""
    change = {name: allowed for name, allowed in decisions.items() if allowed is not None}
    if not change:
        raise BadInput("Name a decision to change, such as --export or --no-read.")
    with target.connect(create=True) as api:
        _print(target, api.send("PUT", _path(target), change))


@command.command("alias")
@click.argument("person")
@click.argument("alias")
@target_options
def add_alias(target: Target, person: str, alias: str) -> None:
    """Record that ALIAS is another id of PERSON, for replays, filters and erasure."""
    body = {"project_id": target.project or DEFAULT_PROJECT, "alias": alias}
    with target.connect() as api:
        answer = api.send("POST", f"/persons/{segment(person)}/aliases", body)
    if target.as_json:
        print_json(answer)
    else:
        say(one_line(f"{answer['person_id']} is also {', '.join(answer['aliases'])}."))
