"""Tries each limit in docs/limits.md just under and far over, with a cap on memory and time."""

from importlib import import_module

from benchmarks.limits.case import Case

SECTIONS = {
    "Requests": "requests",
    "Load": "load",
    "Reading spans": "reading",
    "Queries, files and pages": "queries",
    "Replay": "replay",
    "Recorders and the SDK": "recorders",
}
"""The module for each heading of the page."""


def cases_of(module: str) -> list[Case]:
    members = vars(import_module(f"{__name__}.{module}")).values()
    return [member for member in members if isinstance(member, Case)]
