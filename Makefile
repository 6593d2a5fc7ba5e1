PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, every process compiles what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-ray lint bench

demo: .venv/ready
	$(BIN)/python -m runner pipeline=report model=demo

test: .venv/ready
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/ready
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

test-ray: .venv/ready
	tests/loopback-only.sh $(BIN)/python -m pytest -v -m ray tests/executors

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks $(SECTIONS)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else 'Use Python 3.11 to 3.13: make PYTHON=python3.13')"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
