"""Sends one message. A drive and a replay's turn both take this path."""

import base64
import math
import queue
import secrets
import ssl
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spanreel.collector import registry
from spanreel.collector.config import ReplaySettings
from spanreel.collector.failure import unexpected
from spanreel.collector.yaml_file import convert
from spanreel.model.conventions.reasoning import answer_parts, without_reasoning
from spanreel.model.errors import ConfigError
from spanreel.model.redactor import Redactor
from spanreel.model.replay import Agent, Attempt, Stop
from spanreel.replay.channel import HttpChannel, timed_out
from spanreel.replay.driver import Driver, Reply, SendFailed
from spanreel.replay.permission import Halt
from spanreel.storage.agents import Registration
from spanreel.storage.attempts import AttemptLog
from spanreel.storage.duckdb.database import Cursor

MINUTE_NS = 60 * 10**9
INTERRUPTED = "interrupted"

_SHORTEST_MASKED_CREDENTIAL = 6
"""Masking a shorter one would mangle ordinary words."""


class Sent(Struct, frozen=True):
    attempt: Attempt
    """With its outcome, and no content."""
    stop: Stop | None
    reply: Reply
    """As received. It is never stored or shown."""
    redacted_texts: list[str]
    redacted_json: str


class Line:
    """Lets another thread end the send that is in progress, and all that would follow it."""

    def __init__(self) -> None:
        self.is_cut = False
        self.on_cut: Callable[[], object] = lambda: None

    def cut(self) -> None:
        self.is_cut = True
        self.on_cut()


def driver_of(agent: Agent) -> Driver:
    """Raises `ConfigError` for an unknown driver, or a config that it does not take."""
    plugin = registry.plugin("drivers", agent.driver)
    driver: Driver = plugin(convert(agent.driver_config, plugin.Config, "driver_config"))
    return driver


def new_attempt(agent: Agent, replay_id: str | None = None) -> Attempt:
    return Attempt(
        id=f"att_{secrets.token_hex(12)}",
        project_id=agent.project_id,
        asset_id=agent.id,
        replay_id=replay_id,
        started_ns=time.time_ns(),
    )


class Sender:
    def __init__(self, settings: ReplaySettings, attempts: AttemptLog, redactor: Redactor) -> None:
        self._settings, self._attempts, self._redactor = settings, attempts, redactor

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    def announce(self, cursor: Cursor, attempt: Attempt) -> Attempt:
        """Records that a send is about to happen. Unless the answer is `pending`, it must not."""
        limit = self._settings.drives_per_minute
        counted = self._attempts.counted(attempt.project_id, attempt.started_ns - MINUTE_NS, cursor)
        if len(counted) < limit:
            attempt = replace(attempt, trace_id=secrets.token_hex(16))
        else:
            wait = math.ceil((counted[-limit] + MINUTE_NS - attempt.started_ns) / 1e9)
            detail = (
                f"The project has sent its {limit} messages for this minute. "
                f"Try again in {wait} s, or raise replay.drives_per_minute."
            )
            attempt = replace(attempt, outcome="rate_limited", detail=detail)
        self._attempts.add(cursor, attempt)
        return attempt

    def send(
        self,
        attempt: Attempt,
        target: Registration,
        text: str,
        *,
        conversation: Any = None,
        line: Line,
        before_delivery: Callable[[], object],
    ) -> Sent:
        """`before_delivery` may raise `Halt`: permission can end while the agent is being reached."""
        started = time.monotonic()
        channel = HttpChannel(
            target,
            text,
            traceparent=f"00-{attempt.trace_id}-{secrets.token_hex(8)}-01",
            tls=self._tls,
            timeout=self._settings.deadline_seconds,
            max_reply_bytes=self._settings.max_reply_bytes,
            before_delivery=before_delivery,
        )
        result = self._within_deadline(
            channel, line, lambda: _reply(target.agent, channel, text, conversation)
        )
        if isinstance(result, Reply):
            outcome, stop, reply = "ok", None, result
        elif isinstance(result, SendFailed):
            outcome, reply = result.outcome, Reply([], result.document)
            stop = stop_of(outcome, self._redacted(result.detail, target))
        else:
            outcome, stop, reply = result.stop.code, result.stop, Reply([])
        attempt = replace(
            attempt,
            outcome=outcome,
            detail=stop.detail if stop else None,
            sent=channel.request_sha256 is not None,
            request_sha256=channel.request_sha256,
            http_status=channel.http_status,
            duration_ms=round((time.monotonic() - started) * 1000),
        )
        texts = [self._redacted(part, target) for part in reply.texts]
        return Sent(attempt, stop, reply, texts, self._redacted_json(reply, target))

    def _within_deadline(
        self, channel: HttpChannel, line: Line, work: Callable[[], Reply]
    ) -> Reply | SendFailed | Halt:
        """The driver has a thread of its own, so the deadline holds whatever it or a resolver waits for."""
        results: queue.SimpleQueue[Reply | SendFailed | Halt] = queue.SimpleQueue()

        def run() -> None:
            try:
                results.put(work())
            except (SendFailed, Halt) as error:
                results.put(error)
            except Exception as error:
                unexpected(error, "The replay driver")
                detail = f"The driver failed with {type(error).__name__}. The server's log says where."
                results.put(SendFailed("protocol_error", detail))
            finally:
                channel.close()

        def interrupt() -> None:
            results.put(Halt(INTERRUPTED, "The send was cut short by a shutdown or an erasure."))
            channel.cut()

        line.on_cut = interrupt
        if line.is_cut:
            interrupt()
        threading.Thread(target=run, name="driver", daemon=True).start()
        try:
            return results.get(timeout=self._settings.deadline_seconds)
        except queue.Empty:
            return timed_out(self._settings.deadline_seconds)
        finally:
            channel.cut()

    def _redacted(self, text: str, target: Registration) -> str:
        return self._redactor.text(_without(text, target.credential))

    def _redacted_json(self, reply: Reply, target: Registration) -> str:
        if reply.document is None:
            return ""
        text = msgspec.json.encode(self._redactor.value(without_reasoning(reply.document))).decode()
        as_written = target.credential and msgspec.json.encode(target.credential).decode()[1:-1]
        return base64.b64encode(_without(text, as_written).encode()).decode()


def stop_of(outcome: str, detail: str | None) -> Stop:
    return Stop(
        "agent_reply_incomplete" if outcome == "reply_incomplete" else f"driver_{outcome}", detail or ""
    )


def _reply(agent: Agent, channel: HttpChannel, text: str, conversation: Any) -> Reply:
    try:
        driver = driver_of(agent)
    except ConfigError as error:
        raise SendFailed("protocol_error", f"The agent's driver can't be used: {error}") from None
    reply = driver.send(channel, text, conversation)
    if channel.request_sha256 is None:
        raise SendFailed(
            "protocol_error", "The driver replied without delivering the message. Mend the driver."
        )
    texts = answer_parts(msgspec.convert(reply.texts, list[str]))
    # What can't be written as JSON fails here, as the driver's fault, so that the outcome is still stored.
    msgspec.json.encode([texts, reply.document])
    if not any(texts):
        raise SendFailed(
            "reply_incomplete", "The agent's reply has no text. See its log.", document=reply.document
        )
    return Reply(texts, reply.document, reply.conversation)


def _without(text: str, credential: str | None) -> str:
    """An agent may echo the request's headers, and no rule knows this secret."""
    if credential and len(credential) >= _SHORTEST_MASKED_CREDENTIAL:
        return text.replace(credential, "[REDACTED:credential]")
    return text
