# Rules for the Python and Node packages. Included by the root Makefile, so paths start at the root.

VENV := .venv
PYTHON := $(VENV)/bin/python

.PHONY: venv lint-python

venv: $(VENV)/installed ## Install redis-py and the Python tools into .venv

$(VENV)/installed: clients/requirements.txt
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	touch $@

lint-python: venv ## Run ruff on every Python file
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
