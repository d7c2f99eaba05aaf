# Every target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = -m pip install
INTEGRATIONS ?= $(VENV)/.has-integrations

.PHONY: demo install test test-slow examples lint docs test-oldest test-oldest-models test-without-torch FORCE
.NOTPARALLEL:

demo: $(VENV)/.has-examples
	$(BIN)/python examples/quickstart.py

install: $(VENV)/.has-test $(INTEGRATIONS) $(VENV)/.has-lint $(VENV)/.has-docs

test: $(VENV)/.has-test $(INTEGRATIONS)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

test-slow: $(VENV)/.has-test $(INTEGRATIONS)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m slow

examples: $(VENV)/.has-test $(INTEGRATIONS)
	$(BIN)/python -m pytest -q -n 2 -m example

lint: $(VENV)/.has-test $(INTEGRATIONS) $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

OLDEST = NUMBA_CACHE_DIR=build/oldest-numba $(MAKE) VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt
OLDEST_EXTRAS = .venv-oldest/.has-serve .venv-oldest/.has-fast .venv-oldest/.has-text

test-oldest:
	$(OLDEST) test INTEGRATIONS="$(OLDEST_EXTRAS)"

# Models that are fitted on the oldest supported libraries must load on the newest.
test-oldest-models: $(VENV)/.has-test
	$(OLDEST) .venv-oldest/.has-test $(OLDEST_EXTRAS)
	rm -rf build/oldest-models
	NUMBA_CACHE_DIR=build/oldest-numba .venv-oldest/bin/python tests/stored_models.py write build/oldest-models
	$(BIN)/python tests/stored_models.py check build/oldest-models

# The oldest ONNX libraries are tested here, since they need NumPy 2.
test-without-torch:
	$(PYTHON) -m venv --clear .venv-no-torch
	.venv-no-torch/bin/python $(INSTALL) scikit-learn pandas narwhals pytest \
		$(shell grep onnx constraints-oldest.txt) $(shell grep -E '^(scikit-learn|pandas|numpy)=' constraints.txt)
	.venv-no-torch/bin/python $(INSTALL) --no-deps -e .
	.venv-no-torch/bin/python tests/without_torch.py

CONSTRAINTS ?= constraints.txt
TOO_OLD = skembed needs Python 3.11+. Name one, as in: make PYTHON=python3.12
IS_SUPPORTED = -c 'import sys, pip; sys.exit(sys.version_info < (3, 11))'

# Checked on every run. An environment that is broken, half made or too old is made again.
$(VENV)/.is-made: FORCE
	@test -f $@ && $(BIN)/python $(IS_SUPPORTED) 2>/dev/null || { \
		$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("$(TOO_OLD)")' \
		&& $(PYTHON) -m venv --clear $(VENV) && touch $@; }

# .has-NAME records that the extra NAME is installed. pip cannot mend a package that it was
# interrupted in, so the environment counts as made only before and after.
$(VENV)/.has-%: setup.cfg $(CONSTRAINTS) $(VENV)/.is-made
	@mv $(VENV)/.is-made $(VENV)/.is-installing
	$(BIN)/python $(INSTALL) -c $(CONSTRAINTS) -e ".[$*]"
	@mv $(VENV)/.is-installing $(VENV)/.is-made
	touch $@

FORCE:
