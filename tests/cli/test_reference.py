"""The command-line reference."""

from tests.cli.reference import PAGE, page


def test_the_reference_is_current():
    assert PAGE.read_text("utf-8") == page(), "Run: .venv/bin/python -m tests.cli.reference"
