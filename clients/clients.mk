# Rules for the Python and Node packages. Included by the root Makefile, so paths start at the root.

VENV := .venv
PYTHON := $(VENV)/bin/python
NODE_BIN := clients/node/node_modules/.bin

.PHONY: venv node-package lint-python lint-node test-clients bench-clients

lint: lint-python lint-node
test: test-clients

venv: $(VENV)/installed ## Install redis-py and the Python tools into .venv

$(VENV)/installed: clients/requirements.txt
	@scripts/need.sh python
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

clients/%/node_modules/.installed: clients/%/package-lock.json
	@scripts/need.sh node
	npm ci --prefix clients/$* --silent
	@touch $@

node-package: clients/node/node_modules/.installed
	$(NODE_BIN)/tsc --project clients/node

lint-python: venv ## Run ruff on every Python file, and mypy on the Python package
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	cd clients/python && $(CURDIR)/$(PYTHON) -m mypy

lint-node: node-package ## Run tsc and Biome on the Node package
	$(NODE_BIN)/tsc --project clients/node/test
	cd clients && $(CURDIR)/$(NODE_BIN)/biome ci --error-on-warnings .

# The module's own suites cover each server. The packages see only its replies, so one is enough.
test-clients: build venv node-package ## Test both packages (SERVER=system, ARGS for pytest)
	@scripts/need.sh git
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' $(PYTHON) -m pytest clients/tests --quiet $(ARGS)

bench-clients: build venv node-package clients/bench/node_modules/.installed ## Measure both packages beside their rivals
	@$(PYTHON) -m pip install --quiet --requirement clients/bench/requirements.txt
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/tests:clients/python/src $(PYTHON) clients/bench/run.py
