PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/ready
	$(BIN)/python -m skodesr.demo

test: $(VENV)/ready
	$(BIN)/python -m pytest

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(VENV)/ready
	$(BIN)/python .ci/check_wheel.py

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@# Only its wrapper's test needs ODEFormer, whose own pins conflict with torch.
	$(BIN)/python -m pip install --quiet --no-deps odeformer==0.1.7
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@

# Numba notices when a kernel's own file changes, but not when one that it calls does.
$(VENV)/ready: $(VENV)/installed $(shell grep -rlE --include='*.py' '^@(kernel|ordered)' skodesr)
	find skodesr -name '*.nb[ic]' -delete
	touch $@
