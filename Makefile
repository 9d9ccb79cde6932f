PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
SOURCES := pyproject.toml hatch_build.py schemas/events.toml warpforge/_schema/c_header.py \
	warpforge/_capture/build.py $(wildcard warpforge/_capture/collector/*)

.PHONY: demo test lint docs wheel

demo: .venv/installed
	$(BIN)/warpforge demo

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: .venv/installed-dev .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

wheel: .venv/installed-dev
	$(BIN)/python -m build --wheel

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installing also compiles the collector, so it is done again when that changes.
.venv/installed: $(SOURCES) | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed
