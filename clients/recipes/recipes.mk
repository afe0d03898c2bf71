# The recipes' test is in the Cargo workspace, so `make test` runs it on every server.

.PHONY: recipe-tools test-recipes

test-servers: recipe-tools

recipe-tools:
	@command -v php >/dev/null || scripts/need.sh php-cli
	@php --ri redis >/dev/null || scripts/need.sh php-redis

test-recipes: build recipe-tools ## Test the PHP and Rust recipes alone, on SERVER
	@$(WITH_SERVER) cargo test --locked --package recipe
