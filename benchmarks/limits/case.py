"""A case and its caps, and how it is run under them. Linux only."""

import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks.servers import scratch

_SAMPLE_SECONDS = 0.05
_slowdown = 1.0


@dataclass
class Case:
    body: Callable[[], None]
    row: str
    """The first cell of its row on the page."""
    mb: int = 400
    seconds: int = 15
    note: str = ""
    """How it departs from the defaults."""
    inside: bool = False
    """The product runs in the case's own process, so what that gains counts too, test data included."""

    waits: bool = False
    """It does little but wait, so it runs beside the others that do."""

    @property
    def name(self) -> str:
        return self.body.__name__.replace("_", "-")


def case(row: str, **caps: object) -> Callable[[Callable[[], None]], Case]:
    return partial(Case, row=row, **caps)


@dataclass
class Outcome:
    failure: str = ""
    seconds: float = 0
    cpu_seconds: float = 0
    peak_mb: float = 0


@contextmanager
def takes(least: float = 0, most: float = 2) -> Iterator[None]:
    """By default, the block must be quick."""
    began = time.monotonic()
    yield
    seconds = time.monotonic() - began
    assert least <= seconds <= most * _slowdown, f"It took {seconds:.1f} s, and not {least} to {most}."


def run(case: Case, slowdown: float) -> Outcome:
    """In a process group of its own, which ends with the case, or as soon as a cap is passed."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with scratch() as folder:
        child = multiprocessing.get_context("fork").Process(
            target=_try, args=(case, slowdown, folder, theirs)
        )
        child.start()
        theirs.close()
        try:
            return _watch(case, slowdown, psutil.Process(child.pid), ours)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join()


def _try(case: Case, slowdown: float, folder: Path, result: Connection) -> None:
    global _slowdown
    _slowdown = slowdown
    os.setpgid(0, 0)
    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    for name in [name for name in os.environ if name.startswith(("SPANREEL_", "OTEL_", "ALG_"))]:
        del os.environ[name]
    tempfile.tempdir = os.environ["TMPDIR"] = os.environ["XDG_DATA_HOME"] = str(folder)
    try:
        case.body()
        result.send("")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{Path(f.filename).name}:{f.lineno}" for f in frames[1:] if "/limits/" in f.filename]
        last_logged = Path("log").read_text().splitlines()[-1:]
        result.send(f"{' > '.join(places)}: {error!r:.400} {''.join(last_logged):.200}")


def _watch(case: Case, slowdown: float, child: psutil.Process, result: Connection) -> Outcome:
    outcome, began, cpu = Outcome(), time.monotonic(), {}
    inherited = psutil.Process().memory_info().rss / 1e6
    while not outcome.failure:
        ended = result.poll(_SAMPLE_SECONDS)
        together = 0.0
        for process in [child] * case.inside + child.children(recursive=True):
            with suppress(psutil.Error, OSError, IndexError):
                if process != child and process.cmdline() == child.cmdline():
                    continue  # It is between fork and exec, and its memory is still the case's.
                now, most = (mb - inherited * (process == child) for mb in _memory_mb(process))
                # The kernel's high-water mark catches a spike between two samples.
                outcome.peak_mb, together = max(outcome.peak_mb, most), together + now
                cpu[process.pid] = sum(process.cpu_times()[:2])
        outcome.peak_mb, outcome.cpu_seconds = max(outcome.peak_mb, together), sum(cpu.values())
        outcome.seconds = time.monotonic() - began
        if outcome.peak_mb > case.mb:
            outcome.failure = f"It took over {case.mb:,} MB."
        elif outcome.seconds > case.seconds * slowdown:
            outcome.failure = f"It took over {case.seconds * slowdown:g} s."
        elif ended:
            try:
                outcome.failure = result.recv()
            except EOFError:
                outcome.failure = "Its process died."
            break
    return outcome


def _memory_mb(process: psutil.Process) -> list[float]:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return [int(status.split(field)[1].split()[0]) * 1024 / 1e6 for field in ("VmRSS:", "VmHWM:")]
