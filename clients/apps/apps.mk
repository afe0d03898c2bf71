# Rules for the Express shop. Included by the root Makefile, so paths start at the root.

APPS_VENV := clients/apps/.venv
# Loads the shop for $(1) seconds.
run_apps = $(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/apps:clients/tests \
	$(APPS_VENV)/bin/python -m driver --duration $(1)

.PHONY: apps apps-ready test-apps

test-all: test-apps

$(APPS_VENV)/installed: clients/apps/requirements.txt clients/python/pyproject.toml
	@scripts/need.sh python
	python3 -m venv $(APPS_VENV)
	$(APPS_VENV)/bin/python -m pip install --quiet --requirement $< --editable clients/python
	@touch $@

apps-ready: build node-package $(APPS_VENV)/installed clients/apps/node_modules/.installed
	@scripts/need.sh postgres

apps: apps-ready ## Load an Express app, and check every response (DURATION=60, SERVER=system)
	@$(call run_apps,$(or $(DURATION),60))

test-apps: apps-ready
	@$(call run_apps,5)
