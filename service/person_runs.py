"""Finds every run that holds a person's words."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from spanreel.model.batch import DEFAULT_PROJECT, RunKey
from spanreel.model.query import Page, RunFilter
from spanreel.model.run import Run
from spanreel.service.backend import Backend
from spanreel.storage.store import Store

_PAGE_RUNS = 2000


def each_run(store: Store, where: RunFilter, page_runs: int = _PAGE_RUNS) -> Iterator[Run]:
    """Oldest first."""
    position = None
    while True:
        runs, position = store.find(where, Page(limit=page_runs, descending=False, after=position))
        yield from runs
        if position is None:
            return


def runs_naming(store: Store, projects: tuple[str, ...] | None, person_ids: Collection[str]) -> list[Run]:
    found = each_run(store, RunFilter(projects=projects, named_persons=tuple(person_ids)))
    return [run for run in found if not {run.person_id, *run.other_person_ids}.isdisjoint(person_ids)]


class PersonRuns:
    """One person in one project. `search` may be called again, and adds what has arrived since."""

    def __init__(self, backend: Backend, project_id: str, person_ids: Collection[str]) -> None:
        self._backend, self._store = backend, backend.store
        self.project_id, self.person_ids = project_id, set(person_ids)
        self.sessions: set[str] = set()
        self.runs: dict[RunKey, Run] = {}
        """Each comes after the run that led to it."""
        self.named: set[RunKey] = set()
        """Those that name the person, from which all else is found."""
        self.caused: set[RunKey] = set()
        """What agents may have recorded while hearing a replay, whether or not it has arrived."""
        self.caused_sessions: set[tuple[str, str]] = set()

    def search(self) -> None:
        named = self._add(runs_naming(self._store, (self.project_id,), self.person_ids))
        self.named.update(run.key for run in named)
        self.sessions.update(run.session_key for run in named if run.session_key)
        found = named + self._add(self._where(self.project_id, sessions=self.sessions))
        replays = self._backend.replays
        found += self.add_caused(replays.caused_runs(self.project_id, self.person_ids, self.sessions))
        while found:
            found = self._add(self._echoes(found)) + self._replays_of_replays()

    def add_caused(self, run_ids: Collection[str]) -> list[Run]:
        if not run_ids:
            return []
        # An agent picks the project that it records into, so each one that it could pick is covered.
        projects = {self.project_id, DEFAULT_PROJECT, *self._store.projects()}
        self.caused.update((project_id, id) for project_id in projects for id in run_ids)
        return self._add(each_run(self._store, RunFilter(ids=tuple(run_ids))))

    def _replays_of_replays(self) -> list[Run]:
        caused = (run for key, run in self.runs.items() if key in self.caused)
        new = {(run.project_id, run.session_key) for run in caused if run.session_key} - self.caused_sessions
        self.caused_sessions |= new
        replays = self._backend.replays
        return self.add_caused([id for project, key in new for id in replays.caused_runs(project, (), [key])])

    def _echoes(self, runs: list[Run]) -> Iterator[Run]:
        """Imported copies of the runs, and runs that report one of their model calls."""
        for project_id in {run.project_id for run in runs}:
            here = [run for run in runs if run.project_id == project_id]
            yield from self._where(project_id, copies_of=[run.id for run in here])
            twins = {(project_id, call.twin_key) for run in here for call in run.calls if call.twin_key}
            # Some model servers repeat response ids, so another person's run is no twin.
            yield from (run for run in self._where(project_id, twins=twins) if run.person_id is None)

    def _where(self, project_id: str, **any_of: Collection[object]) -> Iterator[Run]:
        # An empty list in a filter matches everything.
        if all(any_of.values()):
            lists: dict[str, Any] = {name: tuple(values) for name, values in any_of.items()}
            yield from each_run(self._store, RunFilter(projects=(project_id,), **lists))

    def _add(self, runs: Iterable[Run]) -> list[Run]:
        new = {run.key: run for run in runs if run.key not in self.runs}
        self.runs |= new
        return list(new.values())
