"""`spanreel replay`."""

from pathlib import Path

import click

from spanreel.cli import replay_session
from spanreel.cli.connection import Target, segment, target_options
from spanreel.cli.export_file import export, export_options
from spanreel.cli.figures import Document
from spanreel.cli.output import note, print_json, progress, say
from spanreel.cli.table import Column, print_table
from spanreel.cli.upload import Upload
from spanreel.model.errors import TryAgain
from spanreel.webui.formatting import count, plural

_LISTED_RUNS = 20
_SKIPPED = {
    "erased_runs": "Runs that were erased here, and stay erased",
    "log_records": "Log records that belong to no imported run",
    "metric_batches": "Batches of metrics",
}


@click.group()
def command() -> None:
    """Export and import runs, and replay sessions against an agent."""


command.add_command(replay_session.command, "session")


@command.command("export")
@click.argument("run_id", metavar="ID")
@export_options
@target_options
def export_run(target: Target, run_id: str, format: str, output: Path | None) -> None:
    """Write a run as a file that `replay import` reads."""
    export(target, f"/runs/{segment(run_id)}/export", format, output)


@command.command("import")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
)
@target_options
def import_files(target: Target, files: tuple[Path, ...]) -> None:
    """Import trace.v1, OTLP/JSON, a Collector's file-exporter lines or Tempo exports. `-` is standard input.

    The files are one import: if any is bad, nothing is stored. A run whose id is taken gets a new one.
    With --project, every run goes there.
    """
    result = None
    with progress("Reading") as show:
        upload = Upload(files, show)
        with target.connect(create=True) as api:
            for step in api.steps("POST", "/import", content=upload):
                if not (result := step.get("result")):
                    show(step["done"], step["total"], "Storing")
    if result is None:
        raise TryAgain("The import ended without a result. Look at the server's log.")
    if target.as_json:
        print_json(result)
    else:
        _print_result(result)


def _print_result(result: Document) -> None:
    runs, spans, events = (plural(result[f"{noun}_count"], noun) for noun in ("run", "span", "event"))
    say(f"Imported {runs} with {spans} and {events}.")
    if listed := result["runs"][:_LISTED_RUNS]:
        columns = {"id": "ID", "project_id": "PROJECT"}
        columns |= {"remapped_from": "COPY OF"} if result["remapped_count"] else {}
        print_table(
            [Column(title) for title in columns.values()], ([run[c] for c in columns] for run in listed)
        )
    if unlisted := result["run_count"] - len(listed):
        note(f"… and {count(unlisted)} more, which --json lists.")
    if result["remapped_count"]:
        note(f"Runs that got a new id because theirs was taken: {count(result['remapped_count'])}.")
    for name, what in _SKIPPED.items():
        if skipped := result["skipped"][name]:
            note(f"{what}: {count(skipped)} skipped.")
    for notice in result["notices"]:
        note(notice)
