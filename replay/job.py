"""One replay, from its confirmation to its end. Each step is stored before the next one begins."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from spanreel.collector.config import ReplaySettings
from spanreel.collector.failure import unexpected
from spanreel.model.errors import SpanreelError
from spanreel.model.redactor import Redactor
from spanreel.model.replay import STOP_REASONS, Replay, ReplayTurn, Stage, Stop
from spanreel.replay import turns
from spanreel.replay.permission import Halt, Permission
from spanreel.replay.recording import RecordedTurn, Recording
from spanreel.replay.sending import INTERRUPTED, Line, Sender, Sent, new_attempt, stop_of
from spanreel.storage.agents import Registration
from spanreel.storage.attempts import AttemptLog
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.database import Cursor
from spanreel.storage.replays import ReplayLog

log = logging.getLogger(__name__)

HOUR_NS = 3600 * 10**9

_ERASED = Stop("person_erased", "The person was erased, so no more of their words were sent or kept.")


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What every replay works with."""

    settings: ReplaySettings
    control: ControlStore
    replays: ReplayLog
    attempts: AttemptLog
    sender: Sender
    redactor: Redactor


def hourly_limit(limit: int, counted: list[int], now_ns: int) -> Stop | None:
    if len(counted) < limit:
        return None
    minutes = math.ceil((counted[-limit] + HOUR_NS - now_ns) / 60e9)
    return Stop(
        "replay_rate_limited",
        f"The project has started its {limit} replays for this hour. "
        f"Try again in {minutes} min, or raise replay.replays_per_hour.",
    )


