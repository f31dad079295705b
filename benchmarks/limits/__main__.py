"""`python -m benchmarks.limits [NAME...]`, from the top of the checkout. With no names it runs every case."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.limits import SECTIONS, cases_of
from benchmarks.limits.case import run

parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"a case, or {', '.join(SECTIONS.values())}")
parser.add_argument("--slowdown", type=float, default=1, help="multiplies the time caps, for a busy machine")
parser.add_argument("--list", action="store_true", help="print each case's name, caps and row")
options = parser.parse_args()

known = [({module, case.name}, case) for module in SECTIONS.values() for case in cases_of(module)]
if unknown := set(options.names).difference(*(names for names, _ in known)):
    parser.error(f"no case or section is called {min(unknown)}. See --list")
cases = {case.name: case for names, case in known if not options.names or names & set(options.names)}
if options.list:
    for name, case in cases.items():
        print(f"{name:<22}{case.seconds:>4} s{case.mb:>6} MB  {case.row}")
    raise SystemExit


def passes(name: str) -> bool:
    case = cases[name]
    outcome = run(case, options.slowdown)
    print(
        f"{name:<22}{'FAILED' if outcome.failure else 'ok':<7}{outcome.seconds:5.1f} s",
        f"{outcome.cpu_seconds:5.1f} s of CPU {outcome.peak_mb:5.0f} of {case.mb:>4} MB",
        *filter(None, (case.note and f" ({case.note})", outcome.failure)),
        flush=True,
    )
    return not outcome.failure


began, waiting = time.monotonic(), [name for name, case in cases.items() if case.waits]
with ProcessPoolExecutor(len(waiting) or 1, multiprocessing.get_context("fork")) as pool:
    results = list(pool.map(passes, waiting))
results += [passes(name) for name in cases if name not in waiting]
print(f"{sum(results)} of {len(results)} passed, in {time.monotonic() - began:.0f} s.")
raise SystemExit(not all(results))
