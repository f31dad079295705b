"""`spanreel sessions`."""

from pathlib import Path
from typing import Any

import click

from spanreel.cli import figures
from spanreel.cli.connection import Api, Target, segment, target_options
from spanreel.cli.export_file import export, export_options
from spanreel.cli.figures import Document
from spanreel.cli.filters import filter_options, first, limit_option, note_what_is_missing, page_size
from spanreel.cli.output import one_line, print_fields, print_json, print_lines, say, styled
from spanreel.cli.table import Column, Tinted, print_table
from spanreel.webui.formatting import count, duration, plural

_COLUMNS = (
    Column("KEY"),
    Column("LAST ACTIVE (UTC)", spare=1),
    Column("TURNS", right=True),
    Column("FAILED", right=True, spare=2),
    Column("TOKENS", right=True, spare=4),
    Column("COST", right=True),
    Column("PROJECT", spare=5),
    Column("PERSON", shrinks=True, spare=3),
)


def _path(key: str) -> str:
    return f"/sessions/{segment(key)}"


@click.group()
def command() -> None:
    """List, show, export and pin sessions."""


@command.command("list")
@click.option("--replayable", is_flag=True, help="Only sessions whose recording passes the replay check.")
@limit_option
@filter_options
@target_options
def list_sessions(target: Target, replayable: bool, limit: int, **filters: Any) -> None:
    """List the sessions that have a matching run, latest first."""
    with target.connect() as api:
        sessions = api.pages("/sessions", limit=page_size(limit), **filters)
        found, more = first((each for each in sessions if not replayable or _is_replayable(api, each)), limit)
        if target.as_json:
            print_json(found)
        elif found:
            currency = figures.currency_of(api)
            print_table(_COLUMNS, (_row(session, currency) for session in found))
    note_what_is_missing(found, more, "sessions")


def _is_replayable(api: Api, session: Document) -> bool:
    check = api.get(f"{_path(session['session_key'])}/replay-check", project_id=session["project_id"])
    return bool(check["replayable"])


def _row(session: Document, currency: str | None) -> list[object]:
    return [
        session["session_key"],
        figures.when(session["end_ns"]),
        count(session["turn_count"]),
        Tinted(count(session["failed_turns"]), "red" if session["failed_turns"] else None),
        count(session["total_tokens"]),
        figures.cost(session, currency),
        session["project_id"],
        session["person_id"],
    ]


@command.command()
@click.argument("key")
@target_options
def show(target: Target, key: str) -> None:
    """Show a session's totals and its turns."""
    with target.connect() as api:
        session = api.get(_path(key))
        if target.as_json:
            print_json(session)
            return
        currency = figures.currency_of(api)
    print_fields(
        [
            ("Session", session["session_key"] + (" (pinned)" if session["pinned"] else "")),
            ("Project", session["project_id"]),
            ("Person", ", ".join(session["person_ids"])),
            ("Started", figures.when(session["start_ns"], seconds=True)),
            ("Size", f"{plural(session['turn_count'], 'turn')}, {plural(session['runs'], 'run')}"),
            *figures.usage_fields(session, currency),
            ("Content", "withheld" if session["content_withheld"] else None),
        ]
    )
    for turn in session["turns"]:
        outcome = figures.status(turn["status"], turn["failure_tag"])
        facts = (
            styled(f"Turn {turn['index'] + 1}", bold=True),
            styled(one_line(outcome.text), fg=outcome.color),
            duration((turn["end_ns"] - turn["start_ns"]) / 1e6),
            one_line(figures.cost(turn, currency)),
        )
        print_lines(["", "  ".join(facts)])
        said = [("User", turn["user_text"]), ("Response", turn["response"])]
        print_fields([*said, ("Runs", " ".join(turn["run_ids"]))], indent="  ")


@command.command("export")
@click.argument("key")
@export_options
@target_options
def export_session(target: Target, key: str, format: str, output: Path | None) -> None:
    """Write all the runs of a session as one file that `replay import` reads."""
    export(target, f"{_path(key)}/export", format, output)


@command.command()
@click.argument("key")
@click.option("--unpin", is_flag=True, help="Take the pins away.")
@target_options
def pin(target: Target, key: str, unpin: bool) -> None:
    """Pin every run that the session has now, which keeps them past retention."""
    with target.connect() as api:
        answer = api.send("POST", f"{_path(key)}/pin", {"pinned": not unpin})
    if target.as_json:
        print_json(answer)
    else:
        say(
            f"{'Unpinned' if unpin else 'Pinned'} {plural(len(answer['run_ids']), 'run')} of {one_line(key)}."
        )
