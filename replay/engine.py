"""The replay engine: it starts replays and drives, keeps their records, and knows which are running."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from spanreel.collector.config import ReplaySettings
from spanreel.model.errors import TryAgain
from spanreel.model.query import Position
from spanreel.model.redactor import Redactor
from spanreel.model.replay import Agent, Attempt, Capacity, Replay, ReplayErasure, Stop
from spanreel.model.run import Run
from spanreel.replay.job import HOUR_NS, Job, Parts, hourly_limit, persistence_failed
from spanreel.replay.permission import Halt, Permission, require_export
from spanreel.replay.recording import Recording
from spanreel.replay.sending import MINUTE_NS, Line, Sender, new_attempt
from spanreel.storage.agents import AgentRegistry
from spanreel.storage.attempts import AttemptLog
from spanreel.storage.control import ControlStore
from spanreel.storage.policies import Policies, policy_of
from spanreel.storage.replays import ReplayFilter, ReplayLog

_CLOSE_SECONDS = 0.5
_MAX_UNSTORED = 1000


class ReplayEngine:
    """It checks no caller: the services do."""

    def __init__(
        self,
        settings: ReplaySettings,
        control: ControlStore,
        policies: Policies,
        redactor: Redactor,
        folder: Path,
    ) -> None:
        self.agents = AgentRegistry(control, folder)
        self.attempts = AttemptLog(control)
        self.redactor = redactor
        self._settings, self._control, self._policies = settings, control, policies
        self._replays = ReplayLog(control)
        self._sender = Sender(settings, self.attempts, redactor)
        self._parts = Parts(
            settings=settings,
            control=control,
            replays=self._replays,
            attempts=self.attempts,
            sender=self._sender,
            redactor=redactor,
        )
        self._jobs: dict[str, Job] = {}
        self._unstored: dict[str, Replay] = {}
        """Endings that the store refused, without content, so that whoever polls still learns of them."""
        self._lines: set[Line] = set()
        self._lines_changed = threading.Condition()
        self._closed = False
        self._expired_until_ns = 0

    def close(self) -> None:
        """Cuts every send short. A replay that was running stays `STARTED`, with true counters."""
        with self._lines_changed:
            self._closed = True
            for line in self._lines:
                line.cut()
            self._lines_changed.wait_for(lambda: not self._lines, _CLOSE_SECONDS)

    def start(
        self,
        agent: Agent,
        session_key: str,
        verify: Callable[[], Recording],
        *,
        confirmed: bool,
        started_by: str,
        idempotency_key: str | None,
    ) -> str:
        """Gives the replay's id at once. It goes on in its own thread, whatever becomes of its caller."""
        digest = hashlib.sha256(idempotency_key.encode()).hexdigest() if idempotency_key else None
        with self._control.lock:
            replay = Replay(
                id=f"rpl_{secrets.token_hex(12)}",
                project_id=agent.project_id,
                session_key=session_key,
                asset_id=agent.id,
                asset_name=agent.name,
                asset_url=agent.url,
                started_by=started_by,
                started_ns=time.time_ns(),
            )
            try:
                if digest and (earlier := self._replays.started_with(agent.project_id, digest)):
                    return earlier
            except TryAgain as error:
                self._keep_unstored(replay.stopped(persistence_failed("start", error).stop))
                return replay.id
            job = Job(self._parts, self._permission(agent), replay, digest)
            self._take(job.line)
            self._jobs[replay.id] = job
            if job.admit(confirmed):
                try:
                    threading.Thread(target=self._run, args=(job, verify), name="replay", daemon=True).start()
                    return replay.id
                except RuntimeError:
                    job.stop(Stop("internal_error", "The server has no thread left. Try again."))
            self._retire(job)
        return replay.id

    def _run(self, job: Job, verify: Callable[[], Recording]) -> None:
        try:
            job.run(verify)
        finally:
            self._retire(job)

    def _retire(self, job: Job) -> None:
        with self._control.lock:
            if job.unstored:
                self._keep_unstored(job.replay)
            del self._jobs[job.replay.id]
        job.ended.set()
        self._release(job.line)

    def _keep_unstored(self, replay: Replay) -> None:
        kept = list(self._unstored.items())[1 - _MAX_UNSTORED :]
        self._unstored = {**dict(kept), replay.id: replay.without_content("not_stored")}

    def get(self, replay_id: str, wait_seconds: float | None = 0) -> Replay | None:
        """Waits for a running replay's end for that long, or with None for as long as it takes."""
        if job := self._jobs.get(replay_id):
            job.ended.wait(wait_seconds)
            with self._control.lock:
                if not job.unstored:
                    running = job.replay.status == "STARTED" and replay_id in self._jobs
                    return replace(job.replay, running=running)
        if replay_id in self._unstored:
            return self._unstored[replay_id]
        return next(iter(self.find(ReplayFilter(id=[replay_id]), 1, content=True)), None)

    def find(
        self, where: ReplayFilter, limit: int, after: Position | None = None, *, content: bool
    ) -> list[Replay]:
        # One that starts or ends during the read must not look interrupted.
        running = set(self._jobs)
        found = self._replays.find(where, limit, after, content=content)
        running |= set(self._jobs)
        return [
            self._unstored.get(r.id) or replace(r, running=r.status == "STARTED" and r.id in running)
            for r in found
        ]

    def drive(self, agent: Agent, message: str) -> Attempt:
        """Sends one message that the caller wrote, in a conversation of its own."""
        permission = self._permission(agent)
        attempt = new_attempt(agent)
        with self._line() as line:
            try:
                target = permission.target()
            except Halt as halt:
                attempt = replace(attempt, outcome=halt.stop.code, detail=halt.stop.detail)
                with self._control.writing() as cursor:
                    self.attempts.add(cursor, attempt)
                return attempt
            attempt = _storable(replace(attempt, message=self.redactor.text(message)), permission)
            with self._control.writing() as cursor:
                attempt = self._sender.announce(cursor, attempt)
            if attempt.outcome != "pending":
                return attempt
            sent = self._sender.send(attempt, target, message, line=line, before_delivery=permission.target)
            attempt = replace(
                sent.attempt, reply=sent.redacted_texts, reply_json=sent.redacted_json, content_withheld=None
            )
            try:
                with self._control.writing() as cursor:
                    self.attempts.update(cursor, _storable(attempt, permission))
            except TryAgain as error:
                # An error would invite a retry, and the agent has acted on the message.
                stop = persistence_failed("outcome", error).stop
                return replace(attempt, outcome=stop.code, detail=stop.detail)
            return attempt

    def capacity(self, project_id: str) -> Capacity:
        settings, now_ns = self._settings, time.time_ns()
        replays = self._replays.counted(project_id, now_ns - HOUR_NS)
        drives = self.attempts.counted(project_id, now_ns - MINUTE_NS)[-settings.drives_per_minute :]
        return Capacity(
            max_turns=settings.max_turns,
            replays_per_hour=settings.replays_per_hour,
            replays_left=max(0, settings.replays_per_hour - len(replays)),
            drives_per_minute=settings.drives_per_minute,
            drives_left=settings.drives_per_minute - len(drives),
            drives_free_in_seconds=[(started_ns + MINUTE_NS - now_ns) / 1e9 for started_ns in drives],
        )

    def obstacle(self, project_id: str, agent: Agent | None) -> Stop | None:
        """What would stop the replay of a sound recording now."""
        now_ns, policy = time.time_ns(), policy_of(self._policies, project_id)
        try:
            if agent:
                self._permission(agent).target()
            require_export(policy, project_id)
        except Halt as halt:
            return halt.stop
        counted = self._replays.counted(project_id, now_ns - HOUR_NS)
        return hourly_limit(self._settings.replays_per_hour, counted, now_ns)

    def without_caused(self, runs: list[Run]) -> list[Run]:
        """A session's runs, less those that our own sends caused in a target that stamps the same key.

        A session of such runs alone is the target's record of a replay, and stays whole.
        """
        caused = self.attempts.own_traces([run.id for run in runs])
        return [run for run in runs if run.id not in caused] or runs

    def caused_runs(
        self, project_id: str, person_ids: Collection[str], session_keys: Collection[str]
    ) -> list[str]:
        """The ids of the runs that targets may have recorded, in any project, while hearing these words."""
        return _trace_ids(
            self.attempts.of_replays(self._replays.ids_of(project_id, person_ids, session_keys))
        )

    def erase(
        self, project_id: str, person_ids: Collection[str], session_keys: Collection[str]
    ) -> tuple[ReplayErasure, list[str]]:
        """Leaves only counters of these people's and sessions' replays, and stops those that are running."""
        with self._control.lock:
            for replay in self._unstored.values():
                theirs = replay.person_id in person_ids or replay.session_key in session_keys
                if theirs and replay.project_id == project_id:
                    self._unstored[replay.id] = replay.anonymous()
            ids = self._replays.ids_of(project_id, person_ids, session_keys)
            for id in self._jobs.keys() & ids:
                self._jobs[id].erase()
            replays = self._replays.find(ReplayFilter(id=ids), len(ids), content=False)
            attempts = self.attempts.of_replays(ids)
            with self._control.writing() as cursor:
                for replay in map(Replay.anonymous, replays):
                    self._replays.update(cursor, replay)
                    for turn in replay.turns:
                        self._replays.update_turn(cursor, replay.id, turn)
                for attempt in attempts:
                    self.attempts.erase(cursor, attempt)
        return ReplayErasure(len(replays), len(attempts)), _trace_ids(attempts)

    def expire(self, cutoff_ns: int) -> int:
        """Takes the content out of older replays and drives, and returns how many had any."""
        with self._control.lock:
            until_ns = min([cutoff_ns, *(job.replay.started_ns for job in self._jobs.values())])
            with self._control.writing() as cursor:
                logs = (self._replays, self.attempts)
                emptied = sum(log.expire(cursor, self._expired_until_ns, until_ns) for log in logs)
            self._expired_until_ns = until_ns
        return emptied

    def _permission(self, agent: Agent) -> Permission:
        return Permission(self.agents, self._policies, agent)

    def _take(self, line: Line) -> None:
        with self._lines_changed:
            if self._closed:
                raise TryAgain("The server is stopping, and sent nothing. Try again when it is back.")
            self._lines.add(line)

    def _release(self, line: Line) -> None:
        with self._lines_changed:
            self._lines.remove(line)
            self._lines_changed.notify_all()

    @contextmanager
    def _line(self) -> Iterator[Line]:
        line = Line()
        self._take(line)
        try:
            yield line
        finally:
            self._release(line)


def _storable(attempt: Attempt, permission: Permission) -> Attempt:
    try:
        permission.store()
    except Halt:
        return attempt.without_content("not_stored")
    return attempt


def _trace_ids(attempts: list[Attempt]) -> list[str]:
    return [attempt.trace_id for attempt in attempts if attempt.trace_id]
