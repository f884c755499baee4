PYTHON ?= python3
DIST ?= dist
BIN := .venv/bin

.PHONY: demo test test-gpu lint bench wheel

demo: .venv/.base
	$(BIN)/nearkin evaluate examples/penguins.csv --target species

test: .venv/.test
	$(BIN)/pytest -q -n auto -W error
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto -W error tests/search/test_contract.py \
		tests/search/test_margins.py tests/search/test_bits.py tests/search/test_filters.py \
		tests/search/test_mapping.py -k "not gpu"

test-gpu: .venv/.test .venv/.gpu
	$(BIN)/pytest -q -n auto -W error --require-gpu -k gpu tests/gpu tests/search

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(SUITES)

wheel: | $(BIN)/python
	NEARKIN_RELEASE=1 $(BIN)/python -m pip wheel -q --no-deps --wheel-dir $(DIST) .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
