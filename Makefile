# Every target sets up what it needs, in .venv and .tools.
PYTHON ?= python3
# Without cached bytecode, each of the hundreds of processes that tests start compiles mapfold again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
PIP_INSTALL := pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python -m $(PIP_INSTALL) --constraint constraints.txt --editable
LOWEST := .tools/lowest

.PHONY: demo test test-all test-services test-lowest lint simulate chaos benchmark clean

demo: .venv/.base
	$(BIN)/mapfold run examples/wordcount.py examples/data -o build/demo --overwrite
	@echo "The most common words, from build/demo:"
	@sort -k2,2nr build/demo/part-* | head -n 5

test: .venv/.test
	$(BIN)/pytest -m "not services" --numprocesses auto --maxprocesses 4

test-all: test test-services test-lowest

# Ray, S3, HDFS, Hadoop, mrjob, Chromium and fresh installs. The servers see no network but their own loopback.
test-services: .venv/.services
	for install in tools/install-*; do $$install || exit; done
	$(BIN)/pytest tests/install -m services
	tools/loopback $(BIN)/pytest -m services --ignore tests/install

# The lowest versions that pyproject.toml allows, on the oldest Python: newer ones have no wheels for them.
# To save time it leaves out the tests that kill and resume jobs, which exercise mapfold more than its libraries.
test-lowest:
	for tool in python seaweedfs hadoop libhdfs; do tools/install-$$tool || exit; done
	.tools/python-3.11/bin/python -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python tools/lowest-versions > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m $(PIP_INSTALL) --constraint $(LOWEST)/constraints.txt --editable ".[test]"
	$(LOWEST)/bin/pytest -m "not services" --numprocesses auto --maxprocesses 4 \
		--ignore tests/faults --ignore tests/compat/test_resume.py
	tools/loopback $(LOWEST)/bin/pytest -m services tests/storage \
		-k "not (kill_at_any_step or loss_of_a_data_node)"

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
	$(BIN)/python -m $(PIP_INSTALL) --requirement benchmarks/requirements.txt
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
