"""`spanreel mcp`: serves runs to a coding agent, or records the tool calls of another MCP server."""

import logging
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import click

from spanreel.cli.connection import Target, target_options
from spanreel.model.errors import ConfigError
lazy from spanreel.cli.mcp_delivery import Delivery
lazy from spanreel.cli.mcp_recording import Recording
lazy from spanreel.cli.mcp_screen import Screen, load_policy
lazy from spanreel.cli.mcp_serve import build_server
lazy from spanreel.cli.mcp_wrap import relay


@click.group()
def command() -> None:
    """Serve runs to a coding agent, or record an MCP server's tool calls."""
    # Standard output belongs to the protocol.
    logging.basicConfig(level=logging.WARNING, format="spanreel: %(message)s")


@command.command()
@target_options
def serve(target: Target) -> None:
    """Offer read-only tools over stdio: find runs, read one, explain a failure, compare two."""
    if find_spec("mcp") is None:
        raise ConfigError("`spanreel mcp serve` needs the mcp package. Run: pip install mcp")

    build_server(target).run()


@command.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--policy", "policy_file", type=click.Path(path_type=Path), help="Allow and deny rules, in YAML."
)
@click.option("--session", envvar="SPANREEL_SESSION", help="The session that the run belongs to.")
@click.option("--person", envvar="SPANREEL_PERSON", help="Whose run it is.")
@click.argument("server_command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@target_options
def wrap(
    target: Target,
    policy_file: Path | None,
    session: str | None,
    person: str | None,
    server_command: tuple[str, ...],
) -> None:
    """Run a stdio MCP server, record its tool calls, and refuse those that the policy denies."""

    policy = load_policy(policy_file) if policy_file else None
    delivery = Delivery(target)
    recording = Recording(delivery.submit, Path(server_command[0]).name, session, person)
    exit_code = relay(server_command, Screen(policy, recording), recording)
    delivery.close()
    if exit_code < 0:
        # The server died of a signal, and the client should see just that.
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    raise SystemExit(exit_code if exit_code >= 0 else 128 - exit_code)
