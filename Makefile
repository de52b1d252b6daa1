PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

BENCHMARKS ?= gradients loops dynamic routines startup mlp matmul networks affine sparse_embedding long_loops checks scaling

.PHONY: bench demo docs lint test test-peers

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(VENV)/torch: $(VENV)/installed
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

$(VENV)/peers: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[peers]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/python examples/train_classifier.py

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-peers: $(VENV)/peers
	$(BIN)/python -m pytest -q test/peers/*.py

bench: $(VENV)/peers
	for name in $(BENCHMARKS); do \
		printf '\n## %s\n\n' $$name && $(BIN)/python benchmarks/$$name.py || exit; \
	done
