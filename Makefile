PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-oldest lint

demo: $(VENV)/.runtime
	$(BIN)/python examples/rmsnorm.py

# Many tests start a process, which would compile all of pyir anew if no bytecode were kept.
test: $(VENV)/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n auto

# A few tests of each part, with the oldest release of each dependency that pyproject.toml allows.
test-oldest: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --upgrade --target $(VENV)/oldest \
		$$(sed -n '/^dependencies/,/^]/s/^ *"\([a-z_]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)
	PYTHONPATH=$(VENV)/oldest $(BIN)/python -m pytest -q -n auto -k "not torch" \
		tests/cli/test_commands.py tests/frontend/test_jit.py tests/frontend/test_views.py tests/kernel/test_tiles.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
