.PHONY: bench

# With ARGS it runs what they choose, and only prints: make bench ARGS='hit --server redis-8 --size 300'
bench: ARGS ?= --page docs/benchmarks.md --plot docs/origin.svg
bench: build ## Measure the module beside its peers and update docs/benchmarks.md (ARGS=--help, REDISBLOOM=path)
	@scripts/need.sh memcached
	@compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || scripts/need.sh postgresql
	cargo build --locked --release --package bench --package bench-floor
	CACHESHIELD_MODULE='$(or $(CACHESHIELD_MODULE),$(MODULE))' '$(TARGET)/release/bench' \
		$(if $(REDISBLOOM),--redisbloom '$(REDISBLOOM)') $(ARGS)
