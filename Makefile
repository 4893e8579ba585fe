PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
PYTEST := $(BIN)/python -m pytest --dist worksteal

.PHONY: demo test test-all test-extended lint conformance chaos bench

demo: $(VENV)/.runtime
	$(BIN)/mcp-bridge demo $(ARGS)

# These tests mostly wait, so three processes suit two cores.
test: $(VENV)/.dev
	$(PYTEST) --numprocesses 3 --ignore tests/extended $(ARGS)

test-all: test test-extended

# Installs old SDKs and Node.js into .cache/ on first use, hence the long timeout.
test-extended: $(VENV)/.dev
	$(PYTEST) --numprocesses 2 --timeout 900 tests/extended $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Also part of test-extended.
conformance: $(VENV)/.dev
	$(BIN)/python -m pytest --timeout 900 --quiet --capture no tests/extended/test_conformance.py $(ARGS)

# Its short form is part of test-extended.
chaos: $(VENV)/.dev
	CHAOS=full $(BIN)/python -m pytest --timeout 900 --verbose tests/extended/chaos $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' \
		|| { echo "Python 3.15 or later is needed. Name one with: make PYTHON=python3.15"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.runtime: setup.cfg | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: setup.cfg | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.runtime
