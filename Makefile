# Each target sets up what it needs in $(VENV). It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SHORT := tests/platforms/test_anywhere.py
CREATE = rm -rf $(@D) && micromamba create --quiet --yes --no-pyc --channel conda-forge --prefix $(abspath $(@D))
INSTALL = -m pip install --quiet --no-compile
DEPENDENCIES = $(shell sed -n '/^dependencies/,/^]/s/^ *"\([^";]*\)",/\1/p' pyproject.toml)
# Only the modules that get imported are compiled, and only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test oldest newest lint lint-workflows bench fuzz
.DELETE_ON_ERROR:

run: $(VENV)/.has-core
	$(BIN)/qcc compile examples/ops.q -o build/ops
	$(BIN)/python examples/run.py build/ops

test: lint
	$(BIN)/python -m pytest -n 2 -rfEs $(ARGS)

# The short suite with the oldest Python, torch and dependencies that pyproject.toml allows, and with no C compiler
# but the `cc` extra's. This target and the next two take their programs from conda-forge, with micromamba.
oldest: build/oldest/.created
	env -u CC PATH= $(<D)/bin/python -m pytest -q $(SHORT) tests/platforms/test_any_torch.py

# The same with the newest Python and dependencies, with the GIL and without.
newest: build/newest/.created build/free-threaded/.created
	for environment in $(^D); do $$environment/bin/python -m pytest -q $(SHORT) || exit; done

lint-workflows: build/actionlint/.created
	$(<D)/bin/actionlint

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

build/oldest/.created: pyproject.toml
	$(CREATE) python=3.11 pip 'pytorch=2.8=cpu_generic*' numpy=1.26
	$(@D)/bin/python $(INSTALL) $(subst >=,==,$(DEPENDENCIES)) pytest tqdm ziglang
	touch $@

build/newest/.created: RELEASE = 'python=3.14=*_cp314'
build/free-threaded/.created: RELEASE = python-freethreading=3.14
build/newest/.created build/free-threaded/.created: pyproject.toml
	$(CREATE) $(RELEASE) pip
	$(@D)/bin/python $(INSTALL) $(DEPENDENCIES:%='%') pytest
	touch $@

# For the tests under wine.
build/windows/.created: pyproject.toml
	export CONDA_OVERRIDE_WIN=10 && $(CREATE) --platform win-64 python=3.11
	$(PYTHON) $(INSTALL) --target $(@D)/Lib/site-packages --upgrade --platform win_amd64 --python-version 3.11 \
		--only-binary :all: $(DEPENDENCIES:%='%') filelock colorama pip pytest
	touch $@

build/actionlint/.created:
	$(CREATE) actionlint
	touch $@
