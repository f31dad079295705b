"""`spanreel runs`."""

import math
import sys
from typing import Any, get_args

import click

from spanreel.cli import figures
from spanreel.cli.comparison_report import print_comparison
from spanreel.cli.connection import Api, Target, segment, target_options
from spanreel.cli.figures import Document
from spanreel.cli.filters import filter_options, first, limit_option, note_what_is_missing, page_size
from spanreel.cli.output import note, one_line, print_json, print_lines, say
from spanreel.cli.run_report import annotation_text, print_run, print_span
from spanreel.cli.span_tree import print_span_tree
from spanreel.cli.table import Column, print_table
from spanreel.model.batch import GENERATED_ROOT_ID
from spanreel.model.errors import BadInput
from spanreel.model.query import SortKey
from spanreel.webui.formatting import count, duration

DIFFERENT = 1

_COLUMNS = (
    Column("ID"),
    Column("STARTED (UTC)", spare=2),
    Column("STATUS"),
    Column("DURATION", right=True, spare=3),
    Column("TOKENS", right=True, spare=4),
    Column("COST", right=True),
    Column("PROJECT", spare=5),
    Column("NAME", shrinks=True, spare=1),
    Column("USER", shrinks=True, spare=6),
)


def _path(run_id: str) -> str:
    return f"/runs/{segment(run_id)}"


@click.group()
def command() -> None:
    """List, show, compare, pin, annotate and delete runs."""


@command.command("list")
@limit_option
@click.option("--sort", type=click.Choice(get_args(SortKey)), default="start", show_default=True)
@click.option("--order", type=click.Choice(("desc", "asc")), default="desc", show_default=True)
@filter_options
@target_options
def list_runs(target: Target, limit: int, **query: Any) -> None:
    """List runs, newest first."""
    with target.connect() as api:
        found, more = first(api.pages("/runs", limit=page_size(limit), **query), limit)
        if target.as_json:
            print_json(found)
        elif found:
            currency = figures.currency_of(api)
            print_table(_COLUMNS, (_row(run, currency) for run in found))
    note_what_is_missing(found, more, "runs")


def _row(run: Document, currency: str | None) -> list[object]:
    return [
        run["id"],
        figures.when(run["start_ns"]),
        figures.status(run["status"], run["failure_tag"]),
        duration(run["duration_ms"]),
        count(run["total_tokens"]),
        figures.cost(run, currency),
        run["project_id"],
        run["task_id"] or run["name"],
        run["user_text"],
    ]


@command.command()
@click.argument("run_id", metavar="ID")
@click.option("--span", "span_id", metavar="ID", help="Show this span, with its attributes and events.")
@click.option(
    "--depth", type=click.IntRange(min=0), metavar="N", help="Show only this many levels below the root."
)
@target_options
def show(target: Target, run_id: str, span_id: str | None, depth: int | None) -> None:
    """Show a run: its totals, why it failed, and its span tree. With --json, its whole bundle."""
    with target.connect() as api:
        if span_id:
            (print_json if target.as_json else print_span)(_span(api, run_id, span_id))
            return
        bundle = api.get(_path(run_id), payloads=target.as_json)
        if target.as_json:
            print_json(bundle)
            return
        blamed = (bundle["run"]["failure_evidence"] or {}).get("span_id")
        is_stored = blamed != GENERATED_ROOT_ID and any(span["id"] == blamed for span in bundle["spans"])
        failed_span = _span(api, run_id, blamed) if blamed and is_stored else None
        currency = figures.currency_of(api)
    print_run(bundle, failed_span, currency)
    if bundle["spans"]:
        print_lines([""])
        print_span_tree(bundle, currency, depth)


def _span(api: Api, run_id: str, span_id: str) -> Any:
    return api.get(f"{_path(run_id)}/spans/{segment(span_id)}")


@command.command()
@click.argument("left", metavar="A")
@click.argument("right", metavar="[B]", required=False)
@click.option("--all", "every_step", is_flag=True, help="List every step, not only those near a difference.")
@target_options
def compare(target: Target, left: str, right: str | None, every_step: bool) -> None:
    """Compare run B with run A, and exit with 1 if their steps differ.

    Given only A, compare it with the latest pinned, else successful, run of the same task.
    """
    with target.connect() as api:
        body = {"left_trace_id": left, "right_trace_id": right}
        if right is None:
            good = api.get(f"{_path(left)}/known-good")
            body = {"left_trace_id": good["id"], "right_trace_id": left, "project_id": good["project_id"]}
            note(f"Comparing with the known-good run {one_line(good['id'])}, on the left.")
        comparison = api.send("POST", "/compare", body)
        if target.as_json:
            print_json(comparison)
        else:
            print_comparison(comparison, figures.currency_of(api), every_step)
    if comparison["first_divergence"]:
        sys.exit(DIFFERENT)


@command.command()
@click.argument("run_id", metavar="ID")
@click.option("--unpin", is_flag=True, help="Take the pin away.")
@target_options
def pin(target: Target, run_id: str, unpin: bool) -> None:
    """Keep a run past retention, and make it the known-good run of its task."""
    with target.connect() as api:
        run = api.send("POST", f"{_path(run_id)}/pin", {"pinned": not unpin})
    if target.as_json:
        print_json(run)
    else:
        say(f"{'Unpinned' if unpin else 'Pinned'} {one_line(run['id'])}.")


@command.command()
@click.argument("run_id", metavar="ID")
@click.option("--label", help="A word to filter by, such as wrong-answer.")
@click.option("--score", type=float, help="Any number.")
@click.option("--note", help="Free text.")
@click.option("--span", "span_id", metavar="ID", help="The span that it is about.")
@target_options
def annotate(target: Target, run_id: str, **body: Any) -> None:
    """Add a label, a score or a note to a run."""
    if not math.isfinite(body["score"] or 0):
        raise BadInput("--score must be a finite number.")
    with target.connect() as api:
        annotation = api.send("POST", f"{_path(run_id)}/annotations", body)
    if target.as_json:
        print_json(annotation)
    else:
        say(f"Annotated {one_line(run_id)}: {annotation_text(annotation)}".removesuffix(": "))


@command.command()
@click.argument("run_id", metavar="ID")
@click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
@target_options
def delete(target: Target, run_id: str, yes: bool) -> None:
    """Delete a run for good. Its id can't be used or imported again in its project."""
    if not yes and not (sys.stdin.isatty() and click.confirm("Delete this run for good?", err=True)):
        raise BadInput("Nothing was deleted. Give --yes to delete without being asked.")
    with target.connect() as api:
        answer = api.send("DELETE", _path(run_id))
    if target.as_json:
        print_json(answer)
    else:
        say(f"Deleted {one_line(run_id)}.")
        for place in answer["unreached"]:
            note(f"Not reached: {place}")
