"""Spreads a busy pipeline over the machine's cores, which threads can't do under the interpreter lock.

Workers are only a faster way to the same result. They start when requests begin to queue and end when the
load does, and a request that none can take, for whatever reason, goes through the pipeline in this process.
"""

import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial

from spanreel.collector.pipeline import Pipeline, try_all
from spanreel.collector.worker import Decode, Job, Outcome, Recipe, receive, send
from spanreel.model.component import Context, Meter, TwoStepExporter
from spanreel.model.settings import MIB

log = logging.getLogger(__name__)

_SMALLEST_BYTES = 64 * 1024
"""Below it, the round trip costs more than it saves."""
_LARGEST_BYTES = 8 * MIB
"""Above it, a second copy of the request would cost too much memory."""
_BUSY_BYTES = 4 * MIB
"""Workers start once this much has arrived within a second."""
_IDLE_SECONDS = 60
_WAIT_SECONDS = 2
_MOST_BY_DEFAULT = 4
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from spanreel.collector.worker import main; main()"


class _Worker:
    def __init__(self, recipe: bytes) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            # In a process group of its own, Ctrl-C reaches only the server, which then drains with its help.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path], stdin=theirs.fileno(), process_group=0
            )
        self._recipe = recipe

    def run(self, job: bytes, body: bytes) -> Outcome | None:
        if self._recipe:
            send(self._channel, self._recipe)
            self._recipe = b""
        send(self._channel, job)
        send(self._channel, body)
        outcome: Outcome | None = pickle.loads(receive(self._channel))
        return outcome

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


class Workers:
    def __init__(self, pipeline: Pipeline, context: Context, most: int | None) -> None:
        """By default there is a worker for each core, up to four, and none on one core or on Windows."""
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        default = min(cores, _MOST_BY_DEFAULT) if cores > 1 else 0
        self._most = (default if most is None else most) if os.name == "posix" else 0
        self._pipeline, self._context = pipeline, context
        self._change = threading.Condition()
        self._idle: list[_Worker] = []
        self._ready = 0
        self._manager: threading.Thread | None = None
        self._closed = False
        self._last_used = self._window_start = 0.0
        self._window_bytes = 0

    def _recipe(self) -> Recipe | None:
        """None when some component can work only in the server's own process."""
        replicas = [processor.replica() for processor in self._pipeline.processors]
        exporters = [e for e in self._pipeline.exporters if isinstance(e, TwoStepExporter)]
        if None in replicas or len(exporters) < len(self._pipeline.exporters):
            return None
        context = replace(self._context, meter=Meter())
        return Recipe(context, list(filter(None, replicas)), [exporter.encoder() for exporter in exporters])

    def prepare(self, decode: Decode, body: bytes) -> Outcome | None:
        """Has a worker decode and process a request. None leaves that to the caller."""
        if not self._most or not _SMALLEST_BYTES <= len(body) <= _LARGEST_BYTES:
            return None
        gate = self._pipeline.gate
        job = pickle.dumps(Job(decode, gate.projects_without_content()))
        worker = self._take(job, body)
        outcome = worker and self._run(worker, job, body)
        return None if not outcome or (gate.erased and gate.erased(outcome.run_keys)) else outcome

    def deliver(self, outcome: Outcome) -> None:
        for name, amount, labels in outcome.counts:
            self._context.meter.count(name, amount, **labels)
        exporters = [e for e in self._pipeline.exporters if isinstance(e, TwoStepExporter)]
        try_all(partial(e.deliver, encoded) for e, encoded in zip(exporters, outcome.encoded, strict=False))

    def _take(self, job: bytes, body: bytes) -> _Worker | None:
        with self._change:
            self._last_used = now = time.monotonic()
            if now - self._window_start > 1:
                self._window_start, self._window_bytes = now, 0
            self._window_bytes += len(body)
            if self._window_bytes > _BUSY_BYTES and not self._manager and not self._closed:
                self._manager = threading.Thread(target=self._manage, args=(job, body), daemon=True)
                self._manager.start()
            self._change.wait_for(lambda: self._idle or not self._ready, _WAIT_SECONDS)
            return self._idle.pop() if self._idle else None

    def _run(self, worker: _Worker, job: bytes, body: bytes) -> Outcome | None:
        try:
            outcome = worker.run(job, body)
        except OSError:
            log.warning("An ingest worker ended unexpectedly. Ingest goes on without it.")
            worker.close()
            with self._change:
                self._ready -= 1
                self._change.notify_all()
            return None
        with self._change:
            self._idle.append(worker)
            self._change.notify_all()
        return outcome

    def _manage(self, job: bytes, body: bytes) -> None:
        """One life of the workers. Each rehearses a real request, so that no sender waits for its start."""
        recipe = self._recipe()
        if recipe is None:
            self._most = 0
            return
        try:
            for _ in range(self._most):
                if self._closed:
                    break
                worker = _Worker(pickle.dumps(recipe))
                try:
                    worker.run(job, body)
                except OSError:
                    worker.close()
                    raise
                with self._change:
                    self._idle.append(worker)
                    self._ready += 1
                    self._change.notify_all()
        except OSError as error:
            log.warning("An ingest worker could not start (%s). Ingest goes on without it.", error)
        del job, body
        with self._change:
            while not self._closed and time.monotonic() - self._last_used < _IDLE_SECONDS:
                self._change.wait_for(lambda: self._closed, _IDLE_SECONDS / 4)
            self._change.wait_for(lambda: len(self._idle) == self._ready, _WAIT_SECONDS)
            leaving, self._idle = self._idle, []
            self._ready -= len(leaving)
            self._manager = None
            self._change.notify_all()
        for worker in leaving:
            worker.close()

    def close(self) -> None:
        with self._change:
            self._closed, manager = True, self._manager
            self._change.notify_all()
        if manager:
            manager.join(1)
