"""`spanreel agents`."""

import os
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

import click
import msgspec

from spanreel.cli import figures
from spanreel.cli.connection import Api, Target, segment, target_options
from spanreel.cli.figures import Document
from spanreel.cli.output import note, print_json, say
from spanreel.cli.table import Column, Tinted, print_table
from spanreel.collector.yaml_file import unknown_name
from spanreel.model.batch import DEFAULT_PROJECT
from spanreel.model.errors import BadInput, Conflict, NotFound, SpanreelError
from spanreel.webui.formatting import duration

_SWITCHES = {
    "enable": ("outbound_enabled", True, "Allow sending to an agent."),
    "disable": ("outbound_enabled", False, "Stop sending to an agent."),
    "contain": ("contained", True, "Block every send to an agent, in running replays too, until `release`."),
    "release": ("contained", False, "Lift an agent's containment."),
}


def find_agent(api: Api, name: str) -> Document:
    """By id, or by a name that only one agent has."""
    agents: list[Document] = api.get("/assets")
    found = [agent for agent in agents if name in (agent["id"], agent["name"])]
    if not agents:
        raise NotFound("No agent is registered in this project. Add one with `spanreel agents add`.")
    if not found:
        raise NotFound(f"That is an {unknown_name('agent', name, {agent['name'] for agent in agents})}")
    if len(found) > 1:
        listed = ", ".join(f"{agent['id']} in {agent['project_id']}" for agent in found)
        raise Conflict(f"Several agents have that name: {listed}. Give the id, or --project.")
    return found[0]


def path_of(agent: Document) -> str:
    return f"/assets/{segment(agent['id'])}"


def _state(agent: Document) -> Tinted:
    if agent["contained"]:
        return Tinted("contained", "red")
    return Tinted("enabled", "green") if agent["outbound_enabled"] else Tinted("disabled", "yellow")


def _report(target: Target, agent: Document) -> None:
    if target.as_json:
        print_json(agent)
    else:
        credential = "with a credential" if agent["has_credential"] else "with no credential"
        say(
            f"{agent['name']} ({agent['id']}) in {agent['project_id']} is {_state(agent).text}, {credential}."
        )


def _settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """No option takes the credential itself, which would show in the process list and the shell's history."""
    for option in (
        click.option(
            "--allow-plain-http", is_flag=True, help="Send the credential unencrypted beyond loopback."
        ),
        click.option("--credential-stdin", is_flag=True, help="Read the credential from standard input."),
        click.option("--credential-env", metavar="VAR", help="Read the credential from this variable."),
        click.option(
            "--set",
            "settings",
            metavar="KEY=VALUE",
            multiple=True,
            help="A driver setting. A value that starts with { or [, or is true or false, is JSON.",
        ),
    ):
        command = option(command)
    return command


def _fields(
    config: Document,
    settings: tuple[str, ...],
    credential_env: str | None,
    credential_stdin: bool,
    allow_plain_http: bool,
) -> Document:
    """Only what the options ask for."""
    fields: Document = {"allow_plain_http": True} if allow_plain_http else {}
    if settings:
        fields["driver_config"] = config | dict(map(_setting, settings))
    if credential_env and credential_stdin:
        raise BadInput("Give --credential-env or --credential-stdin, not both.")
    if credential_env or credential_stdin:
        fields["credential"] = os.environ.get(credential_env, "") if credential_env else _typed_credential()
        if not fields["credential"].strip():
            raise BadInput(
                "The credential is empty. --credential-env takes the name of a variable that is set."
            )
    return fields


def _typed_credential() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Credential", hide_input=True, err=True))
    return sys.stdin.read().removeprefix("\ufeff")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise BadInput("--set takes KEY=VALUE, as in --set model=gpt-5-mini.")
    is_json = value.startswith(("{", "[")) or value in ("true", "false")
    try:
        return key, msgspec.json.decode(value) if is_json else value
    except ValueError:
        raise BadInput(f"--set {key}: the value starts like JSON and is not. Check its quotes.") from None


@click.group()
def command() -> None:
    """Register the agents that sessions are replayed against."""


@command.command()
@click.argument("name")
@click.argument("agent_url")
@click.option("--driver", default="a2a", show_default=True, help="a2a, openai_chat or a plugin.")
@click.option("--enable", is_flag=True, help="Allow sending to it at once.")
@_settings_options
@target_options
def add(target: Target, name: str, agent_url: str, driver: str, enable: bool, **options: Any) -> None:
    """Register the agent whose base URL is AGENT_URL. Nothing is sent to it until it is enabled."""
    project_id = target.project or DEFAULT_PROJECT
    new: Document = {"project_id": project_id, "name": name, "url": agent_url, "driver": driver}
    new |= _fields({}, **options) | {"outbound_enabled": enable}
    with target.connect(create=True) as api:
        if _is_taken(api, project_id, name):
            raise Conflict("The project has an agent of that name. Change it with `spanreel agents update`.")
        _report(target, api.send("POST", "/assets", new))


