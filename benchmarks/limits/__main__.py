"""`python -m benchmarks.limits [NAME...]`, from the top of the checkout. With no names it runs every case."""

import argparse

from benchmarks.limits import SECTIONS, cases_of
from benchmarks.limits.case import run

parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"a case, or {', '.join(SECTIONS.values())}")
parser.add_argument("--slowdown", type=float, default=1, help="multiplies the time caps, for a busy machine")
parser.add_argument("--list", action="store_true", help="print each case's name, caps and row")
options = parser.parse_args()

cases = [({module, case.name}, case) for module in SECTIONS.values() for case in cases_of(module)]
if unknown := set(options.names).difference(*(names for names, _ in cases)):
    parser.error(f"no case or section is called {min(unknown)}. See --list")
failures = 0
for case in [case for names, case in cases if not options.names or names & set(options.names)]:
    if options.list:
        print(f"{case.name:<22}{case.seconds:>4} s{case.mb:>6} MB  {case.row}")
        continue
    outcome = run(case, options.slowdown)
    failures += bool(outcome.failure)
    print(
        f"{case.name:<22}{'FAILED' if outcome.failure else 'ok':<7}{outcome.seconds:5.1f} s",
        f"{outcome.cpu_seconds:5.1f} s of CPU {outcome.peak_mb:5.0f} of {case.mb:>4} MB",
        *filter(None, (case.note and f" ({case.note})", outcome.failure)),
        flush=True,
    )
raise SystemExit(f"{failures} failed." if failures else 0)
