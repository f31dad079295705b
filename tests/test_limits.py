"""Keeps the page of limits and the script that tries them in step."""

from pathlib import Path

from benchmarks.limits import SECTIONS, cases_of


def test_each_documented_limit_has_a_case_and_each_case_a_row():
    rows = {}
    for section in (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8").split("\n## ")[1:]:
        heading, *lines = section.splitlines()
        rows[heading] = sorted(line.split(" | ")[0][2:] for line in lines if line.startswith("| "))
        rows[heading].remove("What")

    assert rows == {
        title: sorted(case.row for case in cases_of(module)) for title, module in SECTIONS.items()
    }
