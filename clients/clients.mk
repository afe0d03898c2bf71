# Rules for the Python and Node packages. Included by the root Makefile, so paths start at the root.

VENV := .venv
PYTHON := $(VENV)/bin/python
OLDEST := $(VENV)/oldest
# The scenarios mostly wait for servers, so more of them can run at once than there are cores.
PARALLEL := --numprocesses 4 --dist loadgroup

include clients/node/node.mk

.PHONY: venv lint-python test-clients test-clients-standalone test-clients-fleets test-python-oldest bench-clients bench-waiting

lint: lint-python
test: test-clients-standalone
test-all: test-clients-fleets test-python-oldest

venv: $(VENV)/installed ## Install redis-py and the Python tools into .venv

$(VENV)/installed: clients/requirements.txt
	@scripts/need.sh python
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --requirement $<
	@touch $@

$(OLDEST)/installed: clients/requirements-oldest.txt $(VENV)/installed
	rm -rf $(OLDEST)
	$(PYTHON) -m pip install --quiet --target $(OLDEST) --requirement $<
	@touch $@

lint-python: venv ## Run ruff on every Python file, and mypy on the Python package
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	cd clients/python && $(CURDIR)/$(PYTHON) -m mypy

# The module's own suites cover each server. The packages see only its replies, so one is enough.
test-clients: ## Test both packages (SERVER=system, ARGS for pytest)
test-clients-standalone: ARGS = -k 'not (cluster or sentinel)'
test-clients-fleets: ARGS = -k 'cluster or sentinel'
test-clients test-clients-standalone test-clients-fleets: build venv node-package
	@scripts/need.sh git
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' $(PYTHON) -m pytest clients/tests --quiet $(PARALLEL) $(ARGS)

# The scenarios that depend on the client library.
PYTHON_OLDEST_FILES := $(addprefix clients/tests/test_,python_setup.py connections.py batches.py)

test-python-oldest: build venv $(OLDEST)/installed ## Test the Python package on the oldest redis-py
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH='$(CURDIR)/$(OLDEST)' $(PYTHON) -m pytest \
		$(PYTHON_OLDEST_FILES) --quiet $(PARALLEL) -k 'python_setup or threads or asyncio'

bench-clients: build venv node-package clients/bench/node_modules/.installed ## Measure both packages beside their rivals (ARGS for a part)
	@$(PYTHON) -m pip install --quiet --requirement clients/bench/requirements.txt
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/tests:clients/python/src $(PYTHON) clients/bench/run.py $(ARGS)

bench-waiting: build venv node-package clients/bench/node_modules/.installed ## Measure waits and queues through both packages
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/tests:clients/python/src $(PYTHON) clients/bench/waiting.py
