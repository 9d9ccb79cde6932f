PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
SOURCES := pyproject.toml hatch_build.py $(wildcard schemas/*events.toml) schemas/device_counters.toml warpforge/_schema/c_header.py \
	warpforge/_capture/build.py $(wildcard warpforge/_capture/collector/*.* warpforge/_capture/collector/*/*) \
	$(wildcard warpforge/_capture/hip_salt/*) kernels/include/warpforge/port.h

.PHONY: demo test lint docs wheel peers

demo: .venv/installed
	$(BIN)/warpforge demo

# The tests start many interpreters. Each would parse its modules again if told to keep no bytecode,
# and start NumPy's threads, which spin while idle. The tests often wait for those interpreters, so
# there is one more worker than there are cores.
unexport PYTHONDONTWRITEBYTECODE
test: export OPENBLAS_NUM_THREADS = 1
test: export PYTEST_XDIST_AUTO_NUM_WORKERS = $(shell expr $$(nproc 2>/dev/null || echo 2) + 1)
test: .venv/installed-dev .venv/installed
	$(MAKE) --no-print-directory --jobs 2 lint .venv/bytecode
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# Once, beside mypy. Else every worker would compile the same modules at the same time.
.venv/bytecode: .venv/installed-dev
	$(BIN)/python -m compileall -q warpforge
	-$(BIN)/pytest --collect-only >/dev/null
	touch $@

lint: .venv/installed-dev .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

wheel: .venv/installed-dev
	$(BIN)/python -m build --wheel

# Real OTLP receivers, an S3 server, Spark, PyTorch and HIP for the tests, which skip what is missing.
# 3 GB or more.
peers: .peers/conda/installed .peers/python/installed .peers/torch/installed .peers/spark/installed \
	.peers/hip/installed

.peers/conda/installed: tests/peers/conda.txt
# After the other, as two at once would wait for the lock of one package cache.
.peers/hip/installed: tests/peers/hip.txt | .peers/conda/installed
.peers/conda/installed .peers/hip/installed:
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --override-channels \
		--channel conda-forge --file $<
	touch $@

.peers/python/installed: tests/peers/requirements.txt
.peers/torch/installed: tests/peers/torch.txt
.peers/python/installed .peers/torch/installed: | $(BIN)/pip
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(BIN)/pip --python $(@D) install --quiet --disable-pip-version-check --no-compile --requirement $<
	touch $@

# Its tests put this folder on the path of .venv's Python. No other test sees it.
.peers/spark/installed: tests/peers/spark.txt | $(BIN)/pip
	rm -rf $(@D)
	$(PIP) --no-compile --target $(@D) --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installing also compiles the collector, so it is done again when that changes.
.venv/installed: $(SOURCES) | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ .venv/installed
