"""Redacts a wrapped server's spans and sends them in the background. No call ever waits for this."""

import logging
import threading
import time
from copy import deepcopy

import msgspec
from msgspec.structs import replace

from spanreel.cli.connection import Api, Target
from spanreel.cli.data_folder import DataFolder, FolderInUse
from spanreel.cli.mcp_recording import ARGUMENTS, RESULT, STRUCTURED_RESULT
from spanreel.model.batch import Batch, Declaration, Span
from spanreel.model.errors import LimitExceeded, SpanreelError
from spanreel.model.printable import printable
from spanreel.model.redactor import Redactor
from spanreel.model.settings import MIB
from spanreel.proto.trace_v1_request import span_request, trace_request

MAX_WAITING_BYTES = 128 * MIB

_REQUEST_BYTES = 8 * MIB
_GATHER_SECONDS = 0.2
"""Most calls end within this, and are then sent once rather than as started and as ended."""
_FOLDER_REST_SECONDS = 2
"""Between two openings of the data folder, so that other commands get their turn."""
_LONGEST_PAUSE_SECONDS = 15
_SERVER_GRACE_SECONDS = 1.5
"""Clients allow two seconds for the exit."""
_FOLDER_GRACE_SECONDS = 30

log = logging.getLogger(__name__)


class Delivery:
    def __init__(self, target: Target, max_waiting_bytes: int = MAX_WAITING_BYTES) -> None:
        self._target, self._max_bytes = target, max_waiting_bytes
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._run: Declaration | None = None
        self._waiting: dict[str, Span] = {}
        """The latest state of each span, until it is stored. The root is always last."""
        self._waiting_bytes = self._lost_calls = 0
        self._said = ""
        self._thread = threading.Thread(target=self._send_all, name="spanreel delivery", daemon=True)
        self._thread.start()

    def submit(self, run: Declaration, spans: list[Span]) -> None:
        with self._changed:
            self._run = run
            for span in spans:
                self._forget(span.id)
                if span.parent_id and self._waiting_bytes + _size(span) > self._max_bytes:
                    span = _without_content(span, "too much was waiting to be sent")
                    if self._waiting_bytes > self._max_bytes * 5 // 4:
                        self._lost_calls += span.end_ns is not None
                        continue
                self._waiting[span.id] = span
                self._waiting_bytes += _size(span)
            self._changed.notify()

    def close(self) -> None:
        self._closing.set()
        with self._changed:
            self._changed.notify()
        self._thread.join(_FOLDER_GRACE_SECONDS if self._opens_folder() else _SERVER_GRACE_SECONDS)
        with self._changed:
            lost = self._lost_calls + sum(span.parent_id is not None for span in self._waiting.values())
        if lost:
            log.warning("%d tool call(s) were not recorded, or not confirmed in time.", lost)

    def _opens_folder(self) -> bool:
        owner = None if self._target.url else DataFolder(self._target.data_dir).owner()
        return not self._target.url and not (owner and owner.url)

    def _send_all(self) -> None:
        # Session and person ids are left for the server, which hashes rather than masks those with a secret.
        redactor, pause = Redactor(keep=("session_key", "person_id")), _GATHER_SECONDS
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                if not self._waiting:
                    return
            last_try = self._closing.wait(pause)
            if self._flush(redactor):
                pause, self._said = _GATHER_SECONDS, ""
                self._closing.wait(_FOLDER_REST_SECONDS if self._opens_folder() else 0)
            elif last_try:
                return
            else:
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _flush(self, redactor: Redactor) -> bool:
        """False if something is left to try again."""
        try:
            with self._target.connect(create=True) as api:
                started = time.monotonic()
                while self._waiting and time.monotonic() - started < _GATHER_SECONDS:
                    self._send_some(api, redactor)
        except SpanreelError as error:
            # A wrong key or config is kept trying too, since it may be put right while the server runs.
            if not isinstance(error, FolderInUse):
                self._say(f"Tool calls go on, and are kept until they can be recorded. {error}")
            return False
        except Exception as error:
            # What could not be redacted is neither sent nor quoted.
            self._say(f"Tool calls go on, but recording them failed with {type(error).__name__}.")
            return False
        return True

    def _send_some(self, api: Api, redactor: Redactor) -> None:
        with self._changed:
            run, spans, size = self._run, [], 0
            for span in self._waiting.values():
                if size > _REQUEST_BYTES and span.parent_id:
                    break
                spans.append(span)
                size += _size(span)
        assert run is not None
        try:
            try:
                _post(api, redactor, run, spans)
            except SpanreelError as error:
                if error.http_status != LimitExceeded.http_status:
                    raise
                self._say(f"Some tool calls are recorded without their long values. {error}")
                _post(api, redactor, run, [_without_content(s, "over the server's limit") for s in spans])
        except SpanreelError as error:
            if error.http_status not in (400, 409, 413):
                raise
            self._say(f"Some tool calls can't be recorded. {error}")
            self._lost_calls += sum(bool(span.parent_id and span.end_ns) for span in spans)
        with self._changed:
            for span in spans:
                if self._waiting.get(span.id) is span:
                    self._forget(span.id)

    def _forget(self, span_id: str) -> None:
        if span := self._waiting.pop(span_id, None):
            self._waiting_bytes -= _size(span)

    def _say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            log.warning("%s", printable(message))


def _post(api: Api, redactor: Redactor, run: Declaration, spans: list[Span]) -> None:
    # Redaction works in place, and the relay still holds the spans of open calls.
    batch = deepcopy(Batch(spans=spans, declarations=[run]))
    redactor.batch(batch)
    body = {**trace_request(batch.declarations[0]), "spans": [span_request(span) for span in batch.spans]}
    headers = {"Content-Type": "application/json", "Prefer": "return=minimal"}
    api.request("POST", "/traces", content=msgspec.json.encode(body), headers=headers, timeout=60)


def _size(span: Span) -> int:
    return 1024 + sum(len(value) for value in span.attributes.values() if isinstance(value, str))


def _without_content(span: Span, why: str) -> Span:
    long = {key: len(span.attributes.get(key, "")) for key in (ARGUMENTS, RESULT, STRUCTURED_RESULT)}
    notes = {key: f"[TRUNCATED: {size:,} characters, {why}]" for key, size in long.items() if size > 1024}
    return replace(span, attributes=span.attributes | notes)
