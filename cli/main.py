"""The `spanreel` command. A subcommand's module is imported only when it runs, which keeps `--help` quick."""

import importlib
import os
import sys

import click

from spanreel.model.errors import SpanreelError
lazy from spanreel.model.printable import printable

COMMANDS = {
    "serve": "Receive traces, and serve the viewer and the API.",
    "demo": "Serve, with example agents that record runs and can be replayed against.",
    "config": "Check a configuration file.",
    "runs": "List, show, compare, pin, annotate and delete runs.",
    "sessions": "List, show, export and pin sessions.",
    "stats": "Total runs, tokens and cost.",
    "sql": "Run a read-only SQL query.",
    "replay": "Export and import runs, and replay sessions against an agent.",
    "agents": "Register the agents that sessions are replayed against.",
    "policy": "Show or set a project's content policy, and join ids of one person.",
    "keys": "Make API keys.",
    "erase": "Erase everything that belongs to a person.",
    "compact": "Give disk space back.",
    "reprocess": "Derive facts, tags and cost again from the stored spans.",
    "backup": "Copy the data while the server runs.",
    "copy": "Copy a DuckDB store into ClickHouse.",
    "mcp": "Serve runs to a coding agent, or record an MCP server's tool calls.",
}
"""Each has a module of its name in this folder, which holds its `command`."""

FAILED = 2
"""The exit code of any error. 1 is kept for an answer of no: runs or turns that differ."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"spanreel.cli.{cmd_name}").command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SpanreelError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(FAILED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="spanreel")
def spanreel() -> None:
    """Spanreel, the flight recorder for AI agents."""


def main() -> None:
    # gRPC reads this when it is imported. Its own log would repeat our errors in its words.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    sys.exit(spanreel(prog_name="spanreel"))
