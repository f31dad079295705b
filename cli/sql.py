"""`spanreel sql`."""

import csv
import io
import json
import sys
from typing import Any

import click

from spanreel.cli.connection import Target, target_options
from spanreel.cli.output import note, print_json, write
from spanreel.cli.table import Column, print_table
from spanreel.model.errors import BadInput
from spanreel.model.printable import printable
from spanreel.webui.formatting import count

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@click.command()
@click.argument("query")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print CSV. Text that looks like a formula gets a ' first."
)
@target_options
def command(target: Target, query: str, as_csv: bool) -> None:
    """Run one SELECT over the views runs, spans, events, sessions and calls.

    A QUERY of `-` is read from standard input.
    """
    if as_csv and target.as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if query == "-":
        query = _standard_input()
    with target.connect() as api:
        answer = api.send("POST", "/sql", {"query": query})
    names, rows = answer["columns"], answer["rows"]
    if target.as_json:
        print_json(answer)
    elif as_csv:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (names, *rows))
        write(text.getvalue().encode())
    else:
        columns = [_column(name, [row[index] for row in rows]) for index, name in enumerate(names)]
        print_table(columns, (["NULL" if value is None else _flat(value) for value in row] for row in rows))
    if answer["truncated"]:
        note(f"Only {count(len(rows))} rows are shown. Narrow the query, or raise limits.sql_max_rows.")


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise BadInput("The query is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def _column(name: str, values: list[Any]) -> Column:
    is_numeric = all(type(value) in (int, float) or value is None for value in values)
    return Column(name, right=is_numeric, shrinks=not is_numeric and name.rpartition("_")[2] != "id")


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | bool) else value


def _csv_cell(value: Any) -> Any:
    if not isinstance(value := _flat(value), str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
