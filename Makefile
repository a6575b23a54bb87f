PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo docs figures test test-oldest lint wheel-check

demo: $(VENV)/package
	$(BIN)/python -m skodesr.demo

test: $(VENV)/tools
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The benchmarks' peers need newer libraries than the package does.
test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(PYTHON) .ci/oldest.py > $(VENV)-oldest/oldest.txt
	$(VENV)-oldest/bin/python -m pip install --quiet --constraint $(VENV)-oldest/oldest.txt --editable '.[test]'
	$(VENV)-oldest/bin/python -m pytest --numprocesses 2 --dist loadfile --ignore tests/benchmarks

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every page is read afresh, since Sphinx reports a broken link only in the pages that it reads.
docs: $(VENV)/tools
	rm -rf build/site docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "The manual is in build/site/index.html."

figures: $(VENV)/tools
	$(BIN)/python docs/figures.py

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
