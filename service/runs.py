"""What a caller does with stored runs. Every answer has been through `Disclosure`."""

import secrets
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from spanreel.model.access import Caller
from spanreel.model.batch import Annotation, Batch, Pin, RunKey
from spanreel.model.comparison import Comparison, compare
from spanreel.model.errors import BadInput, Conflict, NotFound
from spanreel.model.query import Grouping, Page, Position, RunFilter, ToolTotals, Totals
from spanreel.model.run import Run
from spanreel.model.tree import NATIVE_ROOT_NAME
from spanreel.service.backend import Backend
from spanreel.service.disclosure import Disclosure

_LOAD_SPANS = 4096
_WORDS_COMPARED = 1000


class Runs:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend, self._caller = backend, caller
        self._store = backend.store
        self.disclosure = Disclosure(backend, caller)

    def resolve(self, run_id: str, project_id: str | None = None) -> RunKey:
        """The one run with this id among the caller's projects. The other methods take its answer."""
        found = [key for key in self._store.locate([run_id]) if self._caller.covers(key[0])]
        return _the_one([key for key in found if project_id in (None, key[0])])

    def summary(self, run_id: str, project_id: str | None = None) -> Run:
        """Like `resolve`, and gives the run without its records, which is quick whatever its size."""
        if project_id is not None and not self._caller.covers(project_id):
            raise _no_such_run()
        where = RunFilter(projects=None if project_id is None else (project_id,), ids=(run_id,))
        found = {run.key: run for run in self.find(where, Page())[0]}
        return found[_the_one(sorted(found))]

    def load(self, key: RunKey, *, payloads: bool = True) -> tuple[Run, Batch]:
        self._caller.require("agents:read", key[0])
        loaded = self._store.load(key, payloads=payloads)
        if loaded is None:
            raise _no_such_run()
        return self._disclosed(*loaded)

    def load_all(self, runs: Sequence[Run]) -> Iterator[tuple[Run, Batch]]:
        """The whole of each run that `find` gave, a few thousand spans at a time."""
        step: list[RunKey] = []
        spans = 0
        for done, run in enumerate(runs, 1):
            self._caller.require("agents:read", run.project_id)
            step.append(run.key)
            spans += run.span_count
            if spans >= _LOAD_SPANS or done == len(runs):
                yield from (self._disclosed(*loaded) for loaded in self._store.load_many(step).values())
                step, spans = [], 0

    def _disclosed(self, run: Run, records: Batch) -> tuple[Run, Batch]:
        return self.disclosure.run(run), self.disclosure.records(run.project_id, records)

    def span(self, key: RunKey, span_id: str) -> Batch:
        """One whole span and its loose events. A generated root is not stored, so it gives an empty batch."""
        self._caller.require("agents:read", key[0])
        return self.disclosure.records(key[0], self._store.load_span(key, span_id))

    def find(self, where: RunFilter, page: Page) -> tuple[list[Run], Position | None]:
        runs, position = self._store.find(self.disclosure.scoped(where), page)
        return [self.disclosure.run(run) for run in runs], position

    def totals(self, where: RunFilter, groupings: Sequence[Grouping]) -> list[list[Totals]]:
        return self._store.totals(self.disclosure.scoped(where), groupings)

    def tool_totals(self, where: RunFilter, limit: int) -> list[ToolTotals]:
        return self._store.tool_totals(self.disclosure.scoped(where), limit)

    def projects(self) -> list[str]:
        self._caller.require("agents:read")
        return [project for project in self._store.projects() if self._caller.covers(project)]

    def known_good(self, run: Run) -> Run | None:
        """The latest pinned, else successful, other run of the same task.

        A run that names no task is matched by name and agent, and by its words if another run has them.
        """
        same = RunFilter(projects=(run.project_id,))
        if run.task_fingerprint:
            alike = [replace(same, fingerprints=(run.task_fingerprint,))]
        else:
            same = replace(same, names=(run.name,), agents=(run.agent_name,) if run.agent_name else ())
            alike = [replace(same, text=run.user_text[:_WORDS_COMPARED])] if run.user_text else []
            # Every unnamed run has this name, so by itself it says nothing about the task.
            alike += [same] if run.name != NATIVE_ROOT_NAME or run.agent_name else []
        for where in alike:
            for good in (replace(where, pinned=True), replace(where, statuses=("ok",))):
                for other in self.find(good, Page(limit=2))[0]:
                    if other.id != run.id:
                        return other
        return None

    def compare(self, left: RunKey, right: RunKey) -> Comparison:
        return compare(*self.load(left), *self.load(right))

    def pin(self, keys: Sequence[RunKey], pinned: bool) -> None:
        for project_id, _ in keys:
            self._caller.require("traces:write", project_id)
        self._store.write(Batch(pins=[Pin(*key, pinned) for key in keys]))

    def annotate(
        self,
        key: RunKey,
        *,
        label: str | None,
        score: float | None,
        note: str | None,
        span_id: str | None = None,
    ) -> Annotation:
        """Returns it as stored: redacted, and withheld as the policy says."""
        self._caller.require("traces:write", key[0])
        if not label and not note and score is None:
            raise BadInput("An annotation needs a label, a score or a note.")
        id = f"ann_{secrets.token_hex(12)}"
        annotation = Annotation(*key, id, time.time_ns(), label or None, score, note or None, span_id)
        annotation.author = self._caller.name
        batch = self._backend.collector.store_pipeline().process(Batch(annotations=[annotation]))
        batch = self._backend.collector.gate(batch)
        if not batch.annotations:
            raise _no_such_run()
        self._store.write(batch)
        return self.disclosure.records(key[0], batch).annotations[0]


def _the_one(found: list[RunKey]) -> RunKey:
    if not found:
        raise _no_such_run()
    if len(found) > 1:
        projects = ", ".join(project for project, _ in found)
        raise Conflict(f"That run id exists in several projects: {projects}. Name one with project_id.")
    return found[0]


def _no_such_run() -> NotFound:
    return NotFound("There is no run with that id in this project. Check the id and project_id.")
