SEED ?= 1

# The rig fails a test on the marker, so errors count in forks too, and in a server that the test kills.
VALGRIND := valgrind --soname-synonyms=somalloc=*jemalloc* --error-markers=MEMORY-ERROR --num-callers=30 \
	--leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite \
	--suppressions=$(abspath tests/production/valgrind.supp)
MEMCHECK = $(WITH_SERVER) CACHESHIELD_WRAPPER='$(VALGRIND)' cargo test --locked
# These measure or limit the server's memory or clock, which valgrind replaces, or test other programs, or outlast their own data there.
NOT_UNDER_VALGRIND := clock:: defrag:: holds::past_250_000 large_values::eight leaks:: lease_book:: monitoring:: upgrade:: memory::a_failed_allocation

# The upgrade test runs 0.1.0, which is built from the git history. A shallow clone, as CI makes by default, lacks it.
FIRST_RELEASE := a15a6f9
FIRST_MODULE := $(TARGET)/0.1.0/libcacheshield.so

.PHONY: chaos soak memcheck monitoring-tools first-release

test-servers: monitoring-tools first-release

first-release: $(FIRST_MODULE)
	@echo '$<'

# It shares the debug build's dependencies. Another opt-level keeps Cargo from taking its core for today's,
# and the library, whose file has the same name as today's, is moved out.
$(FIRST_MODULE):
	@scripts/need.sh git cc libclang rust
	@git cat-file -e '$(FIRST_RELEASE)^{commit}' || { echo 'The upgrade test needs the git history: git fetch --unshallow' >&2; exit 1; }
	mkdir -p '$(@D)/source'
	git archive $(FIRST_RELEASE) | tar -x -m -C '$(@D)/source'
	cargo build --locked --quiet --manifest-path '$(@D)/source/Cargo.toml' --package cacheshield \
		--target-dir '$(TARGET)' --config profile.dev.package.cacheshield-core.opt-level=0
	mv '$(TARGET)/debug/deps/libcacheshield.so' '$@'
	rm -r '$(TARGET)/debug/libcacheshield.so' '$(@D)/source'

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
