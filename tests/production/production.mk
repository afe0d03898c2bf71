SEED ?= 1

# The rig fails a test on the marker, so errors count in forks too, and in a server that the test kills.
VALGRIND := valgrind --soname-synonyms=somalloc=*jemalloc* --error-markers=MEMORY-ERROR --num-callers=30 \
	--leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite \
	--suppressions=$(abspath tests/production/valgrind.supp)
MEMCHECK = $(WITH_SERVER) CACHESHIELD_WRAPPER='$(VALGRIND)' cargo test --locked
# These measure or limit the server's memory or clock, which valgrind replaces, or test other programs.
NOT_UNDER_VALGRIND := clock:: defrag:: large_values::eight leaks:: lease_book:: monitoring:: memory::a_failed_allocation

.PHONY: chaos soak memcheck monitoring-tools

test-servers: monitoring-tools

monitoring-tools:
	@monitoring/install-tools.sh

chaos: build ## Check the promises under crashes, failovers and resharding (SEED=1, DURATION=120, SERVER=system)
	$(WITH_SERVER) cargo run --locked --quiet --package chaos -- --seed $(SEED) --duration $(or $(DURATION),120)

soak: build ## Run the damaged-payload and memory tests at full size (SERVER=system)
	$(WITH_SERVER) CACHESHIELD_SOAK=1 cargo test --locked --release --test production -- --nocapture restore:: leaks:: lease_book::

memcheck: build ## Run the integration tests under valgrind (SERVER=system, ARGS=name)
	@scripts/need.sh valgrind
	$(MEMCHECK) --test production -- --ignored memcheck::
	$(MEMCHECK) --no-fail-fast --test production --test cache --test filter -- $(NOT_UNDER_VALGRIND:%=--skip %) $(ARGS)
