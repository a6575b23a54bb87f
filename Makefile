PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/package
	$(BIN)/python -m skodesr.demo

test: $(VENV)/tools
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(VENV)/tools
	$(BIN)/python .ci/check_wheel.py

$(VENV)/package: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --editable .
	touch $@

$(VENV)/tools: $(VENV)/package
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@# Only its wrapper's test needs ODEFormer, whose own pins conflict with torch.
	$(BIN)/python -m pip install --quiet --no-deps odeformer==0.1.7
	touch $@
