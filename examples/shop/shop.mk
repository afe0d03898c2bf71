# Rules for the example shop. Included by the root Makefile after apps.mk, so paths start at the root.

# Drives the shop, with $(1) seconds of load before the outage.
run_shop = $(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=examples/shop:clients/apps:clients/tests \
	$(APPS_VENV)/bin/python -m drive --duration $(1)

.PHONY: shop shop-ready test-shop

test-all: test-shop

shop-ready: build $(APPS_VENV)/installed
	@scripts/need.sh postgres

shop: shop-ready ## Start, seed and drive the example Django shop (DURATION=30, ARGS=--browse, SERVER=system)
	@$(call run_shop,$(or $(DURATION),30)) $(ARGS)

test-shop: shop-ready
	@$(call run_shop,3)
