"""A process that does the CPU's share of a pipeline: from a request's bytes to what its exporters deliver."""

import gc
import os
import pickle
import socket
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from importlib.abc import MetaPathFinder
from typing import Any, NamedTuple

from spanreel.collector.gate import Gate
from spanreel.collector.heap import tune_allocator, tune_collector
from spanreel.collector.pipeline import Pipeline
from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Context, Meter, Processor
from spanreel.model.conventions.reader import FactReader

Counts = list[tuple[str, float, dict[str, str]]]

Decode = Callable[[bytes], tuple[Batch, int, str]]
"""Gives the batch, how many records were rejected, and why."""

_LENGTH_BYTES = 8
_NICENESS = 5
"""Commits and reads happen in the server, so it gets a core first."""


class Recipe(NamedTuple):
    context: Context
    processors: list[Callable[[Context], Processor]]
    encoders: list[Callable[[Batch], Any]]


class Bench(NamedTuple):
    """What a task may use of a pipeline, in whichever process it runs."""

    process: Callable[[Batch], Batch]
    encoders: list[Callable[[Batch], Any]]

    def encode(self, batch: Batch) -> list[Any]:
        """One result for each exporter, or none for an empty batch."""
        return [encode(batch) for encode in self.encoders] if batch else []


type Task[T] = Callable[[Bench], T]
"""It and its result must be picklable."""


class Done[T](NamedTuple):
    result: T
    counts: Counts
    """What the processors counted meanwhile."""


class Outcome(NamedTuple):
    spans: int
    rejected: int
    message: str
    projects: frozenset[str]
    """As the sender named them."""
    run_keys: set[RunKey]
    encoded: list[Any]
    counts: Counts


class _Tally(Meter):
    def __init__(self) -> None:
        self.counts: Counts = []

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        self.counts.append((name, amount, labels))


def gated(batch: Batch, projects_without_content: Collection[str]) -> Batch:
    gate = Gate()
    gate.projects_without_content = lambda: projects_without_content
    return gate(batch)


def ingest(decode: Decode, body: bytes, projects_without_content: Collection[str], bench: Bench) -> Outcome:
    batch, rejected, message = decode(body)
    spans, projects = len(batch.spans), frozenset({record.project_id for record in batch})
    batch = gated(bench.process(batch), projects_without_content)
    return Outcome(spans, rejected, message, projects, batch.run_keys(), bench.encode(batch), [])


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


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def spare_arrow_pandas() -> None:
    """Arrow's first array would load pandas, if it is installed, only to check a type. That takes 0.4 s."""
    if arrow := sys.modules.get("pyarrow"):
        sys.meta_path.insert(0, finder := _NoPandas())
        try:
            arrow.array([])
        finally:
            sys.meta_path.remove(finder)


def _serve(channel: socket.socket) -> None:
    recipe: Recipe = pickle.loads(receive(channel))
    spare_arrow_pandas()
    tally = _Tally()
    processors = [make(replace(recipe.context, meter=tally)) for make in recipe.processors]
    for processor in processors:
        processor.start()
    pipeline = Pipeline(processors, FactReader(recipe.context.conventions), Gate(), ())
    bench = Bench(pipeline.process, recipe.encoders)

    def answer(task: bytes) -> bytes:
        tally.counts = []
        try:
            done = Done(pickle.loads(task)(bench), tally.counts)
        except Exception:
            done = None  # The server does this one again by itself, and answers or logs as it always does.
        return pickle.dumps(done, pickle.HIGHEST_PROTOCOL)

    send(channel, answer(receive(channel)))
    tune_collector()
    gc.enable()
    while True:
        send(channel, answer(receive(channel)))


def main() -> None:
    """The socket to the server is standard input. When the server goes, however it goes, so does this."""
    tune_allocator()
    os.nice(_NICENESS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Arrow loads NumPy, whose idle threads spin.
    try:
        _serve(socket.socket(fileno=sys.stdin.fileno()))
    except ConnectionError:
        return
