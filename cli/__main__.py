"""Lets `python -m spanreel.cli` stand in for the `spanreel` command."""

from spanreel.cli.main import main

main()
