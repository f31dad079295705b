"""The copy of a call that is taken as it passes. It costs the caller a list append for each chunk."""

import re
import time
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from spanreel.collector.receivers.llm_proxy_upstream import Upstream
from spanreel.proto.model_api import ApiFailure, ModelApi

# JSON escapes its line breaks, so the model's own words can't pass for this.
_LAST_EVENT = re.compile(
    rb'\n(?:data: ?\[DONE\]|(?:event: ?|data: ?\{"type": ?")'
    rb"(?:message_stop|error|response\.(?:completed|incomplete|failed))\b)"
).search
_TAIL_BYTES = 48
_CHUNK_OVERHEAD = 128


class Capture(Struct, kw_only=True):
    """One call, as it was on the wire. It holds credentials, and never leaves memory."""

    api: ModelApi
    upstream: Upstream
    project_id: str
    session_key: str
    person_id: str
    connection: tuple[str, str]
    headers: Mapping[str, str]
    query: str
    start_ns: int
    end_ns: int = 0
    request: list[bytes] = []
    status: int | None = None
    answer_headers: Mapping[str, str] = {}
    answer: list[tuple[int, bytes]] = []
    """Each chunk, with the time it arrived."""
    failure: ApiFailure | None = None
    """What cut the call short."""
    held_bytes: int = 0


class Shelf(Protocol):
    """Where captures go. It bounds their bytes."""

    def grow(self, capture: Capture, size: int) -> bool:
        """False gives the capture up for good."""

    def submit(self, capture: Capture) -> None: ...


class Copy:
    """Fills a capture, and does nothing once there is none."""

    def __init__(self, capture: Capture | None, shelf: Shelf) -> None:
        self._capture, self._shelf = capture, shelf
        self._bytes_left: int | None = None
        self._tail = b"\n"
        self._ending = False

    @property
    def active(self) -> bool:
        return self._capture is not None

    def add_request(self, piece: bytes) -> None:
        if capture := self._with_room(piece):
            capture.request.append(piece)

    def begin_answer(self, status: int, headers: Mapping[str, str]) -> None:
        if self._capture:
            self._capture.status, self._capture.answer_headers = status, headers
            if headers.get("content-length", "").isdecimal() and "transfer-encoding" not in headers:
                self._bytes_left = int(headers["content-length"])
            if self._bytes_left == 0:
                self.finish()

    def add_answer(self, chunk: bytes) -> None:
        """Finishes before the client gets the end, so that a call is always recorded ahead of its sequel."""
        if not (capture := self._with_room(chunk)):
            return
        capture.answer.append((time.time_ns(), chunk))
        if self._bytes_left is not None:
            self._bytes_left -= len(chunk)
            ended = self._bytes_left <= 0
        else:
            recent = self._tail + chunk
            self._tail = recent[-_TAIL_BYTES:]
            self._ending = self._ending or bool(_LAST_EVENT(recent))
            ended = self._ending and recent.endswith((b"\n\n", b"\r\n\r\n"))
        if ended:
            self.finish()

    def finish(self, failure: ApiFailure | None = None) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture.end_ns, capture.failure = max(time.time_ns(), capture.start_ns + 1), failure
            self._shelf.submit(capture)

    def _with_room(self, piece: bytes) -> Capture | None:
        if self._capture and not self._shelf.grow(self._capture, len(piece) + _CHUNK_OVERHEAD):
            self._capture = None
        return self._capture
