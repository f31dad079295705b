"""`spanreel stats`."""

from typing import Any

import click

from spanreel.cli import figures
from spanreel.cli.connection import Target, target_options
from spanreel.cli.figures import Document
from spanreel.cli.filters import filter_options
from spanreel.cli.output import print_fields, print_json, print_lines
from spanreel.cli.table import Column, print_table
from spanreel.model.query import DIMENSIONS
from spanreel.webui.formatting import count, percent

_COUNTS = {
    "runs": Column("RUNS", right=True),
    "failed_runs": Column("FAILED", right=True, spare=1),
    "llm_calls": Column("CALLS", right=True, spare=3),
    "input_tokens": Column("INPUT", right=True, spare=2),
    "output_tokens": Column("OUTPUT", right=True, spare=2),
}


@click.command()
@click.option("--group-by", metavar="WHAT", help=f"One of {', '.join(DIMENSIONS)} or attr:KEY.")
@click.option("-n", "--limit", type=click.IntRange(min=1), metavar="N", help="Only the N costliest groups.")
@filter_options
@target_options
def command(target: Target, **query: Any) -> None:
    """Total runs, tokens and cost."""
    with target.connect() as api:
        stats = api.get("/stats", **query)
    if target.as_json:
        print_json(stats)
        return
    runs, failed, currency = stats["runs"], stats["failed_runs"], stats["currency"]
    failures = f", of which {count(failed)} failed ({percent(failed, runs)})" if failed else ""
    print_fields(
        [
            ("Runs", count(runs) + failures),
            ("Spans", count(stats["spans"])),
            *figures.usage_fields(stats, currency),
        ]
    )
    if stats.get("groups"):
        title = stats["group_by"].upper() if stats["group_by"] in DIMENSIONS else stats["group_by"]
        print_lines([""])
        columns = [Column(title, shrinks=True), *_COUNTS.values(), Column("COST", right=True)]
        print_table(columns, (_row(group, currency) for group in stats["groups"]))


def _row(group: Document, currency: str | None) -> list[object]:
    return [group["key"], *(count(group[name]) for name in _COUNTS), figures.cost(group, currency)]
