SEED ?= 1
DURATION ?= 120

# Stopping at the first error also catches those of a server that a test goes on to kill.
VALGRIND := valgrind --soname-synonyms=somalloc=*jemalloc* --error-exitcode=9 --exit-on-first-error=yes \
	--leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite
# These time the server or measure its allocator, and valgrind changes both.
NOT_UNDER_VALGRIND := defrag:: leaks:: monitoring::

.PHONY: chaos soak memcheck monitoring-tools

test-servers: monitoring-tools

monitoring-tools:
	@monitoring/install-tools.sh

chaos: build ## Check the promises under crashes, failovers and resharding (SEED=1, DURATION=120, SERVER=system)
	$(WITH_SERVER) cargo run --locked --quiet --package chaos -- --seed $(SEED) --duration $(DURATION)

soak: build ## Run the damaged-payload and memory tests at full size (SERVER=system)
	$(WITH_SERVER) CACHESHIELD_SOAK=1 cargo test --locked --test production -- --nocapture restore:: leaks::

memcheck: build ## Run the production tests under valgrind (SERVER=system)
	@scripts/need.sh valgrind
	$(WITH_SERVER) CACHESHIELD_WRAPPER='$(VALGRIND)' cargo test --locked --test production -- \
		--include-ignored $(NOT_UNDER_VALGRIND:%=--skip %)
