PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# More packages for the environment, such as torch or cupy-cuda12x.
WITH ?=
# More arguments for pytest, such as --exhaustive.
ARGS ?=

.PHONY: demo test lint benchmark gpu-check

demo: $(VENV)/ready
	$(BIN)/python examples/boston.py

# Each core runs a worker, so BLAS's own threads would only spin.
test: $(VENV)/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/ready
	$(BIN)/pytest benchmarks --benchmark-only $(ARGS)

# In the environment that PYTHON names, which it leaves as it is.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]" $(WITH)
	touch $@
