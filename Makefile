# Each target sets up what it needs in $(VENV). It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := build/oldest
# Only the modules that get imported are compiled, and only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test oldest lint bench fuzz
.DELETE_ON_ERROR:

run: $(VENV)/.has-core
	$(BIN)/qcc compile examples/ops.q -o build/ops
	$(BIN)/python examples/run.py build/ops

test: lint
	$(BIN)/python -m pytest -n 2 -rfEs $(ARGS)

# The oldest releases that pyproject.toml allows, and ziglang with no other compiler in reach.
oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --no-compile '.[cc]' hypothesis pytest \
		$$(sed -n '/^dependencies/{s/.*\[//; s/[]",]//g; s/>=/==/g; p}' pyproject.toml)
	env -u CC PATH= QCC_CACHE_DIR=$(OLDEST)/cache $(OLDEST)/bin/python examples/run.py --width 256
	$(OLDEST)/bin/python -m pytest tests/jit/test_arguments.py tests/jit/test_layout.py tests/ir/test_frozen.py \
		tests/frontend/test_expressions.py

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
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
