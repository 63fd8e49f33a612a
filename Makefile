PYTHON ?= python3
# Extras of pyproject.toml to install for `make test`, such as test,opencl.
EXTRAS ?= test
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-openmpi test-plugins lint

demo: $(VENV)/with-plot,netcdf
	$(BIN)/python -m examples.shallow_water

test: $(VENV)/with-$(EXTRAS)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pytest -n auto $(PYTEST_ARGS)

test-openmpi:
	$(MAKE) test VENV=.venv-openmpi EXTRAS=test-openmpi PYTEST_ARGS="tests/distributed tests/model/test_file_ranks.py tests/lazy/test_ranks.py $(PYTEST_ARGS)"

# The frameworks pin NumPy and need Python 3.12, so they get an environment of their own.
test-plugins:
	$(MAKE) test VENV=.venv-plugins EXTRAS=test,plugins PYTEST_ARGS="tests/plugins $(PYTEST_ARGS)"

lint: $(VENV)/with-lint,test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Isotach needs Python 3.11 or later: run make with PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	@touch $@
