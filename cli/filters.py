"""The API's run filters and paging, as options."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import click

from spanreel.cli.output import note

_MAX_PAGE = 1000


def _several(*names: str, help: str, metavar: str = "TEXT") -> Any:
    return click.option(*names, multiple=True, metavar=metavar, help=help)


def _bound(name: str, help: str) -> Any:
    return click.option(name, type=click.IntRange(min=0), metavar="N", help=help)


# Each option's value goes by the name of the API's parameter.
_FILTERS = (
    click.option(
        "-q", "--search", "q", help="Text in ids, names, tags, and the user's words or the response."
    ),
    click.option("--deep", is_flag=True, default=None, help="Search inside every span and event too."),
    click.option(
        "--since", metavar="TIME", help="An age such as 24h or 7d, or an ISO time (UTC by default)."
    ),
    click.option("--until", metavar="TIME", help="Like --since. Both bound the start of a run."),
    _several(
        "--status", help="`failed` covers every bad ending. Repeat a filter to match any of its values."
    ),
    _several("--tag", "--failure-tag", "failure_tag", help="A failure tag, such as loop."),
    _several("--model", help="A model that the run called."),
    _several("--agent", "agent_name", help="The agent's name."),
    _several("--task", "task_id", help="The task's id."),
    _several("--fingerprint", "task_fingerprint", help="The task's fingerprint."),
    _several("--session", "session_key", help="The session's key."),
    _several("--person", "person_id", help="The person's id, or an alias of it."),
    _several("--name", help="The run's name."),
    _several("--id", help="The run's id."),
    _several("--label", help="An annotation's label."),
    _several("--tool", help="A tool that the run called."),
    _several("--failed-tool", help="A tool that failed in the run."),
    _several(
        "--attr", metavar="KEY=VALUE", help="An attribute of the run, a span or a resource. All must hold."
    ),
    click.option("--pinned/--unpinned", default=None, help="Only pinned runs, or only the others."),
    click.option(
        "--unpriced/--priced", default=None, help="Only runs with unpriced calls, or only the others."
    ),
    _bound("--min-cost-micros", "The least cost, in millionths of the currency."),
    _bound("--max-cost-micros", "The highest cost."),
    _bound("--min-duration-ms", "The shortest duration."),
    _bound("--max-duration-ms", "The longest duration."),
)


def filter_options[Command: Callable[..., None]](command: Command) -> Command:
    """The command gets them as keyword arguments, ready to be a request's parameters."""
    for option in reversed(_FILTERS):
        option(command)
    return command


limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=0),
    default=50,
    show_default=True,
    metavar="N",
    help="0 lists all.",
)


def page_size(limit: int) -> int:
    """One more than the limit shows whether there are more."""
    return min(limit + 1, _MAX_PAGE) if limit else _MAX_PAGE


def first(items: Iterable[Any], limit: int) -> tuple[list[Any], bool]:
    """Up to `limit` items, and whether there are more."""
    found = list(islice(items, limit + 1 if limit else None))
    return (found[:limit], True) if 0 < limit < len(found) else (found, False)


def note_what_is_missing(found: list[Any], more: bool, noun: str) -> None:
    if not found:
        note(f"No {noun} match.")
    elif more:
        note(f"There are more {noun}. Raise --limit, or give --limit 0 for all.")
