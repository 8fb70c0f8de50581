# Every target sets up what it needs, in virtual environments inside this folder.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
TORCH ?= torch==2.13.0

.PHONY: demo test sweep recipes lint docs bench network

demo: $(VENV)/.demo
	$(BIN)/python -m benchmarks.demo

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest

# Every model of each library against that library's own forecast, and for leaks.
sweep: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m sweep

# The libraries of docs/recipes.md are large, so they get an environment of their own.
recipes:
	$(MAKE) VENV=.venv-recipes .venv-recipes/.recipes
	.venv-recipes/bin/pytest --noconftest -m recipes tests/test_recipes.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --quiet

# For example: make bench ARGS="hourly --data path/to/m4"
bench: $(VENV)/.dev .venv-peer/bin/python
	$(PIP) --group bench
	$(BIN)/python -m benchmarks $(or $(ARGS),speed)

# Trains the network that AutoConformal ships with, and overwrites its weights.
network: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m training

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.pip
	$(PIP) --editable ".[statsforecast,plot]" --group demo
	touch $@

$(VENV)/.recipes: pyproject.toml $(VENV)/.pip
	$(PIP) --editable . --group recipes
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.pip
	$(PIP) "$(TORCH)"
	$(PIP) --editable ".[statsforecast,mlforecast,neuralforecast,chronos,plot,tabular,dask,spark]" --group dev
	touch $@

# Nixtla's package has our import name, so as a benchmark peer it lives in an environment of its own.
.venv-peer/bin/python:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet --requirement benchmarks/peer-requirements.txt
