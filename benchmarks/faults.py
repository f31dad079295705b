"""Kills a loaded server at seeded moments, and checks what is left: `python -m benchmarks.faults`.

Nothing repairs the folder between rounds. The checks open a copy, so each server does its own recovery.
"""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import httpx2
import psutil
import yaml
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import bodies
from benchmarks.servers import SPANREEL
from benchmarks.traffic import Shape
from spanreel.cli.data_folder import DataFolder
from spanreel.model.query import Page, RunFilter
from spanreel.model.summary import summarize
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.store import FILE_NAME, DuckDBStore

SCENES = ("first start", "load", "checkpoint", "migration", "compaction", "erasure", "backup", "large spans")
"""One data folder lives through them all, in this order."""

_SENDERS = 3
_PAUSE_SECONDS = 0.02
_UNDER_WAY = {"compaction": "*.rewrite", "erasure": "erasure-*", "backup": "backup-staging-*"}
"""The files that show each job to be running."""


@dataclass
class Ledger:
    """What the server has promised."""

    spans: set[tuple[str, str]] = field(default_factory=set)
    people: dict[str, str] = field(default_factory=dict)
    """Whether each is `being erased` or `erased`."""


def wait_until(done: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not done():
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what}.")
        time.sleep(0.005)


def is_gone(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Round:
    def __init__(self, scene: str, folder: Path, ledger: Ledger, rng: random.Random) -> None:
        self.scene, self.folder, self.ledger, self.rng = scene, folder, ledger, rng
        self.killed = threading.Event()
        self.errors: list[BaseException] = []
        self.threads: list[threading.Thread] = []

    def play(self) -> None:
        if self.scene == "migration":
            self._undo_last_migration()
        process = self._start()
        try:
            if self.scene in ("first start", "migration"):
                wait_until(lambda: self._owner(process), "the folder to be opened")
                time.sleep(self.rng.uniform(0, 0.25))
            else:
                self._load(process)
            family = psutil.Process(process.pid).children()
        finally:
            self.killed.set()
            process.kill()
            process.wait()
            for thread in self.threads:
                thread.join()
        wait_until(lambda: all(map(is_gone, family)), "the workers to end")
        if self.errors:
            raise self.errors[0]

    def _start(self) -> subprocess.Popen:
        # Each time that retention measures the store, it makes a checkpoint.
        measuring = {"retention": {"max_size_mb": 10**6, "check_every_seconds": 0.02}}
        config = self.folder.parent / "config.yml"
        config.write_text(yaml.safe_dump(measuring if self.scene == "checkpoint" else {}))
        line = [SPANREEL, "serve", "--data-dir", self.folder, "--config", config]
        line += ["--port", "0", "--otlp-grpc-port", "0", "--otlp-http-port", "0"]
        return subprocess.Popen(line, stdout=subprocess.DEVNULL)

    def _owner(self, process: subprocess.Popen):
        assert process.poll() is None, "The server did not start on what the last one left."
        owner = DataFolder(self.folder)._written_owner()
        return owner if owner and owner.pid == process.pid else None

    def _undo_last_migration(self) -> None:
        with duckdb.connect(self.folder / FILE_NAME) as file:
            file.execute("DROP TABLE IF EXISTS large_rows; DELETE FROM schema_version WHERE version = 2")

    def _load(self, process: subprocess.Popen) -> None:
        wait_until(lambda: (owner := self._owner(process)) and owner.url, "the server")
        self.url = self._owner(process).url
        requests, taking = self._requests(), threading.Lock()
        before = len(self.ledger.spans)

        def send(client: httpx2.Client) -> None:
            with taking:
                request = next(requests)
            body, kind = request.SerializeToString(), {"Content-Type": "application/x-protobuf"}
            if self._done(client.post("/v1/traces", content=body, headers=kind)):
                spans = request.resource_spans[0].scope_spans[0].spans
                self.ledger.spans.update((span.trace_id.hex(), span.span_id.hex()) for span in spans)

        for _ in range(_SENDERS):
            self._repeat(send)
        wait_until(lambda: len(self.ledger.spans) > before or self.errors, "an answer")
        if self.scene == "erasure":
            self._repeat(self._erase)
        elif path := {"compaction": "/api/v1/compact", "backup": "/api/v1/backup"}.get(self.scene):
            self._repeat(lambda client: self._done(client.post(path)))
        self._repeat(lambda client: self._done(client.get("/api/v1/runs?limit=5")))
        # However slow the machine, the kill must come after a whole erasure, or near a full log's checkpoint.
        if self.scene == "erasure":
            wait_until(lambda: list(self.ledger.people.values())[-2:-1] == ["erased"], "an erasure")
        if self.scene == "large spans":
            wait_until(lambda: len(self.ledger.spans) > before + 70, "enough large spans")
        if sign := _UNDER_WAY.get(self.scene):
            wait_until(lambda: any(self.folder.glob(sign)) or self.errors, f"a {self.scene}")
        time.sleep(self.rng.uniform(0, 1.5))

    def _requests(self) -> Iterator[ExportTraceServiceRequest]:
        """Runs straddle requests, and one request in five is sent twice."""
        large = self.scene == "large spans"
        shape = Shape(request_spans=5 if large else 61)
        while True:
            for number, body in enumerate(bodies.protobuf(shape, 976)):
                request = ExportTraceServiceRequest.FromString(body)
                for span in request.resource_spans[0].scope_spans[0].spans if large else ():
                    span.attributes.add(key="document").value.string_value = span.span_id.hex(" ") * 30_000
                yield from itertools.repeat(request, 1 if number % 5 else 2)

    def _erase(self, client: httpx2.Client) -> None:
        person = f"person-{len(self.ledger.people)}"
        for turn in range(3):
            named = {"user.id": person} if turn == 0 else {}
            span = {"name": "turn", "attributes": {"session.id": f"chat-{person}", **named}}
            if not self._done(client.post("/api/v1/traces", json={"spans": [span]})):
                return
        self.ledger.people[person] = "being erased"
        if self._done(client.delete(f"/api/v1/persons/{person}")):
            self.ledger.people[person] = "erased"

    def _done(self, response: httpx2.Response) -> bool:
        assert response.status_code in (200, 503), f"{response.url}: {response.text}"
        return response.status_code == 200

    def _repeat(self, call: Callable[[httpx2.Client], object]) -> None:
        def work() -> None:
            try:
                with httpx2.Client(base_url=self.url, trust_env=False, verify=False, timeout=60) as client:
                    while not self.killed.wait(_PAUSE_SECONDS):
                        call(client)
            except BaseException as error:
                if not (self.killed.is_set() and isinstance(error, httpx2.TransportError)):
                    self.errors.append(error)

        self.threads.append(threading.Thread(target=work))
        self.threads[-1].start()


def check(folder: Path, ledger: Ledger) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, "copy")))
        ControlStore(copy).close()
        with closing(DuckDBStore(copy)) as store:
            listed = store.find(RunFilter(), Page(limit=10**9))[0]
            stored = store.rows(store.statement(), "SELECT run_id, id FROM records WHERE type = 0")
            assert len(stored) == len(set(stored)), "A span is stored twice."
            assert not (lost := ledger.spans - set(stored)), f"{len(lost)} acknowledged spans are lost."
            ids = sorted(run.id for run in listed)
            assert ids == sorted({run_id for run_id, _ in stored}), "A run is listed twice or not at all."
            records = store.read_records([run.key for run in listed], payloads=True)
            for run in listed:
                spans = records[run.key].batch().spans
                assert all(span.attributes for span in spans), f"A span of {run.id} lost its attributes."
                right = summarize(records[run.key].batch())
                stamps = {"created_ns": run.created_ns, "updated_ns": run.updated_ns}
                assert run == replace(right, **stamps), f"The summary of {run.id} is wrong."
            for person, state in ledger.people.items():
                left = [run for run in listed if run.session_key == f"chat-{person}"]
                assert not left or state != "erased", f"{person} is back."
                assert not left or any(run.person_id for run in left), f"{person} can't be found again."


