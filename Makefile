PYTHON ?= python3
BIN := .venv/bin

.PHONY: install serve test lint

install: .venv/.installed

serve: install
	$(BIN)/fewsight serve

test: .venv/.installed-dev
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[heic]'
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[$*]'
	touch $@
