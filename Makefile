# Each target sets up what it needs in $(VENV). It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint bench fuzz
.DELETE_ON_ERROR:

run: $(VENV)/.has-core
	$(BIN)/qcc compile examples/ops.q -o build/ops
	$(BIN)/python examples/run.py build/ops

test: lint
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.has-core
	$(BIN)/qcc fuzz $(ARGS)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-core: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
