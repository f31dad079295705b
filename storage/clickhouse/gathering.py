"""Holds a commit back for requests that are on their way, since every commit has a large fixed cost."""

import time
from collections.abc import Callable

from spanreel.storage.group_commit import GroupCommit, _Ticket
from spanreel.storage.prepared import Write

_ENOUGH_RECORDS = 8192
_ENOUGH_BEHIND = 5
"""About as many requests as the pipeline prepares during one commit."""
_LULL_SECONDS = 0.15
"""After this long with no newcomer, the other requests are taken to be busy with something else."""
_LONGEST_SECONDS = 0.5
_RECHECK_SECONDS = 0.005


class GatheringCommit(GroupCommit[Write]):
    """A group leaves a few requests behind, and at most half, to keep the pipeline busy while it is stored.

    So a lone request is never held.
    """

    def __init__(
        self, commit: Callable[[list[Write]], None], requests_in_progress: Callable[[], int]
    ) -> None:
        super().__init__(commit)
        self._requests_in_progress = requests_in_progress

    def _lead(self, group: list[_Ticket[Write]]) -> None:
        with self._turn:
            began = joined = now = time.monotonic()
            while self._too_small(group) and now < min(joined + _LULL_SECONDS, began + _LONGEST_SECONDS):
                self._turn.wait(_RECHECK_SECONDS)
                now = time.monotonic()
                if self._waiting:
                    group, self._waiting, joined = group + self._waiting, [], now
        super()._lead(group)

    def _too_small(self, group: list[_Ticket[Write]]) -> bool:
        if self._closed or self._requests_in_progress() - len(group) <= min(len(group), _ENOUGH_BEHIND):
            return False
        return sum(ticket.item.prepared.table.num_rows for ticket in group) < _ENOUGH_RECORDS
