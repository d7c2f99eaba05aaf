# Every target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = -m pip install --quiet
INTEGRATIONS ?= $(VENV)/.has-integrations

.PHONY: demo test examples lint docs test-oldest test-without-torch

demo: $(VENV)/.has-examples
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.has-test $(INTEGRATIONS)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

examples: $(VENV)/.has-test $(INTEGRATIONS)
	$(BIN)/python -m pytest -q -m example

lint: $(VENV)/.has-test $(INTEGRATIONS) $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# The suite on the oldest supported libraries, whose pickles must then load on the newest.
test-oldest: $(VENV)/.has-test
	$(MAKE) test VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt INTEGRATIONS=
	rm -rf build/oldest-models
	.venv-oldest/bin/python tests/stored_models.py write build/oldest-models
	$(BIN)/python tests/stored_models.py check build/oldest-models

test-without-torch:
	$(PYTHON) -m venv .venv-no-torch
	.venv-no-torch/bin/python $(INSTALL) -c constraints.txt scikit-learn pandas narwhals pytest
	.venv-no-torch/bin/python $(INSTALL) --no-deps -e .
	.venv-no-torch/bin/python tests/without_torch.py

CONSTRAINTS ?= constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# .has-NAME records that the extra NAME is installed.
$(VENV)/.has-%: setup.cfg $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/python $(INSTALL) -c $(CONSTRAINTS) -e ".[$*]"
	touch $@
