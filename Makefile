# Ray and ONNX Runtime have no build for 3.15 yet, so the tests need the version in .python-version.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
export REAL_MODEL_DIR ?= .real-model
# Without bytecode, every process compiles what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-ray test-real lint bench

demo: .venv/ready
	$(BIN)/python -m runner pipeline=report model=demo

test: .venv/ready
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/ready
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

test-ray: .venv/ready
	tests/loopback-only.sh $(BIN)/python -m pytest -v -m ray tests/executors

# REAL_MODEL_URL names a llama-server that is already running. ONLY picks tests, as pytest's -k does.
test-real: .venv/ready
	test -n "$$REAL_MODEL_URL" || tests/real/setup.sh $(BIN)/python "$$REAL_MODEL_DIR"
	$(BIN)/pytest -v -m real -k "$(ONLY)" tests/real

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks $(SECTIONS)

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 14) else 'Use Python 3.14 or newer: make PYTHON=python3.14')"
	$(BIN)/python -c "import pip, sys; assert sys.version_info >= (3, 14)" 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
