"""A process that does the CPU's share of a pipeline: from a request's bytes to what its exporters deliver."""

import os
import pickle
import socket
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from spanreel.collector.gate import Gate
from spanreel.collector.heap import tune_allocator, tune_collector
from spanreel.collector.pipeline import Pipeline
from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Context, Meter, Processor
from spanreel.model.conventions.reader import FactReader

Decode = Callable[[bytes], tuple[Batch, int, str]]
"""Gives the batch, how many records were rejected, and why."""

_LENGTH_BYTES = 8
_NICENESS = 5
"""Commits and reads happen in the server, so it gets a core first."""


class Recipe(NamedTuple):
    context: Context
    processors: list[Callable[[Context], Processor]]
    encoders: list[Callable[[Batch], Any]]


class Job(NamedTuple):
    decode: Decode
    projects_without_content: Collection[str]


class Outcome(NamedTuple):
    spans: int
    rejected: int
    message: str
    projects: frozenset[str]
    """As the sender named them."""
    run_keys: set[RunKey]
    encoded: list[Any]
    """One for each exporter, or none if nothing is left of the batch."""
    counts: list[tuple[str, float, dict[str, str]]]


class _Tally(Meter):
    def __init__(self) -> None:
        self.counts: list[tuple[str, float, dict[str, str]]] = []

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        self.counts.append((name, amount, labels))


def send(channel: socket.socket, data: bytes) -> None:
    channel.sendall(len(data).to_bytes(_LENGTH_BYTES))
    channel.sendall(data)


def receive(channel: socket.socket) -> bytes:
    return _exactly(channel, int.from_bytes(_exactly(channel, _LENGTH_BYTES)))


def _exactly(channel: socket.socket, size: int) -> bytes:
    """One system call where possible, since after each a thread must queue for the interpreter lock."""
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionError("The other process has gone.")
        data += more
    return data


def _serve(channel: socket.socket) -> None:
    recipe: Recipe = pickle.loads(receive(channel))
    tally, gate = _Tally(), Gate()
    processors = [make(replace(recipe.context, meter=tally)) for make in recipe.processors]
    for processor in processors:
        processor.start()
    pipeline = Pipeline(processors, FactReader(recipe.context.conventions), gate, ())

    def work(job: Job, body: bytes) -> Outcome:
        tally.counts = []
        gate.projects_without_content = lambda: job.projects_without_content
        batch, rejected, message = job.decode(body)
        spans, projects = len(batch.spans), frozenset({record.project_id for record in batch})
        batch = gate(pipeline.process(batch))
        encoded = [encode(batch) for encode in recipe.encoders] if batch else []
        return Outcome(spans, rejected, message, projects, batch.run_keys(), encoded, tally.counts)

    tune_collector()
    while True:
        job, body = pickle.loads(receive(channel)), receive(channel)
        try:
            outcome = work(job, body)
        except Exception:
            outcome = None  # The server does this one again by itself, and answers or logs as it always does.
        send(channel, pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL))


def main() -> None:
    """The socket to the server is standard input. When the server goes, however it goes, so does this."""
    tune_allocator()
    os.nice(_NICENESS)
    try:
        _serve(socket.socket(fileno=sys.stdin.fileno()))
    except ConnectionError:
        return
