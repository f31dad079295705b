"""Holds a commit back for requests that are on their way, since every commit has a fixed cost."""

import time
from collections.abc import Callable
from typing import NamedTuple

from spanreel.storage.group_commit import GroupCommit, Ticket
from spanreel.storage.prepared import Write

_RECHECK_SECONDS = 0.02


class Gathering(NamedTuple):
    """How far an engine's fixed cost makes waiting worth it."""

    enough_records: int
    enough_behind: int
    """About as many requests as keep the pipeline busy during one commit."""
    lull_seconds: float
    """After this long with no newcomer, the other requests are taken to be busy with something else."""
    longest_seconds: float
    hurried_below: int = 0
    """A write with fewer records never waits: the wait would be most of its time."""


class GatheringCommit(GroupCommit[Write]):
    """A group leaves a few requests behind, and at most half, to keep the pipeline busy while it is stored.

    So a lone request is never held.
    """

    def __init__(
        self, commit: Callable[[list[Write]], None], rules: Gathering, requests_in_progress: Callable[[], int]
    ) -> None:
        super().__init__(commit)
        self._rules, self._requests_in_progress = rules, requests_in_progress

    def _lead(self, group: list[Ticket[Write]]) -> None:
        rules = self._rules
        with self._turn:
            last_call = time.monotonic() + rules.longest_seconds
            deadline = min(time.monotonic() + rules.lull_seconds, last_call)
            while self._too_small(group) and (left := deadline - time.monotonic()) > 0:
                self._arrival.wait(min(left, _RECHECK_SECONDS))
                if self._waiting:
                    group, self._waiting = group + self._waiting, []
                    deadline = min(time.monotonic() + rules.lull_seconds, last_call)
        super()._lead(group)

    def _too_small(self, group: list[Ticket[Write]]) -> bool:
        rules, behind = self._rules, self._requests_in_progress() - len(group)
        if self._closed or behind <= min(len(group), rules.enough_behind):
            return False
        sizes = [write.prepared.table.num_rows for ticket in group for write in ticket.items]
        return min(sizes) >= rules.hurried_below and sum(sizes) < rules.enough_records
