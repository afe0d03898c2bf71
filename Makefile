# Each target installs what it needs and lacks. `make help` lists the targets.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

# A server is system, redis-8, valkey or the path of a binary: see scripts/server.sh.
SERVER ?= $(or $(CACHESHIELD_SERVER),system)
SERVERS ?= redis-8 valkey
PORT ?= 6379
PREFIX ?= /usr/local

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET)/release/libcacheshield.so
# Runs the rest of a recipe's line against $(SERVER).
WITH_SERVER = server=$$(scripts/server.sh '$(SERVER)'); CACHESHIELD_SERVER=$$server
# Prints the example configuration with the module at another path.
example_config = sed 's|^loadmodule .*|loadmodule $(1)|' redis.conf.example

# scripts/need.sh puts Go and Node in the first, on a machine whose own are too old.
export PATH := $(HOME)/.cache/cacheshield/bin:$(PATH):$(HOME)/.cargo/bin
# The integration tests mostly wait for servers, so more of them can run at once than there are cores.
export RUST_TEST_THREADS ?= 4

.PHONY: help toolchain servers build run test test-all test-core test-module test-servers test-old-server lint demo install

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

toolchain:
	@scripts/need.sh cc libclang rust

build: toolchain ## Build target/release/libcacheshield.so
	cargo build --locked --release --package cacheshield

run: build ## Serve on 127.0.0.1 with the module loaded (PORT=6379, SERVER=system)
	@server=$$(scripts/server.sh '$(SERVER)'); mkdir -p '$(TARGET)/run'; \
	$(call example_config,"$(MODULE)") > '$(TARGET)/run/redis.conf'; \
	exec "$$server" '$(TARGET)/run/redis.conf' --port $(PORT) --dir '$(TARGET)/run'

test: test-core test-module ## Test the core, the module, Python and Node on one server (SERVER=system)

test-all: test test-servers ## Also test other servers and languages, clusters, old clients and whole applications

servers: ## Install the other servers that test-all uses (SERVERS="redis-8 valkey")
	@for name in $(SERVERS); do scripts/server.sh "$$name"; done

test-core: toolchain ## Test the core alone, with no server
	cargo test --locked --package cacheshield-core

CARGO_TEST := cargo test --locked --quiet --no-fail-fast --workspace --exclude cacheshield-core
# These need Prometheus, or a build of the first release.
NEEDY := monitoring:: upgrade::

test-module: build ## Test the module on one server (SERVER=system)
	@$(WITH_SERVER) $(CARGO_TEST) --test cache --test filter --test production -- $(NEEDY:%=--skip %)

# On SERVER, what test-module leaves out. On each of SERVERS, everything.
test-servers: build servers
	@scripts/need.sh sqlite
	@$(WITH_SERVER) $(CARGO_TEST) --test production -- $(NEEDY)
	@$(WITH_SERVER) $(CARGO_TEST) --exclude cacheshield
	@for name in $(SERVERS); do \
		server=$$(scripts/server.sh "$$name"); echo "== $$("$$server" --version)"; \
		CACHESHIELD_SERVER=$$server $(CARGO_TEST); \
	done

# It comes from conda-forge, so it is left out when the servers from there are.
test-all: $(if $(filter redis-8 valkey,$(SERVERS)),test-old-server)

test-old-server: build ## Check that the module refuses to load on Redis 7.0.4
	@server=$$(scripts/server.sh too-old); \
	CACHESHIELD_SERVER=$$server cargo test --locked --quiet --test cache -- --ignored an_early_redis

lint: toolchain ## Check formatting, and run Clippy and ShellCheck with warnings denied
	@scripts/need.sh rust-linters sqlite shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh monitoring/*.sh

demo: build ## Show four bad days for a database, without and with the module (SERVER=system)
	@scripts/need.sh sqlite
	@$(WITH_SERVER) cargo run --locked --release --package demo

# Unlike `build`, this runs Cargo only when it must, so `make build && sudo make install` needs no Rust for root.
$(MODULE): Cargo.toml Cargo.lock $(shell find src core/src -type f)
	$(MAKE) build
	@touch '$@'

install: $(MODULE) ## Install the module and the example configuration (PREFIX=/usr/local, DESTDIR)
	install -D -m 755 -t '$(DESTDIR)$(PREFIX)/lib/cacheshield' '$(MODULE)'
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/doc/cacheshield' LICENSE README.md
	$(call example_config,$(PREFIX)/lib/cacheshield/libcacheshield.so) \
		> '$(DESTDIR)$(PREFIX)/share/doc/cacheshield/redis.conf.example'

include scripts/package.mk
include tools/bench/bench.mk
include clients/clients.mk
include clients/go/go.mk
include clients/java/java.mk
include clients/apps/apps.mk
include examples/shop/shop.mk
include clients/recipes/recipes.mk
include tests/production/production.mk
include fuzz/fuzz.mk
