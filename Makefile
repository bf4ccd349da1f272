PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint gpu-check

demo: .venv/.core
	$(BIN)/python main.py --config config/demo.conf

test: .venv/.all
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check:
	@PYTHON="$(PYTHON)" sh benchmark/gpu_check.sh

# torch goes first and alone, so that a build which pip has been pointed to is the one that stays.
.venv/.core: setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/.all: .venv/.core
	$(PIP) --editable ".[all]"
	touch $@
