"""Spreads a busy pipeline over the machine's cores, which threads can't do under the interpreter lock.

Workers are only a faster way to the same result. They start when requests begin to queue or an import is
large, and end when the load does. A task that none can take, for whatever reason, is done in this process.
"""

import logging
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from spanreel.collector.pipeline import Pipeline, try_all
from spanreel.collector.worker import (
    Bench,
    Counts,
    Decode,
    Done,
    Outcome,
    Recipe,
    Task,
    ingest,
    receive,
    send,
)
from spanreel.model.batch import Batch
from spanreel.model.component import Context, Exporter, Meter, TwoStepExporter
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
_PROGRAM = (
    # Starting makes many objects and no garbage. The worker turns collection on again after its first task.
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; "
    "from spanreel.collector.worker import main; main()"
)
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""They save a worker 3% of its time. glibc reads this only as a process starts."""
_NOTHING = pickle.dumps(bool)


class _Worker:
    def __init__(self, recipe: bytes) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            # In a process group of its own, Ctrl-C reaches only the server, which then drains with its help.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path],
                stdin=theirs.fileno(),
                env=_HUGE_PAGES | dict(os.environ),
                process_group=0,
            )
        self._recipe = recipe

    def run(self, task: bytes) -> Done[Any] | None:
        if self._recipe:
            send(self._channel, self._recipe)
            self._recipe = b""
        send(self._channel, task)
        done: Done[Any] | None = pickle.loads(receive(self._channel))
        return done

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._channel.close()
        self.kill()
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
        self._starting: set[_Worker] = set()
        self._queue: deque[object] = deque()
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
        return Recipe(context, list(filter(None, replicas)), self.bench().encoders)

    def bench(self) -> Bench:
        """For doing a task in this process."""
        exporters = self._pipeline.exporters
        encoders = [e.encoder() if isinstance(e, TwoStepExporter) else _as_it_is for e in exporters]
        return Bench(self._pipeline.process, encoders)

    def prepare(self, decode: Decode, body: bytes) -> Outcome | None:
        """Has a worker decode and process a request. None leaves that to the caller."""
        if not self._most or not _SMALLEST_BYTES <= len(body) <= _LARGEST_BYTES:
            return None
        gate = self._pipeline.gate
        task = partial(ingest, decode, body, gate.projects_without_content())
        done = self._try(task, len(body), rehearse=True)
        if not done or (gate.erased and gate.erased(done.result.run_keys)):
            return None
        return done.result._replace(counts=done.counts)

    def deliver(self, outcome: Outcome) -> None:
        self.count(outcome.counts)
        self.export(outcome.encoded)

    def count(self, counts: Counts) -> None:
        for name, amount, labels in counts:
            self._context.meter.count(name, amount, **labels)

    def export(self, *encoded: list[Any]) -> None:
        """Takes what a bench has encoded of one batch, or of several in order."""
        by_exporter = zip(*filter(None, encoded), strict=True)
        pairs = zip(self._pipeline.exporters, by_exporter, strict=False)
        try_all(partial(_deliver, exporter, list(several)) for exporter, several in pairs)

    def ahead[K, T](
        self, items: Iterable[K], task_of: Callable[[K], Task[T] | None], size_of: Callable[[K], int]
    ) -> Iterator[tuple[K, Done[T] | None]]:
        """Gives the items in order, while workers do the next few. None leaves a task to the caller.

        An error in getting an item is raised only after the items before it have been given.
        """
        waiting: deque[tuple[K, Future[Done[T] | None] | None]] = deque()

        def results(keeping: int) -> Iterator[tuple[K, Done[T] | None]]:
            while waiting and (len(waiting) > keeping or not waiting[0][1]):
                item, future = waiting.popleft()
                yield item, future.result() if future else None

        threads, total = ThreadPoolExecutor(self._most or 1, "worker"), 0
        try:
            for item in items:
                size = size_of(item)
                task = task_of(item) if self._most and size >= _SMALLEST_BYTES else None
                # The whole job so far counts as load, so that workers start however slowly it goes.
                total += size
                waiting.append((item, threads.submit(self._try, task, total) if task else None))
                yield from results(2 * self._ready)
        except Exception:
            yield from results(0)
            raise
        else:
            yield from results(0)
        finally:
            threads.shutdown(cancel_futures=True)

    def _try[T](self, task: Task[T], size: int, rehearse: bool = False) -> Done[T] | None:
        worker = self._take(size, task if rehearse else None)
        if worker is None:
            return None
        try:
            return worker.run(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        except OSError:
            log.warning("An ingest worker ended unexpectedly. Ingest goes on without it.")
            worker.close()
            worker = None
            return None
        finally:
            with self._change:
                if worker:
                    self._idle.append(worker)
                else:
                    self._ready -= 1
                self._change.notify_all()

    def _take(self, size: int, rehearsal: Task[Any] | None) -> _Worker | None:
        with self._change:
            self._last_used = now = time.monotonic()
            if now - self._window_start > 1:
                self._window_start, self._window_bytes = now, 0
            self._window_bytes += size
            if self._window_bytes > _BUSY_BYTES and not self._manager and not self._closed:
                first = pickle.dumps(rehearsal) if rehearsal else _NOTHING
                self._manager = threading.Thread(target=self._manage, args=(first,), daemon=True)
                self._manager.start()
            # In turn, or under a steady queue some would wait in vain and then take the server's own time.
            self._queue.append(me := object())
            self._change.wait_for(
                lambda: not self._ready or (self._idle and self._queue[0] is me), _WAIT_SECONDS
            )
            self._queue.remove(me)
            worker = self._idle.pop() if self._idle else None
            if self._idle:
                self._change.notify_all()
            return worker

    def _start(self, recipe: bytes, first_task: bytes) -> None:
        worker = None
        try:
            with self._change:
                if self._closed:
                    return
                self._starting.add(worker := _Worker(recipe))
            worker.run(first_task)
        except OSError as error:
            if not self._closed:
                log.warning("An ingest worker could not start (%s). Ingest goes on without it.", error)
            if worker:
                worker.close()
            return
        with self._change:
            self._starting.discard(worker)
            self._idle.append(worker)
            self._ready += 1
            self._change.notify_all()

    def _manage(self, first_task: bytes) -> None:
        """One life of the workers. Each rehearses a real request, so that no sender waits for its start."""
        recipe = self._recipe()
        if recipe is None:
            self._most = 0
            return
        start = partial(self._start, pickle.dumps(recipe), first_task)
        starts = [threading.Thread(target=start, daemon=True) for _ in range(self._most)]
        # Senders need a core meanwhile, whereas a long job wants every worker as soon as can be.
        for thread in starts:
            thread.start()
            thread.join(0 if first_task is _NOTHING else None)
        for thread in starts:
            thread.join()
        del first_task, start, starts
        with self._change:
            self._starting.clear()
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
            # A command whose import was over sooner than their start must not wait for it.
            for worker in self._starting:
                worker.kill()
            self._change.notify_all()
        if manager:
            manager.join(1)


def _deliver(exporter: Exporter, several: list[Any]) -> None:
    if isinstance(exporter, TwoStepExporter):
        exporter.deliver_all(several)
    else:
        for batch in several:
            exporter.export(batch)


def _as_it_is(batch: Batch) -> Batch:
    return batch
