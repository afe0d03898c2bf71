# The fuzzers drive the core, which has no `unsafe`, so they need no sanitizer and run on stable Rust.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= arguments entry filter

.PHONY: fuzz lint-fuzz

fuzz: toolchain ## Fuzz the parsers and both formats (FUZZ_SECONDS=600 for each of FUZZ_TARGETS)
	@scripts/need.sh g++
	@cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
	@for target in $(FUZZ_TARGETS); do \
		cargo fuzz run --sanitizer none "$$target" -- -max_total_time=$(FUZZ_SECONDS) -timeout=5 -dict=fuzz/words.dict; \
	done

lint: lint-fuzz

lint-fuzz: toolchain
	@scripts/need.sh rust-linters g++
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --all-targets -- --deny warnings
