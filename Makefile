# Every target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
# Without cached bytecode, each of the hundreds of processes that tests start compiles mapfold again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-all test-services lint simulate chaos benchmark clean

demo: .venv/.base
	$(BIN)/mapfold run examples/wordcount.py examples/data -o build/demo --overwrite
	@echo "The most common words, from build/demo:"
	@sort -k2,2nr build/demo/part-* | head -n 5

test: .venv/.test
	$(BIN)/pytest -m "not services" --numprocesses auto --maxprocesses 4

test-all: test test-services

# Ray, S3, HDFS, Hadoop, mrjob, Chromium and fresh installs. The servers see no network but their own loopback.
test-services: .venv/.services
	for install in tools/install-*; do $$install || exit; done
	$(BIN)/pytest tests/install -m services
	tools/loopback $(BIN)/pytest -m services --ignore tests/install

lint: .venv/.services
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: .venv/.test
	$(BIN)/python tests/scheduler/simulation.py 100000

chaos: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m faults.chaos 200

benchmark: .venv/.base
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement benchmarks/requirements.txt
	tools/install-hadoop
	$(BIN)/python -m benchmarks $(SUITES)

clean:
	rm -rf .venv .tools build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[test]"
	@touch $@ .venv/.base

.venv/.services: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[test,dev,s3,ray]"
	@touch $@ .venv/.test .venv/.base
