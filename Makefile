PYTHON ?= python3
# Extras of pyproject.toml to install for `make test`, such as test,opencl.
EXTRAS ?= test
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/with-plot
	$(BIN)/python -m examples.shallow_water

test: .venv/with-$(EXTRAS)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pytest -n auto $(PYTEST_ARGS)

lint: .venv/with-lint,test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Isotach needs Python 3.11 or later: run make with PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	@touch $@
