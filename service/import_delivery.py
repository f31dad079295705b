"""Hands an import's spool to the exporters: as it was encoded if that still holds, else encoded anew."""

import pickle
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from spanreel.collector.collector import Collector
from spanreel.collector.worker import Task
from spanreel.model.batch import RunKey
from spanreel.model.errors import TryAgain
from spanreel.service.import_ids import Remapping
from spanreel.service.import_spool import Contents, Entry, Extent, Spool
from spanreel.service.import_tasks import Edit, RunTally, edited

_RETRY_SECONDS = (0.2, 1, 3)
_GROUP_BYTES = 12 * 2**20
_MARKS_AT_ONCE = 4096
_NOTHING = Extent(0, 0)


class _Step(NamedTuple):
    entry: Entry
    edit: Edit | None


class Delivery:
    def __init__(
        self,
        collector: Collector,
        spool: Spool,
        runs: Mapping[RunKey, RunTally],
        remapping: Remapping,
        store_index: int,
    ) -> None:
        """Only `runs` are stored."""
        self._spool, self._runs, self._remapping = spool, runs, remapping
        self._gate, self._workers = collector.gate, collector.workers[collector.store_pipeline()]
        self._store_index = store_index
        self._unmarked = {key for key, run in runs.items() if not run.declared}

    def run(self) -> Iterator[int]:
        """Yields the records done. Batches keep their order, so that the later copy of a record wins."""
        done, exporting = 0, None
        with ThreadPoolExecutor(1, "import") as thread:
            for records, group in self._groups():
                if exporting:
                    exporting.result()
                yield done
                done, exporting = records, thread.submit(self._export, group)
            if exporting:
                exporting.result()

    def _groups(self) -> Iterator[tuple[int, list[Any]]]:
        """Encoded batches to commit together, each group with the records up to its end."""
        group: list[Any] = []
        records = size = 0
        for step, done in self._workers.ahead(self._steps(), self._task, _size_to_edit):
            if done:
                pickled = done.result
            elif task := self._task(step):
                pickled = task(self._workers.bench())
            else:
                pickled = self._spool.read(step.entry.encoded)
            group.append(pickle.loads(pickled))
            records, size = records + step.entry.contents.records, size + len(pickled)
            if size >= _GROUP_BYTES:
                yield records, group
                group, size = [], 0
        if group:
            yield records, group

    def _steps(self) -> Iterator[_Step]:
        for entry in self._spool.entries():
            edit = self._edit(entry.contents)
            is_needed = self._differs(entry.contents, edit)
            self._unmarked -= edit.new_marks if is_needed else edit.old_marks
            yield _Step(entry, edit if is_needed else None)
        unmarked = sorted(self._unmarked)
        for start in range(0, len(unmarked), _MARKS_AT_ONCE):
            contents = Contents(0, set(unmarked[start : start + _MARKS_AT_ONCE]), set(), set(), ())
            yield _Step(Entry(contents, _NOTHING), self._edit(contents))

    def _edit(self, contents: Contents) -> Edit:
        left_out = {key for key in contents.keys if key not in self._runs} | self._erased(contents.keys)
        return Edit(
            left_out,
            contents.marked,
            (contents.keys & self._unmarked) - left_out,
            self._remapping.renaming(contents.keys, contents.links),
            self._gate.projects_without_content(),
        )

    def _erased(self, keys: Collection[RunKey]) -> set[RunKey]:
        if not self._gate.erased:
            return set()
        in_file = {self._remapping.key_of(key): key for key in keys}
        return {in_file[key] for key in self._gate.erased(in_file)}

    def _differs(self, contents: Contents, edit: Edit) -> bool:
        if edit.left_out or any(edit.renaming) or any(self._runs[key].declared for key in contents.marked):
            return True
        closed_since = set(edit.projects_without_content).difference(contents.projects_without_content)
        return bool(closed_since) and any(project_id in closed_since for project_id, _ in contents.keys)

    def _task(self, step: _Step) -> Task[bytes] | None:
        if step.edit is None:
            return None
        return partial(edited, self._spool.read(step.entry.encoded), self._store_index, step.edit)

    def _export(self, group: list[Any]) -> None:
        """A busy moment should not cost a long import all its work."""
        for seconds in _RETRY_SECONDS:
            try:
                return self._workers.export(*group)
            except TryAgain:
                time.sleep(seconds)
        return self._workers.export(*group)


def _size_to_edit(step: _Step) -> int:
    return step.entry.encoded.length if step.edit else 0
