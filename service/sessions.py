"""Sessions: the runs of one project that share a session key, as turns."""

import time
from collections import defaultdict

from msgspec.structs import replace

from spanreel.model.access import Caller
from spanreel.model.errors import Conflict, NotFound
from spanreel.model.query import Page, Position, RunFilter
from spanreel.model.run import Run
from spanreel.model.sessions import Session, build_session
from spanreel.service.backend import Backend
from spanreel.service.disclosure import Disclosure

_EVERY_RUN = Page(limit=2**62, descending=False)


class Sessions:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._store, self._replays = backend.store, backend.replays
        self._disclosure = Disclosure(backend, caller)

    def runs_of(self, session_key: str, project_id: str | None = None) -> list[Run]:
        """The session's runs, oldest first and not yet disclosed. Copies and replays of it are left out."""
        where = RunFilter(
            sessions=(session_key,), is_copy=False, projects=(project_id,) if project_id else None
        )
        runs, _ = self._store.find(self._disclosure.scoped(where), _EVERY_RUN)
        if not runs:
            raise NotFound("There is no session with that key in this project. Check the key and project_id.")
        if len(projects := sorted({run.project_id for run in runs})) > 1:
            listed = ", ".join(projects)
            raise Conflict(
                f"That session key exists in several projects: {listed}. Name one with project_id."
            )
        return self._replays.without_caused(runs)

    def get(self, session_key: str, project_id: str | None = None) -> Session:
        return self.disclosed(self.runs_of(session_key, project_id))

    def find_runs(
        self, where: RunFilter, limit: int, after: Position | None = None
    ) -> tuple[list[list[Run]], Position | None]:
        """For each session with a matching run, latest first, what `runs_of` gives; and the next page."""
        heads = self._store.sessions(self._disclosure.scoped(where), limit + 1, after)
        shown = heads[:limit]
        if not shown:
            return [], None
        members = RunFilter(
            projects=tuple({head.project_id for head in shown}),
            sessions=tuple({head.session_key for head in shown}),
            is_copy=False,
        )
        listed = self._store.find(members, _EVERY_RUN)[0]
        own = {run.key for run in self._replays.without_caused(listed)}
        runs = defaultdict(list)
        for run in listed:
            runs[run.project_id, run.session_key].append(run)
        last = shown[-1]
        position = Position(last.last_start_ns, last.session_key, last.project_id)
        found = [runs[head.project_id, head.session_key] for head in shown]
        return [[run for run in runs if run.key in own] or runs for runs in found if runs], position if len(
            heads
        ) > limit else None

    def disclosed(self, runs: list[Run]) -> Session:
        """Turns are told apart by their words, so the words are taken out afterwards."""
        session = build_session(runs, time.time_ns())
        if not self._disclosure.withheld(session.project_id):
            return session
        silent = [replace(turn, user_text=None, response=None, response_parts=[]) for turn in session.turns]
        return replace(session, turns=silent)
