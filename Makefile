# `make run` and `make test` set up all they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint constraints

run: .venv/.installed
	$(BIN)/spanreel demo $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports --no-logo

# Pins the newest versions that pyproject.toml allows, for every platform. Needs uv.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.15 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Spanreel needs Python 3.15 or later. Try: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.installed
