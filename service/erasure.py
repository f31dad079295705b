"""Deletes a run, or all that belongs to a person, for good and down to the bytes in the files."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from spanreel.model.access import Caller
from spanreel.model.batch import RunKey
from spanreel.model.errors import BadInput, Conflict, NotFound, TryAgain
from spanreel.model.query import RunFilter
from spanreel.service.backend import Backend
from spanreel.service.maintenance import ERASURE_NOTE, purge
from spanreel.service.person_runs import PersonRuns, each_run, runs_naming
from spanreel.service.runs import Runs

_BACKUPS = "backups and exported files that were made before now"
_STEP_RUNS = 1000


class Erased(Struct):
    runs: int = 0
    spans: int = 0
    sessions: int = 0
    annotations: int = 0
    aliases: int = 0
    replays: int = 0
    drive_attempts: int = 0
    projects: list[str] = []
    unreached: list[str] = []
    """What may still hold the same words."""


class Erasure:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        caller.require("admin")
        self._backend, self._caller, self._store = backend, caller, backend.store
        self._erased = Erased()

    def run(self, run_id: str, project_id: str | None, *, purge_now: bool = True) -> Erased:
        """Without `purge_now`, the bytes stay in the files until the next round of upkeep."""
        self._caller.require("admin", project_id)
        with self._backend.control.upkeep:
            note = self._note("run", run_id, project_id)
            if not note.exists() or any(project_id in (None, p) for p, _ in self._store.locate([run_id])):
                key = Runs(self._backend, self._caller).resolve(run_id, project_id)
                self._name_what_repeats(key)
                with _unfinished(note):
                    self._delete([key])
                self._erased.runs, self._erased.projects = 1, [key[0]]
            if purge_now:
                self._purge()
            else:
                note.unlink()  # The store itself knows that it holds erased bytes.
        return self._result()

    def person(
        self, person_id: str, project_id: str | None, *, all_projects: bool = False, dry_run: bool = False
    ) -> Erased:
        """With no project named, it takes the one project that knows the person."""
        self._caller.require("admin", project_id)
        if all_projects:
            self._caller.require_everything()
            if project_id:
                raise BadInput("Name one project or ask for all projects, not both.")
        with self._backend.control.upkeep:
            note = self._note("person", person_id, project_id)
            people = self._choose(self._matches(person_id), project_id, all_projects)
            # An erasure that failed at its last step has left nothing to match, and has yet to be finished.
            if not people and not note.exists():
                raise NotFound(
                    f"No run, alias or replay{' in that project' * bool(project_id)} names that person, so "
                    "nothing was erased. Check the id, which must match exactly, and the project."
                )
            for person in people:
                person.search()
            if not dry_run:
                with _unfinished(note):
                    for person in people:
                        self._erase(person)
                self._purge()
            self._count(people, dry_run)
        return self._result()

    def _matches(self, person_id: str) -> dict[str, PersonRuns]:
        """By project, among those of the caller."""
        backend, given = self._backend, self._backend.stored_identities(person_id)
        known: dict[str, set[str]] = {}
        for id in given:
            for project_id, ids in backend.aliases.ids_by_project(id).items():
                known.setdefault(project_id, set()).update(*map(backend.stored_identities, ids))
        projects = {run.project_id for run in runs_naming(self._store, None, given)}
        projects |= known.keys() | backend.control.projects_with_replays_of(given)
        return {
            project_id: PersonRuns(backend, project_id, {*given, *known.get(project_id, ())})
            for project_id in sorted(projects)
            if self._caller.covers(project_id)
        }

    def _choose(
        self, matches: dict[str, PersonRuns], project_id: str | None, every: bool
    ) -> list[PersonRuns]:
        if project_id is not None:
            if others := ", ".join(id for id in matches if id != project_id):
                self._erased.unreached.append(f"the same person id in other projects: {others}")
            return [matches[project_id]] if project_id in matches else []
        if len(matches) > 1 and not every:
            raise Conflict(
                f"That person id is known in several projects: {', '.join(matches)}. Name one with "
                "project_id (--project), or take them all with all_projects=true (--all-projects)."
            )
        return list(matches.values())

    def _erase(self, person: PersonRuns) -> None:
        """What points at something goes after it, so that an interrupted erasure can be run again."""
        gone: set[RunKey] = set()

        def delete(keys: Sequence[RunKey]) -> None:
            self._delete([key for key in keys if key not in gone])
            gone.update(keys)

        # The second time is for what arrived, and the replays that began, during the first.
        for again in (True, False):
            led_to = [*(person.caused - person.runs.keys()), *reversed(person.runs)]
            delete([key for key in led_to if key not in person.named])
            replayed = [(project_id, set[str](), {key}) for project_id, key in person.caused_sessions]
            replayed.append((person.project_id, person.person_ids, person.sessions))
            for project_id, person_ids, sessions in replayed:
                counts, run_ids = self._backend.replays.erase(project_id, person_ids, sessions)
                self._erased.replays += counts.replays
                self._erased.drive_attempts += counts.drive_attempts
                person.add_caused(run_ids)
            delete(list(person.named))
            if again:
                person.search()
        delete([*person.caused, *person.runs])
        for id in person.person_ids:
            self._erased.aliases += self._backend.aliases.remove(person.project_id, id)

    def _delete(self, keys: list[RunKey]) -> None:
        if not keys:
            return
        self._erase_from_exporters(keys)
        for at in range(0, len(keys), _STEP_RUNS):
            step = keys[at : at + _STEP_RUNS]
            self._erased.annotations += self._annotations(step)
            self._erased.spans += self._store.delete(step, forever=True)
        # Late spans reach an exporter's queue until the store knows that their run is gone.
        self._erase_from_exporters(keys)

    def _annotations(self, keys: list[RunKey]) -> int:
        loaded = filter(None, (self._store.load(key, payloads=False) for key in keys))
        return sum(len(records.annotations) for _, records in loaded)

    def _erase_from_exporters(self, keys: list[RunKey]) -> None:
        exporters = self._backend.collector.exporters.values()
        self._erased.unreached += filter(None, (exporter.erase(keys) for exporter in exporters))

    def _name_what_repeats(self, key: RunKey) -> None:
        """Deleting a run never takes another with it."""
        for run in each_run(self._store, RunFilter(projects=key[:1], copies_of=key[1:])):
            self._erased.unreached.append(f"its imported copy {run.id}")
        for run in each_run(self._store, RunFilter(projects=key[:1], ids=key[1:])):
            if run.session_key:
                self._erased.unreached.append("other runs and replays of its session, which may repeat it")

    def _count(self, people: list[PersonRuns], dry_run: bool) -> None:
        runs = {key: run for person in people for key, run in person.runs.items()}
        self._erased.runs = len(runs)
        self._erased.sessions = sum(len(person.sessions) for person in people)
        self._erased.projects = sorted({key[0] for key in runs} | {person.project_id for person in people})
        if dry_run:
            self._erased.spans = sum(run.span_count - run.generated_root for run in runs.values())
        elif any(person.caused for person in people):
            self._erased.unreached.append("what the agents that heard a replay have kept")

    def _note(self, *request: str | None) -> Path:
        """An empty file, which even a full disk has room for. Purging removes it."""
        name = hashlib.sha256(msgspec.json.encode(request)).hexdigest()[:16]
        return self._backend.data_dir / ERASURE_NOTE.format(name)

    def _purge(self) -> None:
        try:
            purge(self._backend)
        except TryAgain as error:
            raise TryAgain(f"The runs are deleted, but their bytes are still in the files. {error}") from None

    def _result(self) -> Erased:
        self._erased.unreached = list(dict.fromkeys([*self._erased.unreached, _BACKUPS]))
        return self._erased


@contextmanager
def _unfinished(note: Path) -> Iterator[None]:
    try:
        note.touch(0o600)
        yield
    except (OSError, TryAgain) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise TryAgain(f"The erasure stopped part of the way, so run it again. {cause}") from None
