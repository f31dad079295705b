"""What a caller does with session replays: check, start and read them."""

import time
from contextlib import suppress
from functools import partial

from spanreel.model.access import Caller
from spanreel.model.errors import NotFound, TryAgain
from spanreel.model.query import Position
from spanreel.model.replay import Capacity, Replay, ReplayCheck
from spanreel.model.run import Run
from spanreel.replay.recording import Recording, check_recording
from spanreel.replay.turns import unsent
from spanreel.service.agents import visible_agent
from spanreel.service.backend import Backend
from spanreel.service.replay_disclosure import disclosed, withheld
from spanreel.service.sessions import Sessions
from spanreel.storage.replays import ReplayFilter


class Replays:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend, self._caller, self._engine = backend, caller, backend.replays

    def recording(self, runs: list[Run]) -> Recording:
        """The check on one session's runs, as `Sessions` gives them. Its turns are not disclosed."""
        project_id = runs[0].project_id if runs else ""
        return check_recording(
            runs,
            max_turns=self._backend.config.replay.max_turns,
            canonical_person=partial(self._backend.aliases.main_id, project_id),
            now_ns=time.time_ns(),
        )

    def check(
        self, session_key: str, project_id: str | None = None, agent_id: str | None = None
    ) -> ReplayCheck:
        """A dry run. It sends nothing, stores nothing and uses no limit."""
        self._caller.require("agents:read", project_id)
        agent = visible_agent(self._backend, self._caller, agent_id, project_id) if agent_id else None
        project_id = agent.project_id if agent else project_id
        runs = self._runs(session_key, project_id)
        project_id = runs[0].project_id if runs else project_id
        recording = self.recording(runs)
        why = withheld(self._backend, self._caller, project_id or "")
        turns = map(unsent, recording.turns)
        return ReplayCheck(
            replayable=recording.replayable,
            stop_code=recording.stop_code,
            stop_detail=recording.stop_detail,
            turns_total=recording.turns_total,
            project_id=project_id,
            session_key=self._stored_key(session_key, project_id),
            person_id=recording.person_id,
            obstacle=self._engine.obstacle(project_id, agent) if project_id else None,
            content_withheld=why,
            turns=[turn.without_content() if why else turn for turn in turns],
        )

    def start(
        self,
        agent_id: str,
        project_id: str,
        session_key: str,
        *,
        confirmed: bool,
        idempotency_key: str | None = None,
        wait_seconds: float | None = None,
    ) -> Replay:
        """Waits for the replay's end, or for `wait_seconds` if they pass first."""
        self._caller.require("agents:write", project_id)
        self._caller.require("agents:content:read", project_id)
        replay_id = self._engine.start(
            visible_agent(self._backend, self._caller, agent_id, project_id),
            self._stored_key(session_key, project_id),
            partial(self._verify, session_key, project_id),
            confirmed=confirmed,
            started_by=self._caller.name,
            idempotency_key=idempotency_key,
        )
        return self.get(replay_id, wait_seconds)

    def get(self, replay_id: str, wait_seconds: float | None = 0, project_id: str | None = None) -> Replay:
        self._caller.require("agents:read", project_id)
        replay = self._engine.get(replay_id)
        if replay and self._caller.covers(replay.project_id) and project_id in (None, replay.project_id):
            if replay.running and wait_seconds != 0:
                replay = self._engine.get(replay_id, wait_seconds) or replay
            return disclosed(self._backend, self._caller, [replay], changes=True)[0]
        raise NotFound("There is no replay with that id in this project. Check the id and project_id.")

    def find(
        self,
        project_id: str | None = None,
        *,
        session_key: str | None = None,
        agent_id: str | None = None,
        limit: int = 50,
        after: Position | None = None,
        content: bool = False,
    ) -> tuple[list[Replay], Position | None]:
        """One page, newest first, and where the next starts. Only `get` works out a turn's `changes`."""
        self._caller.require("agents:read", project_id)
        where = ReplayFilter(
            project_id=[project_id] if project_id else self._caller.projects,
            agent_id=[agent_id] if agent_id else None,
            session_key=self._backend.stored_identities(session_key) if session_key else None,
        )
        found = self._engine.find(where, limit + 1, after, content=content)
        shown = disclosed(self._backend, self._caller, found[:limit], changes=False)
        return shown, Position(shown[-1].started_ns, shown[-1].id, "") if len(found) > limit else None

    def capacity(self, project_id: str) -> Capacity:
        self._caller.require("agents:read", project_id)
        return self._engine.capacity(project_id)

    def _runs(self, session_key: str, project_id: str | None) -> list[Run]:
        try:
            return Sessions(self._backend, self._caller).runs_of(session_key, project_id)
        except NotFound:
            return []

    def _stored_key(self, session_key: str, project_id: str | None) -> str:
        """A processor that hashes people's ids may leave session keys alone, so the runs decide."""
        keys = self._backend.stored_identities(session_key)
        with suppress(TryAgain):  # `_verify` reports a store that does not answer.
            if len(keys) > 1 and (runs := self._runs(session_key, project_id)):
                return runs[0].session_key or keys[0]
        return keys[0]

    def _verify(self, session_key: str, project_id: str) -> Recording:
        try:
            return self.recording(self._runs(session_key, project_id))
        except TryAgain as error:
            return Recording(stop_code="recording_unreadable", stop_detail=str(error))