class Job:
    def __init__(self, parts: Parts, permission: Permission, replay: Replay, key_sha256: str | None) -> None:
        self._parts, self._permission, self._key_sha256 = parts, permission, key_sha256
        self._has_row = self._erased = False
        self.replay = replay
        """Changed only under the control store's lock, which an erasure holds too."""
        self.unstored = False
        """Whether the store lacks the ending that `replay` has."""
        self.line = Line()
        self.ended = threading.Event()

    def erase(self) -> None:
        """The caller holds the control store's lock, and empties the rows."""
        self._erased = True
        self.replay = self.replay.anonymous()
        self.line.cut()

    def admit(self, confirmed: bool) -> bool:
        """The quick steps, which come before the session is read. False if the replay has ended."""
        with self._ending_on_halt():
            if not confirmed:
                raise Halt(
                    "confirmation_required",
                    "A replay sends a real person's words to the agent. "
                    "Confirm it with confirm_real_person_content_export: true on the request.",
                )
            self._permission.target()
            self._permission.store()
            with self._writing("start") as cursor:
                self._parts.replays.add(cursor, self.replay, self._key_sha256)
            self._has_row = True
            self._take_from_limit()
            return True
        return False

    def run(self, verify: Callable[[], Recording]) -> None:
        with self._ending_on_halt():
            recording = verify()
            self._advance("prepare", turns_total=recording.turns_total, person_id=recording.person_id)
            if recording.stop_code:
                raise Halt(recording.stop_code, recording.stop_detail or "")
            conversation = None
            for recorded in recording.turns:
                try:
                    conversation = self._play(recorded, conversation)
                except Halt as halt:
                    raise Halt(halt.stop.code, f"Turn {recorded.index + 1}: {halt.stop.detail}") from None
            self._advance("complete", status="COMPLETED", ended_ns=time.time_ns())

    def _advance(self, stage: Stage, **fields: Any) -> None:
        with self._parts.control.lock:
            with self._writing(stage) as cursor:
                self._require_person()
                self._parts.replays.update(cursor, replace(self.replay, **fields))
            self._set(**fields)

    def _take_from_limit(self) -> None:
        replays, now_ns = self._parts.replays, self.replay.started_ns
        with self._writing("limit") as cursor:
            counted = replays.counted(self.replay.project_id, now_ns - HOUR_NS, cursor)
            if stop := hourly_limit(self._parts.settings.replays_per_hour, counted, now_ns):
                raise Halt(stop.code, stop.detail)
            replays.count(cursor, self.replay.id)

    def _play(self, recorded: RecordedTurn, conversation: Any) -> Any:
        parts, redact = self._parts, self._parts.redactor.text
        turn = replace(
            turns.unsent(recorded),
            user_text=redact(recorded.user_text),
            original_response=list(map(redact, recorded.original_response)),
        )
        try:
            target = self._allowed()
        except Halt as halt:
            if halt.stop.code == "content_export_denied":
                with self._writing("presend") as cursor:
                    self._require_line()
                    parts.replays.add_turn(cursor, self.replay.id, turn)
                self._show(turn)
            raise
        with parts.control.lock:
            with self._writing("presend") as cursor:
                self._require_line()
                attempt = parts.sender.announce(cursor, new_attempt(target.agent, self.replay.id))
                turn = replace(turn, drive_attempt_id=attempt.id, replay_trace_id=attempt.trace_id)
                parts.replays.add_turn(cursor, self.replay.id, turn)
            self._show(turn)
        if attempt.outcome != "pending":
            stop = stop_of(attempt.outcome, attempt.detail)
            raise Halt(stop.code, stop.detail)
        sent = parts.sender.send(
            attempt,
            target,
            recorded.user_text,
            conversation=conversation,
            line=self.line,
            before_delivery=self._allowed,
        )
        turn = replace(turn, sent=sent.attempt.sent)
        self._show(turn)  # It has left, whether or not that can be stored.
        with self._writing("outcome") as cursor:
            (parts.attempts.erase if self._erased else parts.attempts.update)(cursor, sent.attempt)
            parts.replays.update_turn(cursor, self.replay.id, self.replay.turns[-1])
        self._keep_reply(turn, recorded, sent)
        return sent.reply.conversation

    def _keep_reply(self, turn: ReplayTurn, recorded: RecordedTurn, sent: Sent) -> None:
        """A reply that failed is kept too, uncompared, since it usually says why."""
        if not sent.stop or sent.redacted_json:
            self._permission.store()
            turn = replace(turn, replay_response=sent.redacted_texts, replay_reply_json=sent.redacted_json)
            if not sent.stop:
                turn = turns.compared(turn, recorded.original_response, sent.reply.texts)
            with self._writing("comparison") as cursor:
                self._require_person()
                self._parts.replays.update_turn(cursor, self.replay.id, turn)
            self._show(turn)
        if sent.stop:
            raise Halt(sent.stop.code, sent.stop.detail)

    def _allowed(self) -> Registration:
        target = self._permission.target()
        self._permission.export()
        return target

    def _require_person(self) -> None:
        if self._erased:
            raise Halt(_ERASED.code, _ERASED.detail)

    def _require_line(self) -> None:
        if self.line.is_cut:
            raise Halt(INTERRUPTED, "")

    def _set(self, **fields: Any) -> None:
        with self._parts.control.lock:
            replay = replace(self.replay, **fields)
            self.replay = replay.anonymous() if self._erased else replay

    def _show(self, turn: ReplayTurn) -> None:
        self._set(turns=[*self.replay.turns[: turn.index], turn])

    @contextmanager
    def _writing(self, stage: Stage) -> Iterator[Cursor]:
        try:
            with self._parts.control.writing() as cursor:
                yield cursor
        except Halt:
            raise
        except Exception as error:
            raise persistence_failed(stage, error) from None

    @contextmanager
    def _ending_on_halt(self) -> Iterator[None]:
        try:
            yield
        except Halt as halt:
            self.stop(halt.stop)
        except Exception as error:
            self.stop(Stop("internal_error", str(unexpected(error, "A replay"))))

    def stop(self, stop: Stop) -> None:
        with self._parts.control.lock:
            stop = _ERASED if self._erased else stop
            if stop.code == INTERRUPTED:
                return
            self._mark(stop)
            try:
                self._store_ending()
            except Halt as halt:
                if not _is_persistence(stop):
                    self._mark(Stop(halt.stop.code, f"{halt.stop.detail} It had ended with {stop.code}."))
                self.unstored = True
                with suppress(Halt):
                    self._store_ending()
                    self.unstored = False

    def _mark(self, stop: Stop) -> None:
        self.replay = replace(self.replay.stopped(stop), ended_ns=time.time_ns())
        if _is_persistence(stop):
            # What left is a fact, but a result that could not be stored vouches for no check.
            unproven = [replace(t, comparison=None, first_difference_byte=None) for t in self.replay.turns]
            self._set(turns=unproven)

    def _store_ending(self) -> None:
        replays = self._parts.replays
        with self._writing("terminal") as cursor:
            if self._has_row:
                replays.update(cursor, self.replay)
            else:
                replays.add(cursor, self.replay, self._key_sha256)
            if not self.replay.turns_compared:
                for turn in self.replay.turns:
                    replays.update_turn(cursor, self.replay.id, turn)


def persistence_failed(stage: Stage, error: Exception) -> Halt:
    known = error if isinstance(error, SpanreelError) else unexpected(error, "Storing a replay")
    log.error("A replay could not be stored at the stage %s: %s", stage, known)
    code = f"persistence_{stage}_failed"
    return Halt(code, f"{STOP_REASONS[code]} Nothing more was sent. Check the server's disk and log.")


def _is_persistence(stop: Stop) -> bool:
    return stop.code.startswith("persistence_")
