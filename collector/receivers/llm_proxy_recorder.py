"""Turns captured calls into spans on a thread of its own. Nothing that goes wrong here reaches a caller."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from spanreel.collector.failure import unexpected
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.receivers.llm_proxy_capture import Capture, Copy
from spanreel.collector.receivers.llm_proxy_conversations import Conversations
from spanreel.collector.receivers.llm_proxy_reading import read_call
from spanreel.collector.receivers.llm_proxy_spans import spans_of
from spanreel.model.batch import Batch, Span
from spanreel.model.errors import PartlyRefused, SpanreelError, TryAgain
from spanreel.proto.model_api import ApiFailure

LABEL = "LLM proxy"

_GATHER_SECONDS = 0.01
"""Lets the caller's last chunk leave before this thread competes for the interpreter."""
_RETRY_SECONDS = (0.2, 1, 3, 10, 15)
_STRAGGLER_SECONDS = 0.5
_DRAIN_SECONDS = 30
_BATCH_BYTES = 8 * 1024 * 1024
_FAULT = ApiFailure("proxy_failed", "Spanreel's proxy failed. Its log says where.")


class Recorder:
    def __init__(self, context: ReceiverContext, max_queue_bytes: int, max_state_bytes: int) -> None:
        self._context, self._max_bytes = context, max_queue_bytes
        self._conversations = Conversations(max_state_bytes)
        self._changed = threading.Condition()
        self._queue: list[Capture] = []
        self._held_bytes = self._open_calls = 0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._record_all, name=f"{LABEL} recorder", daemon=True)

    def start(self) -> None:
        meter, receiver = self._context.meter, self._context.id
        meter.gauge("llm_proxy_queue_bytes", lambda: self._held_bytes, receiver=receiver)
        meter.gauge("llm_proxy_open_calls", lambda: self._open_calls, receiver=receiver)
        self._thread.start()

    def close(self) -> None:
        """Stores what is waiting, and the calls that the closing of the listener has just cut off."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open_calls, _STRAGGLER_SECONDS)
            self._closed.set()
            self._changed.notify_all()
        self._thread.join(_DRAIN_SECONDS)

    @contextmanager
    def copy(self, capture: Capture | None) -> Iterator[Copy]:
        """The capture is submitted by the end of the block."""
        copy = Copy(capture, self)
        with self._changed:
            self._open_calls += 1
        try:
            yield copy
            copy.finish()
        finally:
            copy.finish(_FAULT)
            with self._changed:
                self._open_calls -= 1
                self._changed.notify_all()

    def grow(self, capture: Capture, size: int) -> bool:
        with self._changed:
            if self._held_bytes + size <= self._max_bytes:
                self._held_bytes += size
                capture.held_bytes += size
                return True
            self._held_bytes -= capture.held_bytes
        capture.request.clear()
        capture.answer.clear()
        setting = f"receivers.{self._context.id}.max_queue_bytes"
        self._lost(capture, TryAgain(f"There is no room for its copy. Check the store, or raise {setting}."))
        return False

    def submit(self, capture: Capture) -> None:
        if self.grow(capture, sum(map(len, capture.headers.values())) + 1024):
            with self._changed:
                self._queue.append(capture)
                self._changed.notify_all()

    def _record_all(self) -> None:
        while captures := self._next_captures():
            built = [(capture, spans) for capture in captures if (spans := self._spans(capture))]
            if built:
                self._store(built)
            with self._changed:
                self._held_bytes -= sum(capture.held_bytes for capture in captures)

    def _next_captures(self) -> list[Capture]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed.is_set())
        time.sleep(_GATHER_SECONDS)
        with self._changed:
            count = size = 0
            while count < len(self._queue) and size < _BATCH_BYTES:
                count, size = count + 1, size + self._queue[count].held_bytes
            captures, self._queue = self._queue[:count], self._queue[count:]
        return captures

    def _spans(self, capture: Capture) -> list[Span]:
        try:
            call = read_call(capture, self._context.limits)
            if call.unread:
                notice = f"A call was recorded without all of its content. {call.unread}"
                self._context.meter.refused(LABEL, "not_kept", notice, capture.project_id)
            return spans_of(call, self._conversations.place(call))
        except Exception as error:
            self._lost(capture, unexpected(error, LABEL))
            return []

    def _store(self, built: list[tuple[Capture, list[Span]]]) -> None:
        spans = [span for _, of_call in built for span in of_call]
        error = self._deliver(spans)
        if error is None or isinstance(error, PartlyRefused):
            refused = error.spans if error else 0
            self._context.meter.count("accepted_spans", len(spans) - refused, source=LABEL)
            if error:
                self._lost(built[0][0], error)
        elif len(built) > 1 and not isinstance(error, TryAgain):
            # One call that can't be stored must not take the others with it.
            for each in built:
                self._store([each])
        else:
            for capture, _ in built:
                self._lost(capture, error)

    def _deliver(self, spans: list[Span]) -> SpanreelError | None:
        pauses = list(_RETRY_SECONDS)
        while True:
            try:
                self._context.consumer.consume(Batch(spans=list(spans)))
                return None
            except Exception as raised:
                error = raised if isinstance(raised, SpanreelError) else unexpected(raised, LABEL)
            if not isinstance(error, TryAgain) or not pauses or self._closed.is_set():
                return error
            self._closed.wait(pauses.pop(0))

    def _lost(self, capture: Capture, error: SpanreelError) -> None:
        meter = self._context.meter
        meter.count("llm_proxy_recording_failures", code=error.code)
        meter.refused(
            LABEL, error.code, f"A call was passed on but not recorded. {error}", capture.project_id
        )
