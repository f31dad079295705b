"""Commits batches in groups, and refuses what must not be stored. Each engine says how to append."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping

from spanreel.model.batch import RunKey
from spanreel.model.component import Meter
from spanreel.storage.gathering import Gathering, GatheringCommit
from spanreel.storage.prepared import Prepared, Write


class GroupWriter(ABC):
    gathering: Gathering

    def __init__(self, max_spans_per_run: int, meter: Meter, requests_in_progress: Callable[[], int]) -> None:
        self._max_spans, self._meter = max_spans_per_run, meter
        self.commits = GatheringCommit(self._commit, self.gathering, requests_in_progress)
        meter.gauge("commit_queue_depth", lambda: self.commits.depth)

    @abstractmethod
    def _look_up(self, keys: set[RunKey]) -> tuple[set[RunKey], Mapping[RunKey, int]]:
        """The erased runs, and at most how many spans each run has."""

    @abstractmethod
    def _other_spans(self, key: RunKey, ids: list[str]) -> int:
        """Exactly how many spans a run has besides these."""

    @abstractmethod
    def _append(self, group: list[Prepared]) -> None:
        """Neither the group nor any of its batches is empty."""

    def commit(self, *prepared: Prepared) -> None:
        writes = list(map(Write, prepared))
        self.commits.submit(*writes)
        for write in writes:
            if write.refusal:
                raise write.refusal

    def _commit(self, group: list[Write]) -> None:
        started = time.perf_counter()
        erased, most_spans = self._look_up({key for write in group for key in write.prepared.pieces})
        incoming: Counter[RunKey] = Counter()
        for write in group:
            if erased and not erased.isdisjoint(write.prepared.pieces):
                write.prepared = write.prepared.without(erased)
            for key, piece in write.prepared.pieces.items():
                incoming[key] += piece.spans
        crowded = {key for key, count in incoming.items() if most_spans[key] + count > self._max_spans}
        # Near the limit, each write must see those before it.
        for writes in ([write] for write in group) if crowded else [group]:
            self._enforce_limit(writes[0], crowded)
            if kept := [write.prepared for write in writes if write.prepared.pieces]:
                self._append(kept)
        self._meter.observe("commit", time.perf_counter() - started)

    def _enforce_limit(self, write: Write, crowded: set[RunKey]) -> None:
        over = set()
        for key in crowded & write.prepared.pieces.keys():
            ids = list(write.prepared.span_ids(key))
            if ids and self._other_spans(key, ids) + len(ids) > self._max_spans:
                over.add(key)
        if over:
            write.refuse(over, self._max_spans)
