# Rules for the Node package. Included by clients/clients.mk, so paths start at the root.

NODE_BIN := clients/node/node_modules/.bin

.PHONY: node-package lint-node test-node-oldest

lint: lint-node
test-all: test-node-oldest

clients/%/node_modules/.installed: clients/%/package-lock.json
	@scripts/need.sh node
	npm ci --prefix clients/$* --silent
	@touch $@

node-package: clients/node/node_modules/.installed
	$(NODE_BIN)/tsc --project clients/node

lint-node: node-package ## Run tsc and Biome on the Node package
	$(NODE_BIN)/tsc --project clients/node/test
	cd clients && $(CURDIR)/$(NODE_BIN)/biome ci --error-on-warnings .

NODE_OLDEST := CACHESHIELD_IOREDIS=ioredis-oldest CACHESHIELD_NODE_REDIS=redis-oldest
# The scenarios that depend on the client library.
NODE_OLDEST_FILES := $(addprefix clients/tests/test_,node_setup.py connections.py batches.py inbox.py)
# node-redis 5.0 has no keyPrefix, createClientPool or disableClientInfo (which twemproxy needs).
# Its Sentinel can't be copied, so it polls, and its cluster doesn't announce that it has closed.
NODE_REDIS_5_LACKS := prefix or pool_waits or proxy or sentinel or (closing_leaves and cluster)
NODE_OLDEST_CASES := ioredis or (node-redis and not ($(NODE_REDIS_5_LACKS)))

test-node-oldest: build venv node-package ## Test the Node package on the oldest ioredis and node-redis
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' $(NODE_OLDEST) $(PYTHON) -m pytest \
		$(NODE_OLDEST_FILES) $(PARALLEL) --quiet -k '$(NODE_OLDEST_CASES)'