def run(rounds: int, seed: int, scenes: tuple[str, ...] = SCENES) -> Counter[str]:
    """Raises `AssertionError` at the first broken promise."""
    rng, seen = random.Random(seed), Counter[str]()
    while seen["rounds"] < rounds:
        with tempfile.TemporaryDirectory(prefix="spanreel-faults-") as scratch:
            folder, ledger = Path(scratch, "data"), Ledger()
            for scene in scenes[: rounds - seen["rounds"]]:
                try:
                    Round(scene, folder, ledger, rng).play()
                    if scene in _UNDER_WAY:
                        seen[f"killed in mid-{scene}"] += any(folder.glob(_UNDER_WAY[scene]))
                    check(folder, ledger)
                except BaseException as error:
                    error.add_note(f"In round {seen['rounds'] + 1} ({scene}) of seed {seed}.")
                    raise
                seen["rounds"] += 1
                print(f"Round {seen['rounds']}, {scene}: {len(ledger.spans):,} spans kept", file=sys.stderr)
            seen["spans acknowledged"] += len(ledger.spans)
            seen["people erased"] += list(ledger.people.values()).count("erased")
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    for name, count in run(**vars(parser.parse_args())).items():
        print(f"{name}: {count:,}")
    print("No acknowledged span was lost or doubled, and every summary was right.")
