"""`python -m benchmarks [SUITE...]`, from the top of the checkout. With no names it runs them all."""

import argparse
import importlib
from functools import partial

from benchmarks import ingest, peers, reads, workbench
from benchmarks.report import heading, row


def _measured(module: str, title: str) -> None:
    heading(title)
    for measure, value in importlib.import_module(f"benchmarks.{module}").measure().items():
        row(measure, value)


SUITES = {
    "peers": peers.side_by_side,
    "interfaces": ingest.interfaces,
    "shapes": ingest.shapes,
    "long-run": ingest.long_run,
    "reads": reads.million,
    "scale": reads.ten_million,
    "files": workbench.files,
    "sdk": workbench.sdk,
    "proxy": partial(_measured, "proxy", "LLM proxy"),
    "exporters": partial(_measured, "exporters", "Exporters"),
    "clickhouse": partial(_measured, "clickhouse", "ClickHouse, in-process"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
names = parser.parse_args().suites or list(SUITES)
if unknown := set(names) - SUITES.keys():
    parser.error(f"no suite is called {min(unknown)}")
for name in names:
    SUITES[name]()
