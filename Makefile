PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := reference backends conformance reports

.PHONY: run test lint

run: $(VENV)/.installed
	$(BIN)/lodcheck run numpy

test: $(VENV)/.installed
	$(BIN)/pytest -n 2

lint: $(VENV)/.installed .namespace
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p lodcheck

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test,lint]"
	touch $@

# mypy cannot follow setuptools' package-dir mapping, so it reads the packages through links.
.namespace:
	mkdir -p $@/lodcheck
	for package in $(PACKAGES); do ln -s ../../$$package $@/lodcheck/$$package; done
