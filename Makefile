PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-pretrained lint benchmark install

demo: install
	$(BIN)/fourdiff demo

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 15

test-pretrained: install
	$(BIN)/pytest -m pretrained

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks

install: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