def _is_taken(api: Api, project_id: str, name: str) -> bool:
    try:
        return any(agent["name"] == name for agent in api.get("/assets", project_id=project_id))
    except SpanreelError as error:
        if error.http_status == 403:  # A key may register agents without being able to list them.
            return False
        raise


@command.command()
@click.argument("name", metavar="AGENT")
@click.option("--agent-url", help="A new base URL. It drops the old credential.")
@click.option("--no-credential", is_flag=True, help="Drop the credential.")
@_settings_options
@target_options
def update(target: Target, name: str, agent_url: str | None, no_credential: bool, **options: Any) -> None:
    """Change an agent's URL, credential or driver settings."""
    with target.connect() as api:
        agent = find_agent(api, name)
        if options["settings"] and agent["content_withheld"]:
            raise BadInput("The agent's present settings are withheld from you, so --set would lose them.")
        change = _fields(agent["driver_config"], **options)
        change |= ({"url": agent_url} if agent_url else {}) | ({"credential": None} if no_credential else {})
        _report(target, api.send("PATCH", path_of(agent), change))


@command.command("list")
@target_options
def list_agents(target: Target) -> None:
    """List the registered agents."""
    with target.connect() as api:
        agents = api.get("/assets")
    if target.as_json:
        print_json(agents)
    elif agents:
        titles: list[Column | str] = [
            Column("STATE"),
            Column("DRIVER", spare=2),
            "URL",
            Column("CREDENTIAL", spare=3),
        ]
        print_table(
            ["NAME", *titles, Column("PROJECT", spare=1), Column("ID", spare=4)],
            (
                [
                    a["name"],
                    _state(a),
                    a["driver"],
                    a["url"],
                    a["has_credential"] * "set",
                    a["project_id"],
                    a["id"],
                ]
                for a in agents
            ),
        )
    else:
        note("No agents. Add one with `spanreel agents add NAME AGENT_URL`.")


def _add_switch(verb: str, field: str, value: bool, help: str) -> None:
    @command.command(verb, help=help)
    @click.argument("name", metavar="AGENT")
    @target_options
    def switch(target: Target, name: str) -> None:
        with target.connect() as api:
            _report(target, api.send("PATCH", path_of(find_agent(api, name)), {field: value}))


for _verb, _switch in _SWITCHES.items():
    _add_switch(_verb, *_switch)


@command.command()
@click.argument("name", metavar="AGENT")
@target_options
def remove(target: Target, name: str) -> None:
    """Forget an agent and its credential. Its replays stay."""
    with target.connect() as api:
        agent = find_agent(api, name)
        answer = api.send("DELETE", path_of(agent))
    if target.as_json:
        print_json(answer)
    else:
        say(f"Removed {agent['name']}.")


@command.command()
@click.argument("name", metavar="AGENT")
@click.argument("message")
@target_options
def drive(target: Target, name: str, message: str) -> None:
    """Send one message in a fresh conversation, and print the reply. The agent runs its real tools."""
    with target.connect() as api:
        agent = find_agent(api, name)
        body = {"scope": {"project_id": agent["project_id"]}, "message": message}
        attempt = api.send("POST", f"{path_of(agent)}/drive", body)
    if target.as_json:
        print_json(attempt)
    elif attempt["reply"]:
        say("\n".join(attempt["reply"]))
    if attempt["outcome"] != "ok":
        raise SpanreelError(f"{attempt['outcome']}: {attempt['detail']}")
    if not attempt["reply"]:
        note(f"The agent replied, and the reply is withheld ({attempt['content_withheld']}).")


@command.command()
@click.argument("name", metavar="AGENT")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@target_options
def attempts(target: Target, name: str, limit: int) -> None:
    """List what was sent to an agent, latest first."""
    with target.connect() as api:
        found = list(islice(api.pages(f"{path_of(find_agent(api, name))}/drive-attempts"), limit))
    if target.as_json:
        print_json(found)
    elif found:
        titles = [Column("STARTED"), Column("OUTCOME"), Column("SENT"), Column("TIME", right=True)]
        print_table([*titles, Column("REPLAY", spare=1), "DETAIL"], map(_attempt_row, found))
    else:
        note("Nothing was sent to this agent yet.")


def _attempt_row(attempt: Document) -> list[object]:
    pending = attempt["outcome"] == "pending"
    return [
        figures.when(attempt["started_ns"], seconds=True),
        figures.status(attempt["outcome"]),
        "maybe" if pending else "yes" if attempt["sent"] else "no",
        None if attempt["duration_ms"] is None else duration(attempt["duration_ms"]),
        attempt["replay_id"],
        attempt["detail"],
    ]
